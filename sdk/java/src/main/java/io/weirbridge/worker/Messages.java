package io.weirbridge.worker;

import com.google.protobuf.ByteString;
import io.weirbridge.weir.v1.Outcome;
import io.weirbridge.weir.v1.Outcome.Kind;
import io.weirbridge.weir.v1.Record;
import io.weirbridge.weir.v1.Source;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;

/** Conversions between the protocol's messages and a handler's types. */
final class Messages {
  /** The most results and headers of one outcome. It is half the limit of a Settle. */
  static final int MAX_OUTCOME_ITEMS = 250_000;

  private static final int MAX_RESULT_BYTES = 64 << 20;
  private static final int MAX_ERROR_LENGTH = 2048;

  private Messages() {}

  static SourceRecord convertRecord(Source source, Record record) {
    List<Header> headers = new ArrayList<>(record.getHeadersCount());
    for (var header : record.getHeadersList()) {
      byte[] value = header.hasValue() ? header.getValue().toByteArray() : null;
      headers.add(new Header(header.getName().toStringUtf8(), value));
    }
    String replayedKey = record.getIdempotencyKey();
    return new SourceRecord(
        record.hasKey() ? record.getKey().toByteArray() : null,
        record.hasValue() ? record.getValue().toByteArray() : null,
        headers,
        source.getTopic(),
        source.getPartition(),
        record.getOffset(),
        Instant.ofEpochMilli(record.getTimestampMs()),
        record.getRetries() + 1,
        replayedKey.isEmpty() ? source.getIdempotencyPrefix() + record.getOffset() : replayedKey);
  }

  static Outcome.Builder convertResults(SourceRecord record, List<Result> results) {
    if (results == null) {
      results = record.value() == null ? List.of(Result.tombstone()) : List.of();
    }
    Outcome.Builder outcome = Outcome.newBuilder().setKind(Kind.KIND_DONE);
    long byteCount = 0;
    int itemCount = 0;
    for (Result result : results) {
      var message = convertResult(result);
      byteCount += message.getSerializedSize();
      itemCount += 1 + message.getHeadersCount();
      if (byteCount > MAX_RESULT_BYTES || itemCount > MAX_OUTCOME_ITEMS) {
        return Outcome.newBuilder()
            .setKind(Kind.KIND_REJECTED)
            .setTooLarge(true)
            .setError("the results exceed 64 MiB, or 250,000 results and headers");
      }
      outcome.addResults(message);
    }
    return outcome;
  }

  private static io.weirbridge.weir.v1.Result convertResult(Result result) {
    var message = io.weirbridge.weir.v1.Result.newBuilder().setNullKey(result.nullKey());
    if (result.value() != null) {
      message.setValue(ByteString.copyFrom(result.value()));
    }
    if (result.key() != null) {
      message.setKey(ByteString.copyFrom(result.key()));
    }
    if (result.headers() != null) {
      message.setNoHeaders(result.headers().isEmpty());
      for (Header header : result.headers()) {
        var added = message.addHeadersBuilder().setName(ByteString.copyFromUtf8(header.name()));
        if (header.value() != null) {
          added.setValue(ByteString.copyFrom(header.value()));
        }
      }
    }
    return message.build();
  }

  /** Timeout exceptions have no common superclass, and frameworks wrap them. */
  private static boolean isTimeout(Throwable error) {
    return Stream.iterate(error, Objects::nonNull, Throwable::getCause)
        .limit(16)
        .anyMatch(cause -> cause.getClass().getSimpleName().endsWith("TimeoutException"));
  }

  static Outcome.Builder convertError(Throwable error) {
    // The stage logs only the text before ": ", since the rest may contain record data.
    String text = error.getClass().getSimpleName() + ": " + error.getMessage();
    Outcome.Builder outcome =
        Outcome.newBuilder()
            .setKind(error instanceof Handler.Rejected ? Kind.KIND_REJECTED : Kind.KIND_FAILED)
            .setError(text.substring(0, Math.min(text.length(), MAX_ERROR_LENGTH)))
            .setConflict(error instanceof Handler.Conflict)
            .setOutcomeUnknown(error instanceof Handler.OutcomeUnknown || isTimeout(error));
    if (error instanceof Handler.Unavailable unavailable) {
      outcome.setKind(Kind.KIND_UNAVAILABLE);
      if (!unavailable.retryAfter.isNegative()) {
        outcome.setRetryAfterMs((int) unavailable.retryAfter.toMillis());
      }
    }
    return outcome;
  }
}
