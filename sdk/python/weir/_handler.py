"""What a handler receives, returns and raises."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from threading import Event
from typing import TypeAlias

Header: TypeAlias = tuple[str, bytes | None]
"""A Kafka header. Names may repeat. A name's invalid UTF-8 is decoded with surrogateescape."""


@dataclass(frozen=True, slots=True)
class Record:
    """One record of the source topic. None is Kafka's null, which differs from b""."""

    value: bytes | None
    key: bytes | None = None
    headers: Sequence[Header] = ()
    topic: str = ""
    partition: int = 0
    offset: int = 0
    timestamp_ms: int = 0
    attempt: int = 1
    """1 on the first attempt, and again after the partition moves to another stage."""
    idempotency_key: str = ""
    """The same on every delivery of this record to this group."""
    cancelled: Event = field(default_factory=Event, compare=False, repr=False)
    """Set at the timeout, or when the stage is lost. The call's output is then discarded."""


@dataclass(frozen=True, slots=True)
class Result:
    """A record for the sink topic. A str is written as UTF-8."""

    value: bytes | str | None
    """None writes a tombstone."""
    key: bytes | str | None = None
    """None keeps the record's key, unless null_key is set."""
    headers: Sequence[Header] | None = None
    """None keeps the record's headers."""
    null_key: bool = False


_OneResult: TypeAlias = bytes | str | Result
Output: TypeAlias = _OneResult | Sequence[_OneResult] | Iterator[_OneResult] | None
"""One result or any number. None forwards a tombstone, and is no result for any other record."""

Handler: TypeAlias = Callable[[Record], Output]
"""It may block. Any exception but Rejected and Unavailable is a failure, which is retried."""


class Rejected(Exception):
    """The record is invalid: the stage dead-letters it without a retry."""


class Unavailable(Exception):
    """The system behind the handler is down: the record waits, and no attempt is counted."""

    def __init__(self, message: str = "", retry_after: float = 0) -> None:
        """retry_after is the minimum delay in seconds, of which at most 300 applies."""
        super().__init__(message)
        self.retry_after = min(max(0.0, float(retry_after)), 300.0)


class OutcomeUnknown(Exception):
    """A failure of a call that may have taken effect: a replay keeps the idempotency key."""


class Conflict(Exception):
    """A failure, such as HTTP 409, that costs no attempt after an unknown outcome."""
