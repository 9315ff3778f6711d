"""One RSocket connection to a stage. Record ids and credit are scoped to it."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from datetime import timedelta
from typing import Any, Protocol

from reactivestreams.subscriber import DefaultSubscriber
from rsocket.error_codes import ErrorCode
from rsocket.exceptions import RSocketProtocolError
from rsocket.extensions.helpers import authenticate_bearer, composite, route
from rsocket.extensions.mimetypes import WellKnownMimeTypes
from rsocket.payload import Payload
from rsocket.request_handler import BaseRequestHandler
from rsocket.rsocket_client import RSocketClient
from rsocket.transports.tcp import TransportTCP

from weir._convert import MAX_OUTCOME_ITEMS
from weir.v1.weir_pb2 import Delivery, Outcome, Settle, Subscribe, Vitals

RECORDS_ROUTE = composite(route("weir.v1.records"))
SETTLE_ROUTE = composite(route("weir.v1.settle"))
VITALS_INTERVAL = 1.0  # Seconds.
MAX_CALL_SAMPLES = 256


class Listener(Protocol):
    def on_delivery(self, connection: "Connection", delivery: Delivery) -> None: ...
    def on_recall(self, connection: "Connection") -> None: ...
    def schedule_update(self) -> None: ...


class Connection(DefaultSubscriber):
    """The subscriber of the record stream. Only the event loop's thread uses it."""

    def __init__(
        self, listener: Listener, subscribe: Subscribe, token: str, transport: TransportTCP
    ) -> None:
        DefaultSubscriber.__init__(self)
        self._listener, self._subscribe = listener, subscribe.SerializeToString()
        self.credit = 0
        self.unsettled_count = 0  # Records whose outcomes are not queued yet.
        self.is_streaming = self.is_recalling = self.is_accepted = False
        self.outcomes: deque[Outcome] = deque()  # They wait for the previous Settle's answer.
        self.started_ids: list[int] = []  # They wait likewise. Granted credit bounds both.
        self._call_micros: deque[int] = deque(maxlen=MAX_CALL_SAMPLES)
        self._is_recall_due = self._is_settling = False
        self._vitals_due_time = 0.0
        self.closed: asyncio.Future[None] = asyncio.Future()

        async def provide_transport() -> AsyncGenerator[TransportTCP, None]:
            yield transport

        self.client = RSocketClient(
            provide_transport(),
            handler_factory=lambda *_: _CloseListener(self.close),
            metadata_encoding=WellKnownMimeTypes.MESSAGE_RSOCKET_COMPOSITE_METADATA,
            data_encoding=WellKnownMimeTypes.APPLICATION_PROTOBUF,
            setup_payload=Payload(metadata=composite(authenticate_bearer(token))),
            keep_alive_period=timedelta(seconds=1),
            max_lifetime_period=timedelta(seconds=30),
            fragment_size_bytes=8 << 20,  # A frame holds at most 16 MiB.
        )

    def close(self, error: BaseException | None) -> None:
        if self.closed.done():
            return
        if error:
            self.closed.set_exception(error)
        else:
            self.closed.set_result(None)

    def is_drained(self) -> bool:
        return not (self.is_streaming or self.unsettled_count or self.outcomes or self._is_settling)

    def grant_credit(self, count: int) -> None:
        if count <= 0 or self.is_recalling:
            return
        self.credit += count
        if self.is_streaming and self.subscription:
            self.subscription.request(count)
            return
        self.is_streaming = True
        stream: Any = self.client.request_stream(Payload(self._subscribe, RECORDS_ROUTE))
        stream.initial_request_n(count).subscribe(self)

    def request_recall(self) -> None:
        """Ask the stage to complete the stream, which is the only way to revoke credit."""
        if self.is_streaming and not self.is_recalling:
            self.is_recalling = self._is_recall_due = True

    def add_outcome(self, outcome: Outcome, call_duration: float | None = None) -> None:
        self.unsettled_count -= 1
        self.outcomes.append(outcome)
        if call_duration is not None:
            self._call_micros.append(min(int(call_duration * 1e6), 2**32 - 1))

    def send_settle(self, vitals: Vitals) -> None:
        """Send the queued outcomes, unless a Settle is unanswered or nothing is due."""
        now = asyncio.get_running_loop().time()
        has_report = self.outcomes or self.started_ids or self._is_recall_due
        if self._is_settling or not (has_report or now >= self._vitals_due_time):
            return
        settle = Settle(recall=self._is_recall_due, vitals=vitals, started=self.started_ids)
        self.started_ids.clear()
        settle.vitals.call_micros.extend(self._call_micros)
        self._call_micros.clear()
        # An item takes at least two bytes, so with one more outcome this is within the limits.
        byte_count = 0
        while self.outcomes and byte_count < MAX_OUTCOME_ITEMS:
            byte_count += self.outcomes[0].ByteSize()
            settle.outcomes.append(self.outcomes.popleft())
        self._is_settling, self._is_recall_due = True, False
        self._vitals_due_time = now + VITALS_INTERVAL
        request = Payload(settle.SerializeToString(), SETTLE_ROUTE)
        response = asyncio.ensure_future(self.client.request_response(request))
        response.add_done_callback(self._on_settled)

    def _on_settled(self, response: asyncio.Future[Payload]) -> None:
        self._is_settling = False
        if response.cancelled():
            return
        if error := response.exception():
            self.close(error)
        elif self.is_streaming:
            self.is_accepted = True
        self._listener.schedule_update()

    def on_next(self, value: Payload, is_complete: bool = False) -> None:
        if not self.closed.done():
            delivery = Delivery.FromString(bytes(value.data or b""))
            self.credit -= 1
            self.unsettled_count += len(delivery.records)
            self._listener.on_delivery(self, delivery)

    def on_complete(self) -> None:
        self.is_streaming = self.is_recalling = self._is_recall_due = False
        self.credit = 0
        self._listener.on_recall(self)

    def on_error(self, exception: Exception) -> None:
        self.close(exception)


class _CloseListener(BaseRequestHandler):
    """rsocket-py reports the cause of a closed connection only to its request handler."""

    def __init__(self, close: Callable[[Exception], None]) -> None:
        self._close = close

    async def on_error(self, error_code: ErrorCode, payload: Payload) -> None:
        self._close(RSocketProtocolError(error_code, bytes(payload.data or b"").decode()))

    async def on_close(self, rsocket: object, exception: Exception | None = None) -> None:
        self._close(ConnectionError("the stage closed the connection"))

    async def on_keepalive_timeout(self, time_since_last_keepalive: timedelta, _: object) -> None:
        self._close(TimeoutError(f"no keepalive from the stage for {time_since_last_keepalive}"))
