import java.io.IOException;
import java.net.BindException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;

/** Prints the given loopback ports, with a free one for each 0, or fails if one is in use. */
public class Ports {
  // Kafka binds its ports seconds after they are chosen. These are below the kernel's ephemeral
  // range, from which any new connection could take one meanwhile, and above the tests' range.
  private static final int FIRST_PORT = 30_000;
  private static final int PORT_COUNT = 2_768;
  private static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();

  public static void main(String[] requestedPorts) {
    // The sockets stay bound until exit, so that the ports are distinct.
    List<ServerSocket> boundSockets = new ArrayList<>();
    for (String port : requestedPorts) {
      try {
        boundSockets.add(port.equals("0") ? bindFreePort() : new ServerSocket(Integer.parseInt(port), 1, LOOPBACK));
      } catch (IOException | IllegalArgumentException e) {
        System.err.printf(
            "scripts/kafka: cannot listen on port %s (%s); choose another with --port, or 0 for any%n",
            port, e.getMessage());
        System.exit(1);
      }
    }
    System.out.println(String.join(" ", boundSockets.stream().map(s -> "" + s.getLocalPort()).toList()));
  }

  /**
   * Binds a port, and leaves a connection to it in TIME_WAIT. Until that expires, Kafka can bind
   * the port, since it sets SO_REUSEADDR, and another run of this method cannot.
   */
  private static ServerSocket reservePort(int port) throws IOException {
    ServerSocket listener = new ServerSocket();
    listener.setReuseAddress(false);
    listener.bind(new InetSocketAddress(LOOPBACK, port));
    try (Socket client = new Socket(LOOPBACK, port);
        Socket accepted = listener.accept()) {
      accepted.setReuseAddress(true);
    }
    return listener;
  }

  private static ServerSocket bindFreePort() throws IOException {
    int firstIndex = new Random().nextInt(PORT_COUNT);
    for (int i = 0; ; i++) {
      try {
        return reservePort(FIRST_PORT + (firstIndex + i) % PORT_COUNT);
      } catch (BindException e) {
        if (i == PORT_COUNT) throw e;
      }
    }
  }
}
