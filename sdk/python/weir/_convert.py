"""Conversions between the protocol's messages and a handler's types."""

import contextlib
from collections.abc import Iterator

from weir._handler import Conflict, OutcomeUnknown, Output, Record, Rejected, Result, Unavailable
from weir.v1 import weir_pb2
from weir.v1.weir_pb2 import Outcome

MAX_RESULT_BYTES = 64 << 20
MAX_OUTCOME_ITEMS = 250_000  # Results and their headers. It is half the limit of a Settle.
MAX_ERROR_LENGTH = 2048


def convert_record(source: weir_pb2.Source, record: weir_pb2.Record) -> Record:
    return Record(
        value=record.value if record.HasField("value") else None,
        key=record.key if record.HasField("key") else None,
        headers=[
            (h.name.decode(errors="surrogateescape"), h.value if h.HasField("value") else None)
            for h in record.headers
        ],
        topic=source.topic,
        partition=source.partition,
        offset=record.offset,
        timestamp_ms=record.timestamp_ms,
        attempt=record.retries + 1,
        idempotency_key=record.idempotency_key or f"{source.idempotency_prefix}{record.offset}",
    )


def convert_output(record: Record, output: Output) -> Outcome:
    """Return a successful call's outcome. It runs the handler's code if output is a generator."""
    if output is None:
        output = [Result(None)] if record.value is None else []
    outcome = Outcome(kind=Outcome.KIND_DONE)
    byte_count = item_count = 0
    for item in output if isinstance(output, list | tuple | Iterator) else [output]:
        result = outcome.results.add()
        _fill_result(result, item)
        byte_count += result.ByteSize()
        item_count += 1 + len(result.headers)
        if byte_count > MAX_RESULT_BYTES or item_count > MAX_OUTCOME_ITEMS:
            error = f"the results exceed 64 MiB, or {MAX_OUTCOME_ITEMS} results and headers"
            return Outcome(kind=Outcome.KIND_REJECTED, too_large=True, error=error)
    return outcome


def _fill_result(message: weir_pb2.Result, item: object) -> None:
    if not isinstance(item, Result):
        message.value = _encode(item)
        return
    if item.value is not None:
        message.value = _encode(item.value)
    if item.key is not None:
        message.key = _encode(item.key)
    message.null_key = item.null_key
    message.no_headers = item.headers is not None and not item.headers
    for name, value in item.headers or ():
        header = message.headers.add(name=name.encode(errors="surrogateescape"))
        if value is not None:
            header.value = _encode(value)


def _encode(value: object) -> bytes:
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    raise TypeError(f"the handler returned {type(value).__name__}; expected bytes, str or Result")


def convert_error(error: BaseException) -> Outcome:
    # The stage logs only the text before ": ", since the rest may contain record data.
    text = type(error).__name__
    with contextlib.suppress(Exception):  # An exception's __str__ may fail.
        text = f"{text}: {error}"[:MAX_ERROR_LENGTH]
    outcome = Outcome(
        kind=Outcome.KIND_FAILED,
        error=text.encode(errors="backslashreplace").decode(),
        outcome_unknown=isinstance(error, OutcomeUnknown | TimeoutError),
        conflict=isinstance(error, Conflict),
    )
    if isinstance(error, Rejected):
        outcome.kind = Outcome.KIND_REJECTED
    elif isinstance(error, Unavailable):
        outcome.kind = Outcome.KIND_UNAVAILABLE
        outcome.retry_after_ms = int(error.retry_after * 1000)
    return outcome
