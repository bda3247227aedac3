"""Undoes a connection that fails, in every layer that it had reached."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_journal: ContextVar[list[tuple[Any, dict[str, Any]]]] = ContextVar("journal")


def is_connecting() -> bool:
    return bool(_journal.get(None))


@contextmanager
def undone_on_error(layer: Any) -> Iterator[None]:
    """On an error, restore `layer` and the layers of all such blocks inside this one, even those that succeeded."""
    journal = _journal.get([])
    token, start = _journal.set(journal), len(journal)
    journal.append((layer, dict(vars(layer), calls=list(layer.calls), own_parameters=dict(layer.own_parameters))))
    try:
        yield
    except BaseException:
        while len(journal) > start:
            touched, state = journal.pop()
            was_announced = len(touched.calls) > len(state["calls"])
            vars(touched).update(state)
            if was_announced:
                touched.changed.emit()
        raise
    finally:
        _journal.reset(token)
