"""Captures a user's layer, and tells whether that has shut out every change."""

import weakref
from collections.abc import Iterable
from copy import deepcopy
from enum import Enum
from functools import lru_cache, partial
from operator import is_
from types import CellType, EllipsisType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from nbnn.bytecode import Uses
from nbnn.capture import ASKING_FOR_TYPES, ATOMS, Capture, is_nbnns, is_users_class

_MOST_COPIED_BYTES = 2**28
_LEAST_SHARED_BYTES = 2**20
# By the id of the original, so that many layers that read one large array hold one copy.
_SHARED: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

_FIXED = (tuple, frozenset, range, slice, EllipsisType, Enum, np.dtype, np.generic, np.ufunc, MethodType)
_COPIED = (list, dict, set, np.ndarray, FunctionType, partial, staticmethod, classmethod, property)
_PURE_LIBRARIES = ("nbnn", "numpy", "math")
# The names by which code that has nothing but those libraries and the built-in functions reaches the outside.
_WAYS_OUT = {"open", "input", "eval", "exec", "getattr", "id", "hash", "__import__", "random", "settings", "empty"}
_WAYS_OUT |= {"load", "loadtxt", "genfromtxt", "fromfile", "memmap", "read_params"}


class HasBuild:
    """The root of all layers."""


class LayerCapture(Capture):
    def __init__(self) -> None:
        super().__init__(most_bytes=_MOST_COPIED_BYTES)
        self._has_live_methods = False

    def layer_class(self, kind: type) -> type | None:
        """A subclass that holds the captured methods, unless those would notice."""
        twin = self.subclass(kind, inherited_names(kind))
        is_noticed = not self.uses.names.isdisjoint(ASKING_FOR_TYPES - {"isinstance"})
        self._has_live_methods |= is_noticed or not all(is_users_class(x) or is_nbnns(x) for x in kind.__mro__[:-1])
        return None if is_noticed else twin

    def is_complete(self, but: Iterable[object]) -> bool:
        """Whether the code so far gives the same graph whatever happens later. In doubt, it is not."""
        uses, apart = self.uses, set(map(id, but))
        if self._has_live_methods or uses.has_effects or uses.needs_its_globals or uses.names & _WAYS_OUT:
            return False
        return all(id(value) in apart or _stays(value, twin) for value, twin in self._copies.values())

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray and _LEAST_SHARED_BYTES < value.nbytes <= _MOST_COPIED_BYTES:
            twin = _SHARED.get(id(value))
            if twin is None or twin.dtype != value.dtype or not np.array_equal(twin, value):
                twin = _SHARED[id(value)] = value.copy()
            return twin
        if hasattr(kind, "detach") and hasattr(kind, "clone") and value.nbytes <= _MOST_COPIED_BYTES:
            return value.detach().clone()
        return deepcopy(value) if hasattr(kind, "__sklearn_clone__") else super()._copy(value)

    def _variable(self, name: str, value: Any, uses: Uses) -> Any:
        """Of a class of layers too, which a `build` may make a layer of."""
        if name == "__class__":  # It only serves `super()`.
            return value
        is_layer_class = isinstance(value, type) and issubclass(value, HasBuild) and not is_nbnns(value)
        if is_layer_class and uses.names.isdisjoint({"super", *ASKING_FOR_TYPES}):
            return self.subclass(value, inherited_names(value))
        return super()._variable(name, value, uses)


def _stays(value: Any, twin: Any) -> bool:
    """Leaving aside what it holds."""
    if isinstance(value, _FIXED) or (type(value) in _COPIED and twin is not value):
        return True
    if isinstance(value, HasBuild) or not (callable(value) or isinstance(value, ModuleType)):
        return False
    path = str(value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")).split(".")
    return path[0] in _PURE_LIBRARIES and _WAYS_OUT.isdisjoint([*path, getattr(value, "__name__", "")])


def bound_to(layer: Any, value: Any) -> Any:
    """An attribute such as `self.step = self.helper` or `lambda x: self.dense(x)`, for this copy of its layer."""
    if _is_copy(value, layer):
        return layer
    if isinstance(value, MethodType) and _is_copy(value.__self__, layer):
        return MethodType(value.__func__, layer)
    if type(value) is partial:
        parts = [value.func, value.args, value.keywords]
        return value if (new := bound_to(layer, parts)) is parts else partial(new[0], *new[1], **new[2])
    if isinstance(value, FunctionType) and any(_holds_copy(cell, layer) for cell in value.__closure__ or ()):
        cells = tuple(CellType(layer) if _holds_copy(cell, layer) else cell for cell in value.__closure__ or ())
        twin = FunctionType(value.__code__, value.__globals__, None, value.__defaults__, cells)
        twin.__kwdefaults__ = value.__kwdefaults__
        return twin
    if type(value) in (list, tuple, dict):
        old = value.values() if isinstance(value, dict) else value
        if not (ATOMS.issuperset(map(type, old)) or all(map(is_, new := [bound_to(layer, x) for x in old], old))):
            return dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)
    return value


def _is_copy(value: Any, layer: Any) -> bool:
    return isinstance(value, HasBuild) and value is not layer and vars(value)["_identity"] is layer._identity


def _holds_copy(cell: CellType, layer: Any) -> bool:
    try:
        return _is_copy(cell.cell_contents, layer)
    except ValueError:  # The variable has no value yet.
        return False


@lru_cache(maxsize=256)
def inherited_names(kind: Any) -> frozenset[str]:
    """The methods that nbnn may call while it traces."""
    names = (name for each in kind.__mro__ if is_nbnns(each) for name in vars(each))
    return frozenset({"build", *(name for name in names if not name.startswith("__"))})
