package io.weirbridge.worker;

import io.rsocket.RSocket;
import io.rsocket.exceptions.RejectedException;
import io.rsocket.exceptions.SetupException;
import io.weirbridge.weir.v1.Subscribe;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Consumer;

/** Keeps a connection to each address of the stages' names. It is thread-safe. */
final class Dialer {
  private final WorkerConfig config;
  private final Dispatcher dispatcher;
  private final Consumer<IOException> onRefused;
  private final Set<InetSocketAddress> connectedAddresses = ConcurrentHashMap.newKeySet();
  private final Map<InetSocketAddress, String> loggedErrors = new ConcurrentHashMap<>();
  private final Set<InetSocketAddress> refusingStages = ConcurrentHashMap.newKeySet();
  private volatile boolean isAccepted;

  /** Calls onRefused if every stage refuses the worker before any has accepted it. */
  Dialer(WorkerConfig config, Dispatcher dispatcher, Consumer<IOException> onRefused) {
    this.config = config;
    this.dispatcher = dispatcher;
    this.onRefused = onRefused;
  }

  /** About once a second until interrupted, connects to each address that has no connection. */
  void followName(InetSocketAddress stage) {
    List<InetAddress> hosts = List.of();
    try {
      while (true) {
        try {
          List<InetAddress> previous = hosts;
          hosts = List.of(InetAddress.getAllByName(stage.getHostString()));
          for (InetAddress host : previous) {
            if (!hosts.contains(host)) {
              loggedErrors.remove(new InetSocketAddress(host, stage.getPort()));
            }
          }
        } catch (UnknownHostException e) { // The previous addresses still apply.
          logError(stage, e);
        }
        hosts.forEach(host -> connect(stage, new InetSocketAddress(host, stage.getPort())));
        Thread.sleep(ThreadLocalRandom.current().nextInt(500, 1500));
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private void connect(InetSocketAddress stage, InetSocketAddress address) {
    if (!connectedAddresses.add(address)) {
      return;
    }
    try {
      Transport.connect(config, address)
          .subscribe(
              socket -> serveSocket(stage, address, socket),
              cause -> onClosed(stage, address, cause));
    } catch (IOException | RuntimeException e) {
      onClosed(stage, address, e);
    }
  }

  private void serveSocket(InetSocketAddress stage, InetSocketAddress address, RSocket socket) {
    Subscribe.Builder subscribe = Subscribe.newBuilder().setWorker(config.name);
    subscribe.setReportsStarts(true);
    subscribe.setSlots(config.concurrency).setTimeoutMs((int) config.timeout.toMillis());
    Connection connection = new Connection(dispatcher, socket, subscribe.build());
    connection.accepted.thenRun(
        () -> {
          isAccepted = true;
          loggedErrors.remove(address);
          Worker.LOG.info("connected to the stage {}", address);
        });
    connection.closed.thenAccept(cause -> onClosed(stage, address, cause));
    dispatcher.addConnection(connection);
  }

  private void onClosed(InetSocketAddress stage, InetSocketAddress address, Throwable cause) {
    connectedAddresses.remove(address);
    boolean isRefusal = cause instanceof SetupException || cause instanceof RejectedException;
    if (isRefusal) {
      refusingStages.add(stage);
    }
    if (isRefusal && !isAccepted && refusingStages.size() == config.stages.size()) {
      onRefused.accept(new IOException(address + " refused this worker: " + cause.getMessage()));
    } else if (cause != null) {
      logError(address, cause);
    }
    dispatcher.applyEvent(() -> {}); // The dispatcher discards the connection's records.
  }

  private void logError(InetSocketAddress address, Throwable cause) {
    if (!cause.toString().equals(loggedErrors.put(address, cause.toString()))) {
      Worker.LOG.warn("no connection to the stage {}: {}", address, cause.toString());
    }
  }
}
