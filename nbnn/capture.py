"""Copies a user's values and functions, so that they stay as they are while later cells rebind or change things."""

import site
import sys
import sysconfig
from argparse import Namespace
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from functools import partial
from operator import is_
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from nbnn.bytecode import NO_USES, Uses, joined, variables_read_by

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_LIBRARIES = ("<frozen", sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
ASKING_FOR_TYPES = frozenset({"type", "isinstance", "issubclass", "__class__"})
"""Code that mentions these can tell a class from its captured subclass."""


class Capture:
    """Called with a value, it gives the copy. Each object is copied once, however often it is referred to.

    It copies containers, arrays, frames and the user's own plain objects. With `code`, the user's functions go on
    seeing the variables that they name as those are now. Objects of libraries and memory maps are kept as they are, and
    so are arrays of more than `most_bytes`.
    """

    def __init__(self, *, code: bool = True, most_bytes: float = float("inf")) -> None:
        self._code, self._most_bytes = code, most_bytes
        # Holding each original keeps its id from being used again.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self.uses = NO_USES
        """Those of all the functions so far."""

    @property
    def originals(self) -> list[Any]:
        """All that it has met, but for numbers and texts."""
        return [original for original, _ in self._copies.values()]

    def __call__(self, value: Any) -> Any:
        if type(value) in ATOMS:
            return value
        if id(value) not in self._copies:
            self._note(value, value)
            self._note(value, self._copy(value))
        return self._copies[id(value)][1]

    def _note(self, original: Any, twin: Any) -> Any:
        """Before its contents, which may lead back to it."""
        self._copies[id(original)] = original, twin
        return twin

    def _each(self, values: Iterable[Any]) -> list[Any]:
        listed = list(values)
        return listed if ATOMS.issuperset(map(type, listed)) else list(map(self, listed))

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, tuple) and (kind is tuple or hasattr(kind, "_make")):
            items = self._each(value)
            return value if all(map(is_, items, value)) else tuple.__new__(kind, items)
        if isinstance(value, list | deque | bytearray):
            twin = self._note(value, copy(value))
            if isinstance(twin, list):
                twin[:] = self._each(value)
            return twin
        if kind in (set, frozenset):
            members = self._each(value)
            return copy(value) if all(map(is_, members, value)) else kind(members)
        if isinstance(value, dict):
            twin = self._note(value, copy(value))
            # Objects and functions are keys by their identity, and what looks them up has their copies.
            if not all(map(is_, keys := self._each(value), value)):
                twin.clear()
                twin.update(dict(zip(keys, self._each(value.values()), strict=True)))
                return twin
            for key, each in zip(value, self._each(value.values()), strict=True):
                if each is not value[key]:
                    twin[key] = each
            return twin
        if hasattr(kind, "__array__") and hasattr(kind, "copy"):
            size = getattr(value, "nbytes", 8 * getattr(value, "size", 0))
            return value if isinstance(value, np.memmap | np.generic) or size > self._most_bytes else value.copy()
        if _is_plain(kind) and hasattr(value, "__dict__"):
            twin = self._note(value, object.__new__(kind) if kind is not SimpleNamespace else kind())
            vars(twin).update({name: self(each) for name, each in vars(value).items()})
            if self._code and callable(value):
                object.__setattr__(twin, "__class__", self.subclass(kind, ["__call__"]))
            return twin
        return self._copy_of_code(value) if self._code else value

    def _copy_of_code(self, value: Any) -> Any:
        match value:
            case FunctionType() if _is_users_function(value):
                return self._function(value)
            case partial() if type(value) is partial:
                return partial(self(value.func), *self(value.args), **self(value.keywords))
            case MethodType():
                function, owner = self(value.__func__), self(value.__self__)
                return value if function is value.__func__ and owner is value.__self__ else MethodType(function, owner)
            case staticmethod() | classmethod():
                return type(value)(self(value.__func__))
            case property():
                return property(self(value.fget), value.fset, value.fdel)
        return value

    def _function(self, function: FunctionType) -> FunctionType:
        code, around, uses = function.__code__, function.__globals__, variables_read_by(function.__code__)
        is_frozen = _is_users_file(code.co_filename) and not uses.needs_its_globals
        namespace = _Globals(around) if is_frozen else around
        old = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        new = {name: cell if name in uses.assigned else CellType() for name, cell in old.items()}
        twin = FunctionType(code, namespace, function.__name__, None, tuple(new.values()))
        self._note(function, twin)
        self.uses = joined(self.uses, uses)
        twin.__defaults__, twin.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        twin.__qualname__, twin.__module__ = function.__qualname__, function.__module__
        vars(twin).update(vars(function), _captured_from=original_of(function))
        for name in uses.globals & around.keys() if is_frozen else ():
            namespace[name] = self._variable(name, around[name], uses)
        for name in old.keys() - uses.assigned:
            try:
                new[name].cell_contents = self._variable(name, old[name].cell_contents, uses)
            except ValueError:  # The variable has no value yet.
                continue
        return twin

    def _variable(self, name: str, value: Any, uses: Uses) -> Any:
        """Of a module of the user's, such as one of settings, only what the function mentions."""
        if isinstance(value, type) and _is_namespace(value) and uses.names.isdisjoint(ASKING_FOR_TYPES):
            return self.subclass(value, ())
        if name in uses.filled and not isinstance(value, ModuleType):
            return value
        if not (isinstance(value, ModuleType) and _is_users_file(getattr(value, "__file__", None))):
            return self(value)
        twin = ModuleType(value.__name__)
        named = {name: self(each) for name, each in vars(value).items() if name in uses.names}
        vars(twin).update(named, __getattr__=partial(getattr, value))
        return twin

    def subclass(self, kind: type, methods: Iterable[str]) -> type:
        """One in which the user's class attributes, these methods and those that they mention stay as they are now."""
        own = [each for each in kind.__mro__ if is_users_class(each)]
        members: dict[type, dict[str, Any]] = {each: {} for each in own}
        wanted, count = set(methods), None
        while count != len(self._copies):
            count = len(self._copies)
            for each, found in members.items():
                for name, member in vars(each).items():
                    is_data = not (hasattr(member, "__get__") or name.startswith("_abc"))
                    if name in wanted or (not name.startswith("__") and (is_data or name in self.uses.names)):
                        found[name] = self(member)
        twins: dict[type, type] = {}
        for each in reversed(own):
            # Each comes just before its original, so that `super()` leads from twin to twin.
            bases = (each, *(twins[base] for base in each.__bases__ if base in twins))
            namespace = members[each] | {"__module__": each.__module__, "__qualname__": each.__qualname__}
            with suppress(TypeError):  # It allows no such subclass.
                twins[each] = type.__new__(type(each), each.__name__, bases, namespace)
        return twins.get(kind, kind)


