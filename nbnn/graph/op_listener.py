"""Lets a listener see the public ops that a layer calls, and not the ops that those are made of."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any, TypeVar, cast

from nbnn.graph.build_context import Listener, build_context, building

F = TypeVar("F", bound=Callable[..., Any])


def listening(listener: Listener | None) -> AbstractContextManager[object]:
    return building(listener=listener)


def heard_as(name: str, *, is_composed: bool = False) -> Callable[[F], F]:
    """Mark a function as the op with this name.

    `nbnn.ops` marks its own. Those that built-in layers import directly are marked where they are defined too, so
    that a user's subclass of such a layer can be traced. A listener hears the parts of a composed op in its place,
    unless it has the attribute `hears_composed`.
    """

    def mark(function: F) -> F:
        @wraps(function)
        def heard(*args: Any, **kwargs: Any) -> Any:
            listener = build_context().listener
            if listener is None or (is_composed and not hasattr(listener, "hears_composed")):
                return function(*args, **kwargs)
            with listening(None):
                return listener(name, function, args, kwargs)

        return cast(F, heard)

    return mark
