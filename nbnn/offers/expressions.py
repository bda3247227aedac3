"""How the user wrote the arguments of a call. That is offered again only while it still means the same."""

import ast
import inspect
import re
import sys
import weakref
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import wraps
from types import FrameType
from typing import Any, ParamSpec, TypeVar

import numpy as np
from asttokens import ASTText

from nbnn.context import Setting
from nbnn.offers.names import is_literal, name_of, name_where, notebook_variables, parts_of, running_shell
from nbnn.offers.source import edited, replacing, site_of

P = ParamSpec("P")
R = TypeVar("R")

_SAMPLED, _MOST_ITEMS = 509, 16
_ATTRIBUTE = re.compile(r"[^\W\d][^()]*\.\w+")
_BRACKETS: dict[type, tuple[str, str]] = {dict: ("{", "}"), list: ("[", "]"), tuple: ("(", ")")}


class Remembered:
    """Recognizes an object without keeping it alive. One whose contents have changed counts as another."""

    def __init__(self, value: object, *, with_contents: bool = True) -> None:
        self._type, self._id, self._with_contents = type(value), id(value), with_contents
        self._literal = repr(value) if is_literal(value) and repr(value) not in ("nan", "inf", "-inf") else None
        self._contents = _contents_of(value) if with_contents else None
        try:
            self._reference: Callable[[], object] | None = weakref.ref(value)
        except TypeError:
            self._reference = None

    def spelled(self, preferred: str = "") -> str | None:
        if self._literal is None:
            return name_where(self.matches, preferred)
        present = notebook_variables().get(preferred, self)
        if is_literal(present) and repr(present) == self._literal:
            return preferred
        return f"({self._literal})" if self._literal.startswith("-") else self._literal

    def matches(self, value: object) -> bool:
        if id(value) != self._id or type(value) is not self._type or (self._reference and self._reference() is None):
            return False
        return not self._with_contents or _contents_of(value) == self._contents


class Expression:
    """A way back to a value: the user's source for it, or else its present name, or else the names of its items."""

    def __init__(self, value: object, source: str = "", frame: FrameType | None = None) -> None:
        """`source` was evaluated in `frame`."""
        self.source, self._value = source, Remembered(value)
        self._variables: dict[str, Remembered] | None = None
        # Where the source only leads to the value, as `data.x` does, the value tells whether it still does.
        if frame is not None and not (_ATTRIBUTE.fullmatch(source) and name_of(value) == source):
            self._variables = _variables_in(source, frame)
        self._type, self._items = type(value), None
        if type(value) in _BRACKETS and 0 < len(parts := list(parts_of(value))) <= _MOST_ITEMS:
            is_flat = not any(type(part) in _BRACKETS for _, part in parts)
            if is_flat and len(parts) == len(value):  # type: ignore[arg-type]
                self._items = [(way[1:-1], Remembered(part)) for way, part in parts]

    def spelled(self) -> str | None:
        return self._as_written() or self._value.spelled(self.source) or self._by_items()

    def stands_for(self, value: object) -> bool:
        return self._value.matches(value)

    def _as_written(self) -> str | None:
        if self._variables is None:
            return None
        names = {name: each.spelled(name) or "" for name, each in self._variables.items()}
        source = ASTText(text := f"({self.source})")
        uses = [each for each in ast.walk(source.tree) if isinstance(each, ast.Name)]
        renames = [replacing(source, each, names[each.id]) for each in uses if names.get(each.id, each.id) != each.id]
        return edited(text, renames)[1:-1] if all(each.text and each.end for each in renames) else None

    def _by_items(self) -> str | None:
        items = [(key, each.spelled() or "") for key, each in self._items or ()]
        if not items or not all(text for _, text in items):
            return None
        listed = ", ".join(f"{key}: {text}" if self._type is dict else text for key, text in items)
        opening, closing = _BRACKETS[self._type]
        return opening + listed + "," * (self._type is tuple and len(items) == 1) + closing


Arguments = Mapping[str, Expression]

_CALL: ContextVar[Arguments] = ContextVar("call")


def written_arguments() -> Arguments:
    """Those of the call under way of a function that `notes_arguments`, by name. A script has none."""
    return _CALL.get({})


