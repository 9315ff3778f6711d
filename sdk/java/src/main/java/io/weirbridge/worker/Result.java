package io.weirbridge.worker;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;

/**
 * A record for the sink topic.
 *
 * @param value null writes a tombstone
 * @param key null keeps the record's key, unless nullKey is set
 * @param headers null keeps the record's headers
 */
public record Result(byte[] value, byte[] key, boolean nullKey, List<Header> headers) {
  /** Returns a result with the record's key and headers. */
  public static Result of(byte[] value) {
    return new Result(value, null, false, null);
  }

  /** Returns a result whose value is text in UTF-8. */
  public static Result of(String text) {
    return of(text.getBytes(UTF_8));
  }

  /** Returns a result that deletes the key from a compacted sink. */
  public static Result tombstone() {
    return new Result(null, null, false, null);
  }

  /** Returns a copy with this key, or with no key for null. */
  public Result withKey(byte[] key) {
    return new Result(value, key, key == null, headers);
  }

  /** Returns a copy with these headers in place of the record's. */
  public Result withHeaders(List<Header> headers) {
    return new Result(value, key, nullKey, List.copyOf(headers));
  }
}
