"""Knows when the step of a scan is being built. It is built once, so what it does on the side happens once."""

from contextvars import ContextVar
from functools import wraps
from typing import Any, cast

from nbnn.graph.op_listener import F

_inside: ContextVar[bool] = ContextVar("inside a scan", default=False)


def watched(scan: F) -> F:
    @wraps(scan)
    def watching(*args: Any, **kwargs: Any) -> Any:
        token = _inside.set(True)
        try:
            return scan(*args, **kwargs)
        finally:
            _inside.reset(token)

    return cast(F, watching)


def refuse_inside_scan(action: str, remedy: str) -> None:
    if _inside.get():
        raise TypeError(f"The step of ops.scan cannot {action}, because it is built once for all turns. {remedy}")
