from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Delivery(_message.Message):
    __slots__ = ["alone", "overtaken", "records", "report_starts", "sources"]
    ALONE_FIELD_NUMBER: _ClassVar[int]
    OVERTAKEN_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    REPORT_STARTS_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    alone: bool
    overtaken: bool
    records: _containers.RepeatedCompositeFieldContainer[Record]
    report_starts: bool
    sources: _containers.RepeatedCompositeFieldContainer[Source]
    def __init__(self, sources: _Optional[_Iterable[_Union[Source, _Mapping]]] = ..., records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ..., alone: bool = ..., overtaken: bool = ..., report_starts: bool = ...) -> None: ...

class Header(_message.Message):
    __slots__ = ["name", "value"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    value: bytes
    def __init__(self, name: _Optional[bytes] = ..., value: _Optional[bytes] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ["conflict", "error", "handler_crashed", "id", "kind", "outcome_unknown", "rejection_streak", "result_refused", "results", "retry_after_ms", "too_large", "whole_batch"]
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    CONFLICT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    HANDLER_CRASHED_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    KIND_DONE: Outcome.Kind
    KIND_FAILED: Outcome.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    KIND_REJECTED: Outcome.Kind
    KIND_RETURNED: Outcome.Kind
    KIND_UNAVAILABLE: Outcome.Kind
    KIND_UNSPECIFIED: Outcome.Kind
    OUTCOME_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    REJECTION_STREAK_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    RESULT_REFUSED_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    TOO_LARGE_FIELD_NUMBER: _ClassVar[int]
    WHOLE_BATCH_FIELD_NUMBER: _ClassVar[int]
    conflict: bool
    error: str
    handler_crashed: bool
    id: int
    kind: Outcome.Kind
    outcome_unknown: bool
    rejection_streak: int
    result_refused: bool
    results: _containers.RepeatedCompositeFieldContainer[Result]
    retry_after_ms: int
    too_large: bool
    whole_batch: bool
    def __init__(self, id: _Optional[int] = ..., kind: _Optional[_Union[Outcome.Kind, str]] = ..., error: _Optional[str] = ..., retry_after_ms: _Optional[int] = ..., whole_batch: bool = ..., results: _Optional[_Iterable[_Union[Result, _Mapping]]] = ..., too_large: bool = ..., outcome_unknown: bool = ..., conflict: bool = ..., result_refused: bool = ..., rejection_streak: _Optional[int] = ..., handler_crashed: bool = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ["after", "headers", "id", "idempotency_key", "key", "log_append_time", "offset", "retries", "source", "timestamp_ms", "value"]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    LOG_APPEND_TIME_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    RETRIES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_MS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    after: int
    headers: _containers.RepeatedCompositeFieldContainer[Header]
    id: int
    idempotency_key: str
    key: bytes
    log_append_time: bool
    offset: int
    retries: int
    source: int
    timestamp_ms: int
    value: bytes
    def __init__(self, id: _Optional[int] = ..., after: _Optional[int] = ..., source: _Optional[int] = ..., retries: _Optional[int] = ..., offset: _Optional[int] = ..., timestamp_ms: _Optional[int] = ..., key: _Optional[bytes] = ..., value: _Optional[bytes] = ..., headers: _Optional[_Iterable[_Union[Header, _Mapping]]] = ..., log_append_time: bool = ..., idempotency_key: _Optional[str] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ["headers", "key", "no_headers", "null_key", "value"]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    NO_HEADERS_FIELD_NUMBER: _ClassVar[int]
    NULL_KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    headers: _containers.RepeatedCompositeFieldContainer[Header]
    key: bytes
    no_headers: bool
    null_key: bool
    value: bytes
    def __init__(self, key: _Optional[bytes] = ..., null_key: bool = ..., value: _Optional[bytes] = ..., headers: _Optional[_Iterable[_Union[Header, _Mapping]]] = ..., no_headers: bool = ...) -> None: ...

class Settle(_message.Message):
    __slots__ = ["done", "outcomes", "recall", "started", "vitals"]
    DONE_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    RECALL_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    VITALS_FIELD_NUMBER: _ClassVar[int]
    done: _containers.RepeatedScalarFieldContainer[int]
    outcomes: _containers.RepeatedCompositeFieldContainer[Outcome]
    recall: bool
    started: _containers.RepeatedScalarFieldContainer[int]
    vitals: Vitals
    def __init__(self, outcomes: _Optional[_Iterable[_Union[Outcome, _Mapping]]] = ..., done: _Optional[_Iterable[int]] = ..., recall: bool = ..., vitals: _Optional[_Union[Vitals, _Mapping]] = ..., started: _Optional[_Iterable[int]] = ...) -> None: ...

class Settled(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Source(_message.Message):
    __slots__ = ["idempotency_prefix", "partition", "topic"]
    IDEMPOTENCY_PREFIX_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    idempotency_prefix: str
    partition: int
    topic: str
    def __init__(self, topic: _Optional[str] = ..., partition: _Optional[int] = ..., idempotency_prefix: _Optional[str] = ...) -> None: ...

class Subscribe(_message.Message):
    __slots__ = ["batch", "discard_results", "max_bytes", "reports_starts", "sink", "slots", "timeout_ms", "worker"]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    DISCARD_RESULTS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    REPORTS_STARTS_FIELD_NUMBER: _ClassVar[int]
    SINK_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    batch: int
    discard_results: bool
    max_bytes: int
    reports_starts: bool
    sink: str
    slots: int
    timeout_ms: int
    worker: str
    def __init__(self, worker: _Optional[str] = ..., slots: _Optional[int] = ..., batch: _Optional[int] = ..., max_bytes: _Optional[int] = ..., timeout_ms: _Optional[int] = ..., sink: _Optional[str] = ..., discard_results: bool = ..., reports_starts: bool = ...) -> None: ...

class Vitals(_message.Message):
    __slots__ = ["call_micros", "depth", "handler_error", "limit", "running", "sink_error", "sink_full", "sink_wait_ms", "unwritten", "wait_micros"]
    CALL_MICROS_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    HANDLER_ERROR_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    SINK_ERROR_FIELD_NUMBER: _ClassVar[int]
    SINK_FULL_FIELD_NUMBER: _ClassVar[int]
    SINK_WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    UNWRITTEN_FIELD_NUMBER: _ClassVar[int]
    WAIT_MICROS_FIELD_NUMBER: _ClassVar[int]
    call_micros: _containers.RepeatedScalarFieldContainer[int]
    depth: int
    handler_error: str
    limit: int
    running: int
    sink_error: str
    sink_full: bool
    sink_wait_ms: int
    unwritten: int
    wait_micros: int
    def __init__(self, limit: _Optional[int] = ..., running: _Optional[int] = ..., depth: _Optional[int] = ..., call_micros: _Optional[_Iterable[int]] = ..., handler_error: _Optional[str] = ..., unwritten: _Optional[int] = ..., sink_wait_ms: _Optional[int] = ..., sink_error: _Optional[str] = ..., sink_full: bool = ..., wait_micros: _Optional[int] = ...) -> None: ...
