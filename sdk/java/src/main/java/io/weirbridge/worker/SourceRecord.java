package io.weirbridge.worker;

import java.time.Instant;
import java.util.List;

/**
 * One record of the source topic. A null key or value is Kafka's null, which differs from empty.
 *
 * @param attempt 1 on the first attempt, and again after the partition moves to another stage
 * @param idempotencyKey the same on every delivery of this record to this group
 */
public record SourceRecord(
    byte[] key,
    byte[] value,
    List<Header> headers,
    String topic,
    int partition,
    long offset,
    Instant timestamp,
    int attempt,
    String idempotencyKey) {
  /** Returns TOPIC:PARTITION:OFFSET. */
  public String formatPosition() {
    return topic + ":" + partition + ":" + offset;
  }
}
