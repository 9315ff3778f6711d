"""The circuit breaker: the one part of the failure policy that the stage can't apply."""

from weir.v1.weir_pb2 import Outcome

MAX_CONSECUTIVE_ERRORS = 100
RETRY_AFTER_CALLS = 5
INITIAL_DELAY, MAX_DELAY = 0.05, 5.0  # Seconds.


class Breaker:
    """Lowers the concurrency limit after consecutive errors. It has no lock and no clock."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._reset()

    def _reset(self) -> None:
        self.limit = self._concurrency
        self.error = ""
        self._error_count = self._unavailable_count = self._retry_after_count = 0
        self._delay, self._probe_time = INITIAL_DELAY, 0.0

    def observe_outcome(self, outcome: Outcome, is_overtaken: bool, now: float) -> None:
        if outcome.kind in (Outcome.KIND_DONE, Outcome.KIND_REJECTED):
            self._reset()
            return
        if is_overtaken or self.limit == 0:
            return
        self.error = outcome.error
        self._error_count += 1
        self._retry_after_count = self._retry_after_count + 1 if outcome.retry_after_ms else 0
        if outcome.kind == Outcome.KIND_UNAVAILABLE:
            self._unavailable_count += 1
            if self._unavailable_count > 1:
                self.limit -= 1
        is_throttled = self._retry_after_count >= RETRY_AFTER_CALLS
        if self.limit == 0 or is_throttled or self._error_count >= MAX_CONSECUTIVE_ERRORS:
            self.limit = 0
            retry_after = outcome.retry_after_ms / 1000 if is_throttled else 0
            self._probe_time = now + max(self._delay, retry_after)
            self._delay = min(2 * self._delay, MAX_DELAY)

    def advance_time(self, now: float) -> None:
        if self.limit == 0 and now >= self._probe_time:
            self.limit = 1
