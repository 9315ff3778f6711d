"""A worker's life cycle, and its connections to the stages."""

import asyncio
import inspect
import logging
import random
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from rsocket.error_codes import ErrorCode
from rsocket.exceptions import RSocketProtocolError
from rsocket.transports.tcp import TransportTCP

from weir._config import Config, create_tls_context, read_token, split_address
from weir._connection import Connection
from weir._dispatcher import Dispatcher
from weir._handler import Handler
from weir.v1.weir_pb2 import Subscribe

TICK_INTERVAL, CONNECT_TIMEOUT = 0.05, 5.0  # Seconds.
REFUSAL_CODES = (ErrorCode.UNSUPPORTED_SETUP, ErrorCode.REJECTED_SETUP, ErrorCode.REJECTED)

log = logging.getLogger("weir")


class WorkerRefusedError(Exception):
    """Every stage refused the worker from the start, as for a wrong token."""


class Worker:
    """Serves a handler to the stages, on threads of its own. Any thread may use it."""

    def __init__(self, handler: Handler, config: Config | None = None) -> None:
        """All slots call handler at once. config defaults to Config.from_environment()."""
        if not callable(handler) or inspect.iscoroutinefunction(handler):
            raise TypeError("handler must be a blocking function, not async, that takes a Record")
        self.config = config or Config.from_environment()
        # The wrapper has no close method: a shared handler belongs to the application.
        self._create_handler: Callable[[], Handler] = lambda: lambda record: handler(record)
        self._thread = threading.Thread(target=self._run_thread, name="weir", daemon=True)
        self._lock = threading.RLock()  # A signal handler may interrupt the thread that holds it.
        self._dispatcher: Dispatcher | None = None
        self._drain_deadline: float | None = None
        self._error: BaseException | None = None
        self._is_accepted = False
        self._refusing_stages: set[str] = set()

    @classmethod
    def per_slot(cls, create_handler: Callable[[], Handler], config: Config | None = None) -> Self:
        """For code that isn't thread-safe: each slot's thread creates a handler at its first call.

        If the handler has a close method, that thread calls it when the worker stops.
        """
        worker = cls(create_handler, config)  # type: ignore[arg-type]
        worker._create_handler = create_handler
        return worker

    def start(self) -> Self:
        """Return at once. The worker connects, and reconnects, in the background."""
        with self._lock:
            if self._dispatcher or self._drain_deadline is not None:
                raise RuntimeError("the worker has already been started or closed")
            self._loop = asyncio.new_event_loop()
            self._dispatcher = Dispatcher(self.config, self._create_handler, self._loop)
            self._dispatcher.pool.start()
            self._thread.start()
        return self

    def close(self) -> None:
        """Take no more records, and wait up to Config.drain for running calls to be settled.

        From a handler, it does not wait.
        """
        self._request_stop()
        if self._dispatcher and not self._dispatcher.pool.is_slot_thread():
            self._thread.join()

    def wait(self) -> None:
        """Block until the worker has stopped, and raise the error that stopped it, if any."""
        self._thread.join()
        if self._error:
            raise self._error

    def run(self) -> None:
        """Start and wait. On the main thread, SIGTERM or SIGINT closes the worker meanwhile."""
        previous_handlers: dict[int, Any] = {}

        def restore_handlers() -> None:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

        def handle_signal(*_: object) -> None:
            restore_handlers()  # A second signal has its usual effect.
            self._request_stop()

        self.start()
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGTERM, signal.SIGINT:
                previous_handlers[number] = signal.signal(number, handle_signal)
        try:
            self.wait()
        finally:
            restore_handlers()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request_stop(self) -> None:
        with self._lock:
            if self._drain_deadline is None:
                self._drain_deadline = time.monotonic() + self.config.drain

    def _run_thread(self) -> None:
        assert self._dispatcher
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve_stages(self._dispatcher))
        except BaseException as error:
            log.exception("the worker failed")
            self._error = error
        self._dispatcher.pool.close(self._drain_deadline or 0)

    async def _serve_stages(self, dispatcher: Dispatcher) -> None:
        connections: dict[tuple[str, int], asyncio.Task[None]] = {}
        resolvers = [
            asyncio.create_task(self._follow_name(dispatcher, stage, connections))
            for stage in set(self.config.stages)
        ]
        while self._drain_deadline is None:
            await _run_tick(dispatcher)
        dispatcher.is_draining = True
        for resolver in resolvers:
            resolver.cancel()
        while not all(task.done() for task in connections.values()):
            if time.monotonic() > self._drain_deadline:
                log.warning("the drain timed out; unsettled records are retried")
                return  # The runner cancels the tasks.
            await _run_tick(dispatcher)

    async def _follow_name(
        self,
        dispatcher: Dispatcher,
        stage: str,
        connections: dict[tuple[str, int], asyncio.Task[None]],
    ) -> None:
        """About once a second, connect to each address of stage that has no connection."""
        host, port = split_address(stage)
        addresses: set[str] = set()
        logged_errors: dict[str, str] = {}

        def log_error(source: str, error: BaseException) -> None:
            if logged_errors.get(source) != repr(error):
                logged_errors[source] = repr(error)
                log.warning("no connection to the stage %s (%s): %r", stage, source, error)

        async def connect(address: str) -> None:
            try:
                await self._serve_address(dispatcher, host, address, port, logged_errors)
            except Exception as error:
                if isinstance(error, RSocketProtocolError) and error.error_code in REFUSAL_CODES:
                    error = WorkerRefusedError(f"{stage} refused this worker: {error.data}")
                    self._refusing_stages.add(stage)
                    if not self._is_accepted and self._refusing_stages == set(self.config.stages):
                        self._error = error
                        self._request_stop()
                if not dispatcher.is_draining:
                    log_error(address, error)
            finally:
                del connections[address, port]

        while True:
            try:
                entries = await self._loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
                addresses = {str(entry[4][0]) for entry in entries}
            except (OSError, UnicodeError) as error:  # The previous addresses still apply.
                log_error("DNS", error)
            for source in logged_errors.keys() - addresses - {"DNS"}:
                del logged_errors[source]
            for address in addresses:
                if (address, port) not in connections:
                    connections[address, port] = asyncio.create_task(connect(address))
            await asyncio.sleep(random.uniform(0.5, 1.5))

    async def _serve_address(
        self,
        dispatcher: Dispatcher,
        host: str,
        address: str,
        port: int,
        logged_errors: dict[str, str],
    ) -> None:
        config = self.config
        token, tls = read_token(config), create_tls_context(config)
        async with asyncio.timeout(CONNECT_TIMEOUT):
            reader, writer = await asyncio.open_connection(
                address, port, ssl=tls, server_hostname=host if tls else None
            )
        subscribe = Subscribe(
            worker=config.name,
            slots=config.concurrency,
            timeout_ms=int(config.timeout * 1000),
            reports_starts=True,
        )
        transport = TransportTCP(reader, writer, read_buffer_size=1 << 16)
        connection = Connection(dispatcher, subscribe, token, transport)
        async with connection.client:
            dispatcher.add_connection(connection)
            try:
                while not (connection.is_accepted or connection.closed.done()):
                    await asyncio.wait([connection.closed], timeout=TICK_INTERVAL)
                if connection.is_accepted:
                    self._is_accepted = True
                    logged_errors.pop(address, None)
                    log.info("connected to the stage at %s port %d", address, port)
                await asyncio.shield(connection.closed)
            finally:
                connection.close(None)
                dispatcher.remove_connection(connection)
                writer.transport.abort()  # close() could block on a suspended stage.


async def _run_tick(dispatcher: Dispatcher) -> None:
    dispatcher.pool.advance_time()
    dispatcher.schedule_update()
    await asyncio.sleep(TICK_INTERVAL)
