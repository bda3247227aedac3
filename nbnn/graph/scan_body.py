"""Knows when the step of a scan is being built. It is built once, so what it does on the side happens once."""

from functools import wraps
from typing import Any, cast

from nbnn.graph.build_context import build_context, building
from nbnn.graph.op_listener import F


def watched(scan: F) -> F:
    @wraps(scan)
    def watching(*args: Any, **kwargs: Any) -> Any:
        with building(in_scan=True):
            return scan(*args, **kwargs)

    return cast(F, watching)


def refuse_inside_scan(action: str, remedy: str) -> None:
    if build_context().in_scan:
        raise TypeError(f"The step of ops.scan cannot {action}, because it is built once for all turns. {remedy}")
