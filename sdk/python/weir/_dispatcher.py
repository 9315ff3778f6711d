"""Moves records, outcomes and credit between the connections and the slots."""

import asyncio
import contextlib
import functools
from collections.abc import Callable

from weir._config import Config
from weir._connection import Connection
from weir._convert import convert_record
from weir._handler import Handler
from weir._slots import Job, SlotPool
from weir.v1.weir_pb2 import Delivery, Outcome


class Dispatcher:
    """Only the event loop's thread uses it, apart from _on_finished and _call_in_loop."""

    def __init__(
        self, config: Config, create_handler: Callable[[], Handler], loop: asyncio.AbstractEventLoop
    ) -> None:
        self.pool: SlotPool[Connection] = SlotPool(config, create_handler, self._on_finished)
        self.is_draining = False
        self._loop = loop
        self._connections: list[Connection] = []
        self._isolated_job: Job[Connection] | None = None
        self._is_update_scheduled = False

    def add_connection(self, connection: Connection) -> None:
        self._connections.append(connection)
        self.schedule_update()

    def remove_connection(self, connection: Connection) -> None:
        self._connections.remove(connection)
        self.pool.cancel_jobs(connection)
        if self._isolated_job and self._isolated_job.owner is connection:
            self._isolated_job = None
        self.schedule_update()

    def on_delivery(self, connection: Connection, delivery: Delivery) -> None:
        for message in delivery.records:
            record = convert_record(delivery.sources[message.source], message)
            job = Job(connection, message.id, record, delivery.overtaken, delivery.alone)
            if delivery.report_starts:
                job.on_start = functools.partial(self._call_in_loop, self._report_start, job)
            if connection.is_recalling or self._is_suspended(connection):
                self._return_job(job)
                continue
            if job.is_alone:
                self._isolated_job = job
                self._update()  # It returns the other stages' records before this one can start.
            self.pool.add_job(job)

    def on_recall(self, connection: Connection) -> None:
        for job in self.pool.remove_queued_jobs(connection):
            self._return_job(job)
        self.schedule_update()

    def schedule_update(self) -> None:
        if not self._is_update_scheduled:
            self._is_update_scheduled = True
            self._loop.call_soon(self._update)

    def _on_finished(self, job: Job[Connection], outcome: Outcome | None, duration: float) -> None:
        self._call_in_loop(self._end_job, job, outcome, duration)

    def _call_in_loop(self, callback: Callable[..., None], *args: object) -> None:
        # The loop is closed if the call outlasted the drain.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, *args)

    def _report_start(self, job: Job[Connection]) -> None:
        job.owner.started_ids.append(job.id)
        self.schedule_update()

    def _return_job(self, job: Job[Connection]) -> None:
        self._end_job(job, Outcome(id=job.id, kind=Outcome.KIND_RETURNED), None)

    def _end_job(
        self, job: Job[Connection], outcome: Outcome | None, duration: float | None
    ) -> None:
        if outcome is not None:
            job.owner.add_outcome(outcome, duration)
        if job is self._isolated_job:
            self._isolated_job = None
        self.schedule_update()

    def _is_suspended(self, connection: Connection) -> bool:
        """Report whether the worker must hold no records of this connection that can wait."""
        isolated_job = self._isolated_job
        return self.is_draining or (
            isolated_job is not None and isolated_job.owner is not connection
        )

    def _update(self) -> None:
        self._is_update_scheduled = False
        vitals = self.pool.get_vitals()
        capacity, job_count = self.pool.get_capacity()
        for connection in self._connections:
            if connection.closed.done():
                continue
            if vitals.limit == 0 or self._is_suspended(connection):
                connection.request_recall()
                for job in self.pool.remove_queued_jobs(connection):
                    self._return_job(job)
            elif len(connection.outcomes) <= capacity:  # Otherwise the stage's sink is slow.
                # Each stage is offered every free slot, so the queue may hold the excess.
                connection.grant_credit(capacity - job_count - connection.credit)
            connection.send_settle(vitals)
            if self.is_draining and connection.is_drained():
                connection.close(None)
