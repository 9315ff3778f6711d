"""Post each value to the service at WEIR_HTTP, as processor2 --http does."""

import os
from urllib.parse import quote

import httpx

from weir import Conflict, OutcomeUnknown, Output, Record, Rejected, Unavailable, Worker

SERVICE_URL = os.environ["WEIR_HTTP"]
client = httpx.Client(timeout=60, limits=httpx.Limits(max_connections=None))


def build_headers(record: Record) -> dict[str, str]:
    headers = {
        "Idempotency-Key": record.idempotency_key,
        "Weir-Source": f"{record.topic}:{record.partition}:{record.offset}",
        "Weir-Attempt": str(record.attempt),
    }
    if record.key is not None:
        headers["Weir-Key"] = quote(record.key, safe="")
    if record.headers:
        headers["Weir-Headers"] = ",".join(
            quote(name, safe="", errors="surrogateescape")
            + ("" if value is None else "=" + quote(value, safe=""))
            for name, value in record.headers
        )
    return headers


def forward_record(record: Record) -> Output:
    try:
        response = client.post(SERVICE_URL, content=record.value, headers=build_headers(record))
    except httpx.ConnectError:
        raise Unavailable("cannot connect to the service at WEIR_HTTP") from None
    except httpx.RequestError as error:
        raise OutcomeUnknown(repr(error)) from None
    status = f"HTTP {response.status_code}"
    if response.status_code in (400, 410, 413, 422):
        raise Rejected(status)
    if response.status_code in (401, 429, 503):
        delay = response.headers.get("Retry-After", "")
        raise Unavailable(status, retry_after=int(delay) if delay.isdecimal() else 0)
    if response.status_code == 409:
        raise Conflict(status)
    if response.status_code in (502, 504):
        raise OutcomeUnknown(status)
    if not response.is_success:
        raise RuntimeError(status)
    return None if response.status_code in (202, 204) and not response.content else response.content


if __name__ == "__main__":
    Worker(forward_record).run()
