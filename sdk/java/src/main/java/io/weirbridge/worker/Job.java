package io.weirbridge.worker;

import io.weirbridge.weir.v1.Delivery;

/** A record that waits for a slot or runs in one. Dispatcher's lock guards the mutable fields. */
final class Job {
  final Connection connection;
  final long id;
  final SourceRecord record;
  final boolean isOvertaken;
  final boolean reportsStart;
  Thread thread;
  long startNanos;
  boolean isCancelled;

  Job(Connection connection, long id, SourceRecord record, Delivery delivery) {
    this.connection = connection;
    this.id = id;
    this.record = record;
    isOvertaken = delivery.getOvertaken();
    reportsStart = delivery.getReportStarts();
  }

  /** Interrupts the running call, whose outcome is then discarded. */
  void cancel() {
    if (!isCancelled) {
      isCancelled = true;
      thread.interrupt();
    }
  }
}