def original_of(function: Any) -> Any:
    """What the user knows a captured function as."""
    return vars(function).get("_captured_from", function) if isinstance(function, FunctionType) else function


class _Globals(dict[str, Any]):
    """Some of a module's variables. The others are looked up when they are needed."""

    def __init__(self, live: dict[str, Any]) -> None:
        super().__init__({name: live[name] for name in ("__name__", "__package__", "__builtins__") if name in live})
        self._live = live

    def __missing__(self, name: str) -> Any:
        return self._live[name]


def is_nbnns(thing: Any) -> bool:
    """Of a class or a function."""
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "nbnn"


def _is_users_file(path: str | None) -> bool:
    return path is not None and not path.startswith((*_LIBRARIES, __file__.removesuffix("capture.py")))


def _is_users_function(function: FunctionType) -> bool:
    """Or a library's decorator around one."""
    wrapped = getattr(function, "__wrapped__", None)
    if isinstance(wrapped, FunctionType) and _is_users_function(wrapped):
        return True
    return _is_users_file(function.__code__.co_filename)


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or kind.__module__ == "__main__" or _is_users_file(getattr(module, "__file__", None))


def _is_plain(kind: type) -> bool:
    """Whether its objects are all in their attributes."""
    bases = [each for each in kind.__mro__[:-1] if each.__module__ not in ("abc", "typing")]
    is_own = all(is_users_class(each) and vars(each).keys().isdisjoint(("__slots__", "__del__")) for each in bases)
    return kind in (SimpleNamespace, Namespace) or (bool(bases) and is_own)


def _is_namespace(kind: type) -> bool:
    """A class that only holds settings."""
    has_methods = any(isinstance(member, FunctionType) for each in kind.__mro__ for member in vars(each).values())
    return type(kind) is type and _is_plain(kind) and not has_methods
