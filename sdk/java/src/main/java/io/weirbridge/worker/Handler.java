package io.weirbridge.worker;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.time.Duration;
import java.util.List;

/** Handles one record at a time. It may block, and is interrupted if its call is cancelled. */
@FunctionalInterface
public interface Handler {
  /**
   * Returns any number of results. Null forwards a tombstone, and is no result for any other
   * record. Any exception but Rejected and Unavailable is a failure, which the stage retries.
   */
  List<Result> handle(SourceRecord record) throws Exception;

  /** A function from a value to its result, or to null for none. */
  @FunctionalInterface
  interface TextFunction {
    /** Returns the result for value, which is never null. */
    String apply(String value) throws Exception;
  }

  /** Adapts a function of text. It forwards tombstones, and rejects a value that isn't UTF-8. */
  static Handler ofText(TextFunction function) {
    return record -> {
      if (record.value() == null) {
        return null;
      }
      String value;
      try {
        value = UTF_8.newDecoder().decode(ByteBuffer.wrap(record.value())).toString();
      } catch (CharacterCodingException e) {
        throw new Rejected("the value is not UTF-8");
      }
      String result = function.apply(value);
      return result == null ? null : List.of(Result.of(result));
    };
  }

  /** Returns a handler that rejects a record if this one throws type. It isn't AutoCloseable. */
  default Handler rejectOn(Class<? extends Exception> type) {
    return record -> {
      try {
        return handle(record);
      } catch (Rejected | Unavailable | OutcomeUnknown | Conflict e) {
        throw e;
      } catch (Exception e) {
        throw type.isInstance(e) ? new Rejected(e.toString()) : e;
      }
    };
  }

  /** The record is invalid: the stage dead-letters it without a retry. */
  @SuppressWarnings("serial")
  class Rejected extends RuntimeException {
    /** The message is stored in the dead letter. */
    public Rejected(String message) {
      super(message);
    }
  }

  /** The system behind the handler is down: the record waits, and no attempt is counted. */
  @SuppressWarnings("serial")
  class Unavailable extends RuntimeException {
    final Duration retryAfter;

    /** The record is retried after the stage's back-off. */
    public Unavailable(String message) {
      this(message, Duration.ZERO);
    }

    /** The record is retried after at least retryAfter, of which five minutes apply at most. */
    public Unavailable(String message, Duration retryAfter) {
      super(message);
      this.retryAfter = Duration.ofMinutes(5).compareTo(retryAfter) < 0
          ? Duration.ofMinutes(5) : retryAfter;
    }
  }

  /** A failure of a call that may have taken effect: a replay keeps the idempotency key. */
  @SuppressWarnings("serial")
  class OutcomeUnknown extends RuntimeException {
    /** The message is shown in the stage's status. */
    public OutcomeUnknown(String message) {
      super(message);
    }
  }

  /** A failure, such as HTTP 409, that costs no attempt after an unknown outcome. */
  @SuppressWarnings("serial")
  class Conflict extends RuntimeException {
    /** The message is shown in the stage's status. */
    public Conflict(String message) {
      super(message);
    }
  }
}