def as_written(arguments: Arguments) -> Setting[Arguments]:
    """A block in which nbnn passes on arguments that the user wrote earlier."""
    return Setting(_CALL, arguments)


def notes_arguments(function: Callable[P, R]) -> Callable[P, R]:
    signature = inspect.signature(function)

    @wraps(function)
    def noting(*args: P.args, **kwargs: P.kwargs) -> R:
        if running_shell() is None:
            return function(*args, **kwargs)
        frame = sys._getframe(1)
        positional = [name for name, each in signature.parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
        sources = _sources_in(frame, function.__name__, [name for name in positional if name != "self"])
        values = dict(zip(positional, args, strict=False)) | kwargs

        def noted(name: str, value: object) -> Expression:
            if (earlier := written_arguments().get(name)) is not None and earlier.stands_for(value):
                return earlier
            return Expression(value, sources[name], frame) if name in sources else Expression(value)

        given = {name: noted(name, each) for name, each in values.items() if each is not None and name != "self"}
        with as_written(given):
            return function(*args, **kwargs)

    noting.__kwdefaults__ = function.__kwdefaults__  # type: ignore[attr-defined]
    return noting


def _sources_in(frame: FrameType, function: str, positional: list[str]) -> dict[str, str]:
    """By parameter. A call by another name, or through the class, may give the function other arguments."""
    if (site := site_of(frame)) is None or not isinstance(call := site.node, ast.Call):
        return {}
    if getattr(call.func, "attr", getattr(call.func, "id", None)) != function or not _is_bound(call.func, frame):
        return {}
    plain = next((place for place, each in enumerate(call.args) if isinstance(each, ast.Starred)), len(call.args))
    nodes = dict(zip(positional, call.args[:plain], strict=False))
    nodes |= {each.arg: each.value for each in call.keywords if each.arg}
    return {name: site.cell.get_text(node, padded=False) for name, node in nodes.items()}


def _is_bound(callee: ast.expr, frame: FrameType) -> bool:
    """False for `Model.fit(model, x)`, and for a `fit` that is a partial."""
    scope = {**frame.f_globals, **frame.f_locals}
    if isinstance(callee, ast.Name):
        return inspect.isroutine(scope.get(callee.id))
    owner = getattr(callee, "value", None)
    if isinstance(owner, ast.Attribute) and isinstance(owner.value, ast.Name):
        module = scope.get(owner.value.id)
        return not (inspect.ismodule(module) and inspect.isclass(vars(module).get(owner.attr)))
    return not (isinstance(owner, ast.Name) and inspect.isclass(scope.get(owner.id)))


def _variables_in(source: str, frame: FrameType) -> dict[str, Remembered]:
    """A lambda reads its variables when it is called, so what they hold meanwhile does not matter."""
    nodes, scope = list(ast.walk(ast.parse(f"({source})"))), {**frame.f_globals, **frame.f_locals}
    names = [each for each in nodes if isinstance(each, ast.Name)]
    own = {each.arg for each in nodes if isinstance(each, ast.arg)}
    own |= {each.id for each in names if isinstance(each.ctx, ast.Store)}
    later = {inner for each in nodes if isinstance(each, ast.Lambda) for inner in ast.walk(each.body)}
    now = {each.id for each in names if each not in later}
    used = {each.id for each in names} - own
    return {name: Remembered(scope[name], with_contents=name in now) for name in used if name in scope}


def _contents_of(value: Any, depth: int = 2) -> object:
    """Of a sample, which is quick, and notices `x /= 255` and a shuffle."""
    if isinstance(value, np.ndarray):
        return value.shape, hash(value.flat[:: value.size // _SAMPLED | 1].tobytes())
    package = str(type(value).__module__).partition(".")[0]
    if package == "torch" and hasattr(value, "is_inference"):
        return value.is_inference() or value._version
    if package == "pandas" and hasattr(value, "iloc"):
        return value.shape, hash(repr(value.iloc[:: len(value) // _MOST_ITEMS | 1].to_numpy().tolist()))
    if is_literal(value) or isinstance(value, range | slice | np.generic):
        return repr(value)
    if depth and isinstance(value, list | tuple | dict):
        items = ((way, part, _contents_of(part, depth - 1)) for way, part in parts_of(value))
        return len(value), hash(tuple((way, is_literal(part) or id(part), inner) for way, part, inner in items))
    return None
