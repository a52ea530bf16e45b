"""Tells apart the ways in which MLflow fails, as it passes on whatever its database or HTTP client raises."""

import socket
from collections.abc import Iterator
from typing import Literal

Fault = Literal["silent", "host refused", "login refused", "disk full", "damaged", "other"]

_LONGEST_CAUSE = 1000  # characters; a proxy may answer with a whole page


def kind_of(error: BaseException) -> Fault:
    text = " ".join(map(str, _chain(error)))
    if any(isinstance(cause, ConnectionError | TimeoutError | socket.gaierror) for cause in _chain(error)):
        return "silent"
    if "Invalid Host header" in text:
        return "host refused"
    if any(sign in text for sign in ("error code 401", "error code 403", "UNAUTHENTICATED", "PERMISSION_DENIED")):
        return "login refused"
    if "database or disk is full" in text or "No space left on device" in text:
        return "disk full"
    if "file is not a database" in text or "database disk image is malformed" in text:
        return "damaged"
    return "other"


def root_cause(error: BaseException) -> str:
    """The innermost error says it best, as "Connection refused" does. It is given whole, with MLflow's advice."""
    *_, innermost = _chain(error)
    return (" ".join(str(innermost).split()) or type(innermost).__name__)[:_LONGEST_CAUSE]


def _chain(error: BaseException) -> Iterator[BaseException]:
    """It stops at an error that was being handled before MLflow was called, such as Ctrl-C."""
    cause: BaseException | None = error
    while isinstance(cause, Exception):
        yield cause
        cause = cause.__cause__ or cause.__context__
