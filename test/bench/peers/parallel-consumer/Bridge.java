import io.confluent.parallelconsumer.PCRetriableException;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import io.confluent.parallelconsumer.RecordContext;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.HttpURLConnection;
import java.net.SocketTimeoutException;
import java.net.URI;
import java.net.URL;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Semaphore;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Parallel Consumer in key order, from SOURCE to SINK, through SERVICE if that is set.
 *
 * <p>Its threads wait for the sink's acknowledgement. So that they don't hold one of the
 * service's SLOTS meanwhile, there may be more THREADS than that, behind a semaphore.
 *
 * <p>Failures follow Weir's defaults: a backoff from 1 to 10 s, and a dead letter
 * after ATTEMPTS failures, of which a timeout counts as three and a 503 as none.
 */
public final class Bridge {
  private static final Semaphore SLOTS = new Semaphore(getIntegerEnv("SLOTS"), true);
  private static final int ATTEMPTS = getIntegerEnv("ATTEMPTS");
  private static final int TIMEOUT_MS = getIntegerEnv("TIMEOUT_MS");

  public static void main(String[] args) throws IOException {
    String broker = System.getenv("BROKER");
    String sink = System.getenv("SINK");
    String service = System.getenv("SERVICE");
    URL url = service == null ? null : URI.create(service).toURL();

    Map<String, Object> consumerConfig = Map.of(
        "bootstrap.servers", broker,
        "group.id", System.getenv("GROUP"),
        "enable.auto.commit", "false",
        "auto.offset.reset", "earliest",
        "max.poll.records", 5000);
    Map<String, Object> producerConfig = Map.of(
        "bootstrap.servers", broker,
        "acks", "all",
        "compression.type", "snappy",
        "linger.ms", 0,
        "batch.size", url == null ? 131072 : 16384,
        // A broker takes a connection's requests one by one, so more only queue there.
        "max.in.flight.requests.per.connection", 1);

    var processor = ParallelStreamProcessor.createEosStreamProcessor(
        ParallelConsumerOptions.<String, byte[]>builder()
            .consumer(new KafkaConsumer<>(consumerConfig, new StringDeserializer(), new ByteArrayDeserializer()))
            .producer(new KafkaProducer<>(producerConfig, new StringSerializer(), new ByteArraySerializer()))
            .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
            .commitMode(ParallelConsumerOptions.CommitMode.PERIODIC_CONSUMER_ASYNCHRONOUS)
            .commitInterval(Duration.ofSeconds(1))
            .maxConcurrency(getIntegerEnv("THREADS"))
            .messageBufferSize(getIntegerEnv("BUFFER"))
            .retryDelayProvider(Bridge::getRetryDelay)
            .build());
    processor.subscribe(List.of(System.getenv("SOURCE")));
    processor.pollAndProduceMany(batch -> batch.stream()
        .map(r -> url == null ? new ProducerRecord<>(sink, r.key(), r.value()) : processRecord(url, sink, r))
        .toList());
  }

  /** Returns the result or a dead letter, or throws so that the library retries the record. */
  private static ProducerRecord<String, byte[]> processRecord(URL url, String sink, RecordContext<String, byte[]> record) {
    int attemptsPerFailure = 1;
    SLOTS.acquireUninterruptibly();
    try {
      var connection = (HttpURLConnection) url.openConnection();
      connection.setReadTimeout(TIMEOUT_MS);
      connection.setDoOutput(true);
      connection.getOutputStream().write(record.value());
      int status = connection.getResponseCode();
      // Reading an error's body too keeps the connection alive.
      try (var reply = status == 200 ? connection.getInputStream() : connection.getErrorStream()) {
        byte[] body = reply == null ? null : reply.readAllBytes();
        if (status == 200) {
          return new ProducerRecord<>(sink, record.key(), body);
        }
      }
      if (status == 503) {
        attemptsPerFailure = 0;
      }
    } catch (SocketTimeoutException e) {
      attemptsPerFailure = 3;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    } finally {
      SLOTS.release();
    }
    if (ATTEMPTS > 0 && attemptsPerFailure * (record.getNumberOfFailedAttempts() + 1) >= ATTEMPTS) {
      return new ProducerRecord<>(System.getenv("DEAD_LETTERS"), record.key(), record.value());
    }
    throw new PCRetriableException("the call failed");
  }

  private static Duration getRetryDelay(RecordContext<String, byte[]> record) {
    int exponent = Math.min(Math.max(record.getNumberOfFailedAttempts() - 1, 0), 4);
    return Duration.ofSeconds(Math.min(1 << exponent, 10));
  }

  private static int getIntegerEnv(String name) {
    return Integer.parseInt(System.getenv().getOrDefault(name, "0"));
  }
}
