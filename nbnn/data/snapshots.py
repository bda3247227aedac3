"""Keeps what a run or a sweep is given as it is now, while later cells rebind variables and change arrays."""

import inspect
import math
import multiprocessing
import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import GeneratorType, ModuleType
from typing import Any

import numpy as np

from nbnn.bytecode import variables_read_by
from nbnn.capture import Capture, is_users_class
from nbnn.data import frames
from nbnn.data.lazy_rows import is_large
from nbnn.data.memory_maps import MappedFile, is_mapped, unmapped
from nbnn.errors import DataError
from nbnn.graph.node import Array

_SOURCE_METHODS = ("__iter__", "__getitem__", "__getitems__", "__len__", "__call__", "on_epoch_end")
_TORCH_DATA = "torch.utils.data"
_HARMLESS_BASES = (_TORCH_DATA, "typing", "abc", "collections.abc")
_WITNESS_VALUES = 16
_REMEDY = (
    "Pass a function that has no `global` statement, and not the generator that it returns. Its variables then stay as "
    "they were."
)


class Snapshot(Capture):
    """What it cannot copy it watches: large mapped files, and variables that only the user's own scope can hold."""

    def __init__(self, most_bytes: float = math.inf) -> None:
        super().__init__(most_bytes=most_bytes)
        self._loads = False
        self._checks: list[Callable[[], None]] = []
        self._shared: dict[str, tuple[Array, bytes]] = {}
        """The arrays that running code holds, by its description of them, each with a few of its values."""

    def _copy(self, value: Any) -> Any:
        if is_large(value):
            self._checks += [MappedFile(value).require_unchanged] if is_mapped(value) else []
            return value
        if isinstance(value, GeneratorType):
            if frame := value.gi_frame:
                self._watch(value.gi_code, frame.f_globals, partial(inspect.getgeneratorlocals, value))
            return value
        if hasattr(type(value), "__next__"):
            return value
        if inspect.isfunction(value) and variables_read_by(value.__code__).needs_its_globals:
            self._watch(value.__code__, value.__globals__, dict)
        if is_mapped(value):
            return unmapped(value)
        if self._loads and isinstance(getattr(value, "dtype", None), np.dtype) and not hasattr(value, "copy"):
            return np.array(value)
        if _is_copyable_torch_data(value):
            return self._torch_data(value)
        if hasattr(type(value), "clone") and frames.rank_of(value):
            return value if getattr(value, "nbytes", 0) > self._most_bytes else frames.copied(value)
        return super()._copy(value)

    def _torch_data(self, value: Any) -> Any:
        """A loader's samplers stay shared, since they draw from the user's generators."""
        twin = self._note(value, object.__new__(type(value)))
        names = ("dataset", "collate_fn") if hasattr(value, "collate_fn") else vars(value)
        vars(twin).update(vars(value) | {name: self(vars(value)[name]) for name in names})
        object.__setattr__(twin, "__class__", self.subclass(type(value), _SOURCE_METHODS))
        return twin

    def data(self, given: Any) -> Any:
        """Small data sets in files become arrays. Code might want more of them than their values."""
        self._loads = True
        try:
            return self(given)
        finally:
            self._loads = False

    def source(self, given: Any) -> Any:
        """An object of the user's gets methods that see their variables as those are now."""
        twin = self(given)
        if (
            twin is not given
            and is_users_class(type(given))
            and type(twin) is type(given)
            and not isinstance(given, list | tuple)
        ):
            twin.__class__ = self.subclass(type(given), _SOURCE_METHODS)
        return twin

    def _watch(self, code: Any, around: Mapping[str, Any], enclosing: Callable[[], Mapping[str, Any]]) -> None:
        uses = variables_read_by(code)

        def present() -> dict[str, Any]:
            found = {name: around[name] for name in uses.globals if name in around}
            return found | {name: each for name, each in enclosing().items() if name in code.co_freevars}

        then = {name: each for name, each in present().items() if name not in uses.assigned}
        then = {name: each for name, each in then.items() if not isinstance(each, ModuleType)}
        for name, each in (then | dict(enclosing())).items():
            if type(each) is np.ndarray and not (each.dtype.hasobject or is_mapped(each) or name in uses.filled):
                self._shared[f'{code.co_name} reads the array "{name}"'] = each, _witnesses(each)

        def require_same() -> None:
            now = present()
            if rebound := [name for name, each in then.items() if now.get(name, each) is not each]:
                raise DataError(
                    f'{code.co_name} reads the variable "{rebound[0]}", which has got another value since the start.\n'
                    + _REMEDY
                )

        self._checks.append(require_same)

    def require_unchanged(self, *, by_others: bool = True) -> None:
        """Not `by_others` just after the source has run, which is free to shuffle or refill its own arrays."""
        for check in self._checks:
            check()
        for subject, (array, seen) in list(self._shared.items()):
            if _witnesses(array) != seen:
                if by_others:
                    raise DataError(f"{subject}, which has been changed in place since the start.\n{_REMEDY}")
                self._shared.pop(subject, None)


def _witnesses(array: Array) -> bytes:
    # An odd step meets all columns, where their number is a power of 2.
    return array.flat[:: array.size // _WITNESS_VALUES | 1].tobytes()


def _is_copyable_torch_data(value: Any) -> bool:
    """A loader or a data set that is all in its attributes. Workers that are spawned could not unpickle a copy."""
    if not ((data := sys.modules.get(_TORCH_DATA)) and isinstance(value, data.Dataset | data.DataLoader)):
        return False
    if isinstance(value, data.DataLoader) and value.num_workers:
        context = value.multiprocessing_context or multiprocessing
        method = context.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        if value.persistent_workers or method != "fork":
            return False
    kinds = (each for each in type(value).__mro__[:-1] if not each.__module__.startswith(_HARMLESS_BASES))
    return all(is_users_class(each) and vars(each).keys().isdisjoint(("__slots__", "__del__")) for each in kinds)
