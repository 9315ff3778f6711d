package io.weirbridge.worker;

import java.io.IOException;
import java.math.BigDecimal;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The settings of processor2's flags of the same names. A Worker keeps a copy. */
public final class WorkerConfig implements Cloneable {
  private static final Pattern ADDRESS =
      Pattern.compile("(?:\\[([\\w:.%]+)]|([\\w.-]+)):(\\d{1,5})");
  private static final Pattern DURATION_PART = Pattern.compile("(\\d+(?:\\.\\d+)?)(ms|s|m|h)");
  private static final Map<String, Integer> MILLISECONDS_BY_UNIT =
      Map.of("ms", 1, "s", 1000, "m", 60_000, "h", 3_600_000);

  List<InetSocketAddress> stages = List.of(parseAddress("127.0.0.1:7878"));
  int concurrency = 1;
  Duration timeout = Duration.ofSeconds(60);
  Duration drain = Duration.ofSeconds(70);
  String name = "";
  Path tlsCa;
  Path tlsCert;
  Path tlsKey;
  private String token = "";
  private Path tokenFile;
  private boolean tls;
  private boolean behindMesh;

  /** Returns the defaults, with processor2's environment variables applied. */
  public static WorkerConfig fromEnvironment() {
    return new WorkerConfig().applyEnvironment();
  }

  /** Overrides each setting whose variable, such as WEIR_STAGE, is set. */
  public WorkerConfig applyEnvironment() {
    applyVariable("STAGE", text -> stages(text.split("\\s*,\\s*")));
    applyVariable("CONCURRENCY", text -> concurrency(Integer.parseInt(text)));
    applyVariable("TIMEOUT", text -> timeout(parseDuration(text)));
    applyVariable("DRAIN", text -> drain(parseDuration(text)));
    applyVariable("NAME", this::name);
    applyVariable("TOKEN_FILE", text -> tokenFile(Path.of(text)));
    applyVariable("TLS", text -> tls(parseBoolean(text)));
    applyVariable("TLS_CA", text -> tlsCa(Path.of(text)));
    applyVariable("TLS_CERT", text -> tlsCert = Path.of(text));
    applyVariable("TLS_KEY", text -> tlsKey = Path.of(text));
    applyVariable("BEHIND_MESH", text -> behindMesh(parseBoolean(text)));
    return this;
  }

  /** Sets the HOST:PORT addresses. Every address of each name is served. */
  public WorkerConfig stages(String... addresses) {
    require(addresses.length > 0, "stages needs at least one HOST:PORT");
    stages = Arrays.stream(addresses).map(WorkerConfig::parseAddress).distinct().toList();
    return this;
  }

  /** Sets the most calls at once, over all stages. Default: 1. */
  public WorkerConfig concurrency(int concurrency) {
    require(concurrency >= 1 && concurrency <= 10_000, "concurrency must be from 1 to 10000");
    this.concurrency = concurrency;
    return this;
  }

  /** Sets the time after which a call fails and is interrupted. Default: 60 s. */
  public WorkerConfig timeout(Duration timeout) {
    long milliseconds = timeout.toMillis();
    require(milliseconds >= 1 && milliseconds <= 86_400_000, "timeout must be from 1ms to 24h");
    this.timeout = timeout;
    return this;
  }

  /** Sets how long {@link Worker#close} waits for running calls. Default: 70 s. */
  public WorkerConfig drain(Duration drain) {
    require(!drain.isNegative() && drain.toDays() <= 365, "drain must be from 0 to 365 days");
    this.drain = drain;
    return this;
  }

  /** Sets the name in the stage's status. Default: the worker's address. */
  public WorkerConfig name(String name) {
    this.name = name;
    return this;
  }

  /** Sets the stage's bearer token. */
  public WorkerConfig token(String token) {
    this.token = token;
    tokenFile = null;
    return this;
  }

  /** Sets the token's file. Like the TLS files, it is read for each connection. */
  public WorkerConfig tokenFile(Path tokenFile) {
    this.tokenFile = tokenFile;
    return this;
  }

  /** Enables TLS, trusting the JVM's roots. The next two settings imply it. */
  public WorkerConfig tls(boolean tls) {
    this.tls = tls;
    return this;
  }

  /** Trusts this PEM certificate authority in place of the JVM's. */
  public WorkerConfig tlsCa(Path tlsCa) {
    this.tlsCa = tlsCa;
    return this;
  }

  /** Presents this PEM certificate. The key is unencrypted PKCS #8. */
  public WorkerConfig tlsCertificate(Path certificate, Path key) {
    tlsCert = certificate;
    tlsKey = key;
    return this;
  }

  /** States that a service mesh encrypts the connection, so a token needs no TLS. */
  public WorkerConfig behindMesh(boolean behindMesh) {
    this.behindMesh = behindMesh;
    return this;
  }

  boolean usesTls() {
    return tls || tlsCa != null || tlsCert != null;
  }

  String readToken() throws IOException {
    if (tokenFile == null) {
      return token;
    }
    String text = Files.readString(tokenFile).replaceFirst("^\\x{FEFF}", "").strip();
    require(!text.isEmpty(), "the token file " + tokenFile + " is empty");
    return text;
  }

  WorkerConfig validateAndCopy() {
    require((tlsCert == null) == (tlsKey == null), "set both WEIR_TLS_CERT and WEIR_TLS_KEY");
    try {
      Transport.createTlsContext(this);
      boolean sendsTokenInClear = !readToken().isEmpty() && !usesTls() && !behindMesh;
      for (InetSocketAddress stage : stages) {
        String host = stage.getHostString();
        require(
            !sendsTokenInClear || host.matches("localhost|::1|127(\\.\\d+){3}"),
            "a token for " + host + " needs tls, tlsCa or behindMesh");
      }
      return (WorkerConfig) clone();
    } catch (IOException | CloneNotSupportedException e) {
      throw new IllegalArgumentException("cannot load the token or TLS files: " + e, e);
    }
  }

  private static void applyVariable(String suffix, Consumer<String> apply) {
    String text = System.getenv().getOrDefault("WEIR_" + suffix, "").strip();
    try {
      if (!text.isEmpty()) {
        apply.accept(text);
      }
    } catch (IllegalArgumentException e) {
      throw new IllegalArgumentException("WEIR_" + suffix + ": " + e.getMessage(), e);
    }
  }

  private static InetSocketAddress parseAddress(String address) {
    Matcher parts = ADDRESS.matcher(address);
    require(parts.matches(), "the stage \"" + address + "\" must be HOST:PORT");
    String host = parts.group(1) == null ? parts.group(2) : parts.group(1);
    return InetSocketAddress.createUnresolved(host, Integer.parseInt(parts.group(3)));
  }

  private static Duration parseDuration(String text) {
    Matcher part = DURATION_PART.matcher(text);
    require(part.replaceAll("").isEmpty(), text + " is not a duration such as 500ms or 1m30s");
    long milliseconds = 0;
    for (part.reset(); part.find(); ) {
      BigDecimal unit = BigDecimal.valueOf(MILLISECONDS_BY_UNIT.get(part.group(2)));
      milliseconds += new BigDecimal(part.group(1)).multiply(unit).longValue();
    }
    return Duration.ofMillis(milliseconds);
  }

  private static boolean parseBoolean(String text) {
    String lowerCase = text.toLowerCase(Locale.ROOT);
    require(lowerCase.matches("true|1|yes|false|0|no"), text + " is not true or false");
    return lowerCase.matches("true|1|yes");
  }

  private static void require(boolean condition, String message) {
    if (!condition) {
      throw new IllegalArgumentException(message);
    }
  }
}
