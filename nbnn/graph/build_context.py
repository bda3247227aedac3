"""What holds on this thread while Python code builds a graph."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from nbnn.context import Setting

Listener = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""Takes an op's name, its function and its arguments. It makes the call, and returns the result."""


class BuildContext(NamedTuple):
    origin: object | None = None
    """Noted on every node that is made. Usually a layer."""
    listener: Listener | None = None
    size_observer: Any = None
    """Answers comparisons and conversions of free sizes, while `branches.explored` runs."""
    lengths: Any = None
    """The `Lengths` of a graph that will run with free sizes, and not only give shapes or be exported."""
    plain_ints: dict[int, Any] = {}  # noqa: RUF012 (shared outside `explored`)
    """The latest free sizes that became plain ints, by stand-in."""
    in_scan: bool = False
    wraps: bool = False
    """Whether integers are meant to wrap or saturate, as in a hash. Otherwise that is an error."""
    padding: Literal["honoured", "mixed", "refused"] | None = None
    """What ops do along padded steps. None is outside a network, where they know of no padding."""
    trace: Any = None
    """The `Trace` of the layers that are being turned into primitives."""
    scope: Any = None
    """The `Scope` of the `build` that is running."""
    is_connecting: bool = False
    """While layers are connected to tensors, they may fill in their settings."""


_context = ContextVar("build", default=BuildContext())  # noqa: B039 (a tuple)
build_context = _context.get
_PLACES = {name: place for place, name in enumerate(BuildContext._fields)}


def building(**changes: Any) -> AbstractContextManager[object]:
    """The context with some fields replaced, for the length of a block."""
    # `_replace` takes three times as long, and each op of a trace comes here.
    values = list(_context.get())
    for name, value in changes.items():
        values[_PLACES[name]] = value
    return Setting(_context, tuple.__new__(BuildContext, values))
