"""Run a blocking function as a Weir worker. The stage must have --sink.

def price(record: weir.Record) -> bytes | None: ...

weir.Worker(price, weir.Config(concurrency=8)).run()
"""

from weir._config import Config
from weir._handler import (
    Conflict,
    Handler,
    Header,
    OutcomeUnknown,
    Output,
    Record,
    Rejected,
    Result,
    Unavailable,
)
from weir._worker import Worker, WorkerRefusedError

__all__ = [
    "Config",
    "Conflict",
    "Handler",
    "Header",
    "OutcomeUnknown",
    "Output",
    "Record",
    "Rejected",
    "Result",
    "Unavailable",
    "Worker",
    "WorkerRefusedError",
]
