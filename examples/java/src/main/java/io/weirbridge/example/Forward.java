package io.weirbridge.example;

import io.weirbridge.worker.Handler;
import io.weirbridge.worker.Result;
import io.weirbridge.worker.SourceRecord;
import io.weirbridge.worker.Worker;
import io.weirbridge.worker.WorkerConfig;
import java.io.IOException;
import java.net.ConnectException;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.StringJoiner;

/** Posts each value to the service at WEIR_HTTP, as processor2 --http does. */
public record Forward(HttpClient client, URI service) implements Handler {
  /** Serves the stage until the JVM shuts down. */
  public static void main(String[] args) throws Exception {
    String url = Objects.requireNonNull(System.getenv("WEIR_HTTP"), "set WEIR_HTTP to a URL");
    HttpClient client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    Worker.of(new Forward(client, URI.create(url)), WorkerConfig.fromEnvironment()).run();
  }

  private static String percentEncode(byte[] bytes) {
    String text = new String(bytes, StandardCharsets.ISO_8859_1);
    return URLEncoder.encode(text, StandardCharsets.ISO_8859_1).replace("+", "%20");
  }

  private HttpRequest buildRequest(SourceRecord record) {
    byte[] value = record.value();
    HttpRequest.Builder request =
        HttpRequest.newBuilder(service)
            .header("Idempotency-Key", record.idempotencyKey())
            .header("Weir-Source", record.formatPosition())
            .header("Weir-Attempt", Integer.toString(record.attempt()))
            .POST(value == null ? BodyPublishers.noBody() : BodyPublishers.ofByteArray(value));
    if (record.key() != null) {
      request.header("Weir-Key", percentEncode(record.key()));
    }
    StringJoiner headers = new StringJoiner(",");
    for (var header : record.headers()) {
      String name = percentEncode(header.name().getBytes(StandardCharsets.UTF_8));
      headers.add(header.value() == null ? name : name + "=" + percentEncode(header.value()));
    }
    if (!record.headers().isEmpty()) {
      request.header("Weir-Headers", headers.toString());
    }
    return request.build();
  }

  @Override
  public List<Result> handle(SourceRecord record) throws IOException, InterruptedException {
    HttpResponse<byte[]> response;
    try {
      response = client.send(buildRequest(record), BodyHandlers.ofByteArray());
    } catch (ConnectException e) {
      throw new Unavailable("cannot connect to the service at WEIR_HTTP");
    } catch (IOException e) {
      throw new OutcomeUnknown(e.toString());
    }
    String status = "HTTP " + response.statusCode();
    return switch (response.statusCode()) {
      case 204 -> null;
      case 400, 410, 413, 422 -> throw new Rejected(status);
      case 401, 429, 503 -> {
        String delay = response.headers().firstValue("Retry-After").orElse("");
        int seconds = delay.matches("\\d{1,9}") ? Integer.parseInt(delay) : 0;
        throw new Unavailable(status, Duration.ofSeconds(seconds));
      }
      case 409 -> throw new Conflict(status);
      case 502, 504 -> throw new OutcomeUnknown(status);
      default -> {
        if (response.statusCode() / 100 != 2) {
          throw new IOException(status);
        }
        String encoding = response.headers().firstValue("Content-Encoding").orElse("identity");
        if (!encoding.equalsIgnoreCase("identity")) {
          throw new OutcomeUnknown("unsupported Content-Encoding " + encoding);
        }
        boolean hasResult = response.statusCode() != 202 || response.body().length > 0;
        yield hasResult ? List.of(Result.of(response.body())) : null;
      }
    };
  }
}
