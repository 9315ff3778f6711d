"""A worker's settings."""

import ipaddress
import os
import re
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

MAX_CONCURRENCY = 10_000
MAX_TIMEOUT = 24 * 3600


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of processor2's flags of the same names. Durations are in seconds."""

    stages: Sequence[str] = ("127.0.0.1:7878",)
    """HOST:PORT addresses. Every address of each name is served, and DNS changes are followed."""
    concurrency: int = 1
    """The most calls at once, over all stages."""
    timeout: float = 60
    """A longer call fails. A thread can't be interrupted, so the call keeps its slot."""
    drain: float = 70
    """How long close() waits for running calls."""
    name: str = ""
    """The name in the stage's status. Default: the worker's address."""
    token: str = field(default="", repr=False)
    token_file: str | Path = ""
    """Like the TLS files, it is read for each connection."""
    tls: bool = False
    """Use TLS, trusting the system's roots. tls_ca and tls_cert imply it."""
    tls_ca: str | Path = ""
    tls_cert: str | Path = ""
    tls_key: str | Path = ""
    behind_mesh: bool = False
    """A service mesh encrypts the connection, so the token may be sent without TLS."""

    @staticmethod
    def from_environment(**defaults: Any) -> "Config":  # noqa: ANN401
        """Read processor2's variables, such as WEIR_STAGE. defaults apply to those not set."""
        for field_name, parse in _PARSERS.items():
            variable = "WEIR_STAGE" if field_name == "stages" else f"WEIR_{field_name.upper()}"
            if text := os.environ.get(variable, "").strip():
                try:
                    defaults[field_name] = parse(text)
                except ValueError as error:
                    raise ValueError(f"{variable}: {error}") from None
        return Config(**defaults)

    def __post_init__(self) -> None:
        if isinstance(self.stages, str) or not self.stages:
            raise ValueError("stages must be a list of at least one HOST:PORT")
        if not 1 <= self.concurrency <= MAX_CONCURRENCY:
            raise ValueError(f"concurrency is {self.concurrency}; expected 1 to {MAX_CONCURRENCY}")
        if not 0.001 <= self.timeout <= MAX_TIMEOUT or not self.drain >= 0:
            raise ValueError(f"timeout must be from 0.001 to {MAX_TIMEOUT}, and drain at least 0")
        if self.token and self.token_file:
            raise ValueError("set only one of token and token_file")
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        is_encrypted = create_tls_context(self) is not None or self.behind_mesh
        has_token = bool(read_token(self))
        for stage in self.stages:
            if not _is_loopback(split_address(stage)[0]) and has_token and not is_encrypted:
                raise ValueError(f"a token for {stage} needs tls, tls_ca or behind_mesh")


def split_address(address: str) -> tuple[str, int]:
    parts = urlsplit("//" + address)
    if not parts.hostname or parts.netloc != address or not re.search(r":\d+$", address):
        raise ValueError(f"the stage {address!r} must be HOST:PORT, such as 127.0.0.1:7878")
    return parts.hostname, parts.port or 0


def read_token(config: Config) -> str:
    if not config.token_file:
        return config.token
    if token := Path(config.token_file).read_text("utf-8-sig").strip():
        return token
    raise ValueError(f"the token file {config.token_file} is empty")


def create_tls_context(config: Config) -> ssl.SSLContext | None:
    if not (config.tls or config.tls_ca or config.tls_cert):
        return None
    try:
        context = ssl.create_default_context(cafile=config.tls_ca or None)
        if config.tls_cert:
            # Without a password, OpenSSL would prompt on the terminal for an encrypted key.
            context.load_cert_chain(config.tls_cert, config.tls_key or None, password="")
    except OSError as error:
        raise ValueError(f"cannot load tls_ca, tls_cert or tls_key: {error}") from error
    return context


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


_SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h)"


def _parse_duration(text: str) -> float:
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError(f"{text!r} is not a duration such as 500ms, 90s or 1m30s")
    return sum(float(n) * _SECONDS_BY_UNIT[unit] for n, unit in re.findall(_DURATION_PART, text))


def _parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "1", "yes", "false", "0", "no"):
        raise ValueError(f"{text!r} is not true or false")
    return text.lower() in ("true", "1", "yes")


_PARSERS: dict[str, Callable[[str], object]] = {
    "stages": lambda text: [stage.strip() for stage in text.split(",") if stage.strip()],
    "concurrency": int,
    "timeout": _parse_duration,
    "drain": _parse_duration,
    "name": str,
    "token_file": str,
    "tls": _parse_boolean,
    "tls_ca": str,
    "tls_cert": str,
    "tls_key": str,
    "behind_mesh": _parse_boolean,
}
