"""Keeps what a run's thread prints, without touching what other threads print meanwhile."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nbnn.process.console import in_notebook
from nbnn.process.locks import new_lock

_lock = new_lock()
_sinks: dict[int, Callable[[str], None]] = {}


class _Router:
    """Stands in for a standard stream."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, text: str) -> Any:
        if sink := _sinks.get(threading.get_ident()):
            sink(text)
            # In a notebook it would land in whichever cell ran last.
            if in_notebook():
                return len(text)
        return self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


# `print` holds no reference to its stream, so a router has to outlive its place in `sys`.
_routers: dict[str, _Router] = {}


@contextmanager
def printing_to(sink: Callable[[str], None]) -> Iterator[None]:
    with _lock:
        _sinks[threading.get_ident()] = sink
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            if stream is not None and not isinstance(stream, _Router):
                if name not in _routers or _routers[name].stream is not stream:
                    _routers[name] = _Router(stream)
                setattr(sys, name, _routers[name])
    try:
        yield
    finally:
        with _lock:
            del _sinks[threading.get_ident()]
            for name in () if _sinks else ("stdout", "stderr"):
                if isinstance(router := getattr(sys, name), _Router):
                    setattr(sys, name, router.stream)
