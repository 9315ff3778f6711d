package io.weirbridge.worker;

import io.weirbridge.weir.v1.Outcome;
import io.weirbridge.weir.v1.Outcome.Kind;

/** Lowers the concurrency limit after consecutive errors. It has no lock and no clock. */
final class Breaker {
  private static final int MAX_CONSECUTIVE_ERRORS = 100;
  private static final int RETRY_AFTER_CALLS = 5;
  private static final long INITIAL_DELAY_MS = 50;
  private static final long MAX_DELAY_MS = 5000;

  int limit;
  String error = "";
  private final int concurrency;
  private int errorCount;
  private int unavailableCount;
  private int retryAfterCount;
  private long delayMs = INITIAL_DELAY_MS;
  private long probeNanos;

  Breaker(int concurrency) {
    this.concurrency = limit = concurrency;
  }

  void observeOutcome(Outcome outcome, boolean isOvertaken, long nowNanos) {
    if (outcome.getKind() == Kind.KIND_DONE || outcome.getKind() == Kind.KIND_REJECTED) {
      limit = concurrency;
      errorCount = unavailableCount = retryAfterCount = 0;
      delayMs = INITIAL_DELAY_MS;
      return;
    }
    if (isOvertaken || limit == 0) {
      return;
    }
    error = outcome.getError();
    errorCount++;
    retryAfterCount = outcome.getRetryAfterMs() > 0 ? retryAfterCount + 1 : 0;
    if (outcome.getKind() == Kind.KIND_UNAVAILABLE && ++unavailableCount > 1) {
      limit--;
    }
    boolean isThrottled = retryAfterCount >= RETRY_AFTER_CALLS;
    if (limit == 0 || isThrottled || errorCount >= MAX_CONSECUTIVE_ERRORS) {
      limit = 0;
      long retryAfterMs = isThrottled ? outcome.getRetryAfterMs() : 0;
      probeNanos = nowNanos + Math.max(delayMs, retryAfterMs) * 1_000_000;
      delayMs = Math.min(2 * delayMs, MAX_DELAY_MS);
    }
  }

  void advanceTime(long nowNanos) {
    if (limit == 0 && nowNanos - probeNanos >= 0) {
      limit = 1;
    }
  }
}
