"""The threads that call the handler, and the queue of records that wait for one."""

import logging
import math
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from weir._breaker import Breaker
from weir._config import Config
from weir._convert import convert_error, convert_output
from weir._handler import Conflict, Handler, OutcomeUnknown, Record, Rejected, Unavailable
from weir.v1.weir_pb2 import Outcome, Vitals

# With calls under MAX_PREFETCH_CALL seconds, PREFETCH_TIME seconds of work is requested ahead,
# so that no slot waits for the network.
PREFETCH_TIME, MAX_PREFETCH_CALL, MAX_PREFETCH_PER_SLOT = 0.005, 0.1, 8
HANDLER_CLOSE_TIMEOUT = 5.0  # Seconds.

log = logging.getLogger("weir")
Owner = TypeVar("Owner")


@dataclass(slots=True, eq=False)
class Job(Generic[Owner]):
    owner: Owner
    id: int
    record: Record
    is_overtaken: bool
    is_alone: bool
    on_start: Callable[[], None] | None = None  # The slot's thread calls it before the handler.
    start_time: float = 0


class SlotPool(Generic[Owner]):
    """Runs jobs on one thread for each slot. Granted credit bounds the queue. It is thread-safe."""

    def __init__(
        self,
        config: Config,
        create_handler: Callable[[], Handler],
        on_finished: Callable[[Job[Owner], Outcome | None, float], None],
    ) -> None:
        """on_finished gets a job's outcome and duration. The outcome is None if it is cancelled.

        It is called with the lock held, so that a job is always either running or reported.
        """
        self._config, self._create_handler, self._on_finished = config, create_handler, on_finished
        self._changed = threading.Condition()
        self._queue: deque[Job[Owner]] = deque()
        self._running: set[Job[Owner]] = set()
        self._breaker = Breaker(config.concurrency)
        self._mean_duration = math.inf
        self._is_closed = False
        self._threads = [
            # A daemon thread lets the process exit while a call hangs.
            threading.Thread(target=self._run_slot, name=f"weir-slot-{i}", daemon=True)
            for i in range(config.concurrency)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def close(self, deadline: float) -> None:
        """Stop the threads, and wait for them until deadline, in time.monotonic() seconds."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            if not self._running:  # The threads only have to close their handlers.
                deadline = max(deadline, time.monotonic() + HANDLER_CLOSE_TIMEOUT)
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def is_slot_thread(self) -> bool:
        return threading.current_thread() in self._threads

    def add_job(self, job: Job[Owner]) -> None:
        with self._changed:
            self._queue.append(job)
            self._changed.notify()

    def remove_queued_jobs(self, owner: Owner) -> list[Job[Owner]]:
        with self._changed:
            removed = [job for job in self._queue if job.owner is owner]
            self._queue = deque(job for job in self._queue if job.owner is not owner)
            return removed

    def cancel_jobs(self, owner: Owner) -> None:
        with self._changed:
            self.remove_queued_jobs(owner)
            for job in self._running:
                if job.owner is owner:
                    job.record.cancelled.set()

    def get_capacity(self) -> tuple[int, int]:
        """Return how many jobs the pool should hold, and how many it does."""
        with self._changed:
            capacity = self._breaker.limit
            if self._mean_duration < MAX_PREFETCH_CALL and capacity == self._config.concurrency:
                per_slot = PREFETCH_TIME / max(self._mean_duration, 1e-6)
                capacity += math.ceil(capacity * min(per_slot, MAX_PREFETCH_PER_SLOT))
            return capacity, len(self._running) + len(self._queue)

    def get_vitals(self) -> Vitals:
        with self._changed:
            limit = self._breaker.limit
            error = self._breaker.error if limit < self._config.concurrency else ""
            return Vitals(limit=limit, running=len(self._running), handler_error=error)

    def advance_time(self) -> None:
        """Fail the calls that have timed out, and end the breaker's delay if it is due."""
        with self._changed:
            now = time.monotonic()
            self._breaker.advance_time(now)
            if self._queue:
                self._changed.notify()
            for job in self._running:
                elapsed = now - job.start_time
                if elapsed > self._config.timeout and not job.record.cancelled.is_set():
                    message = f"the call exceeded the timeout of {self._config.timeout:g} s"
                    log.warning("%s, and keeps its slot until it returns", message)
                    outcome = Outcome(kind=Outcome.KIND_FAILED, error=message, outcome_unknown=True)
                    self._report_outcome(job, outcome, now)
                    job.record.cancelled.set()

    def _report_outcome(self, job: Job[Owner], outcome: Outcome, now: float) -> None:
        outcome.id = job.id
        self._breaker.observe_outcome(outcome, job.is_overtaken, now)
        self._on_finished(job, outcome, now - job.start_time)

    def _run_slot(self) -> None:
        handler: Handler | None = None
        while job := self._take_job():
            try:
                if handler is None:
                    handler = self._create_slot_handler()
                if job.on_start:
                    job.on_start()
                outcome = convert_output(job.record, handler(job.record))
            except BaseException as error:  # Even sys.exit() must settle the record.
                _log_failure(job.record, error)
                outcome = convert_error(error)
            self._finish_job(job, outcome)
        if close := getattr(handler, "close", None):
            try:
                close()
            except Exception:
                log.exception("closing a handler failed")

    def _create_slot_handler(self) -> Handler:
        try:
            return self._create_handler()
        except Exception as error:
            log.exception("creating a handler failed")
            raise Unavailable(f"creating a handler failed with {error!r}") from error

    def _take_job(self) -> Job[Owner] | None:
        with self._changed:
            while not self._is_closed:
                if self._queue and len(self._running) < self._breaker.limit:
                    job = self._queue.popleft()
                    job.start_time = time.monotonic()
                    self._running.add(job)
                    if self._queue:
                        self._changed.notify()  # The limit may have risen since they were queued.
                    return job
                self._changed.wait()
            return None

    def _finish_job(self, job: Job[Owner], outcome: Outcome) -> None:
        with self._changed:
            self._running.remove(job)
            now = time.monotonic()
            duration = now - job.start_time
            if self._mean_duration == math.inf:
                self._mean_duration = duration
            self._mean_duration += (duration - self._mean_duration) / 8
            if job.record.cancelled.is_set():
                self._on_finished(job, None, duration)
            else:
                self._report_outcome(job, outcome, now)


def _log_failure(record: Record, error: BaseException) -> None:
    """Log an unexpected exception's type and stack. Its message may contain record data."""
    if not isinstance(error, Rejected | Unavailable | OutcomeUnknown | Conflict):
        position = f"{record.topic}:{record.partition}:{record.offset}"
        stack = "".join(traceback.format_tb(error.__traceback__)[1:]).rstrip()
        log.warning("the handler raised %s for %s\n%s", type(error).__name__, position, stack)
