"""Keeps what a run or a sweep is given as it is now, while later cells rebind variables and change arrays."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from types import GeneratorType, ModuleType
from typing import Any

import numpy as np

from nbnn.capture import Capture, is_users_class, variables_read_by
from nbnn.data import frames
from nbnn.data.lazy_rows import is_large
from nbnn.data.memory_maps import MappedFile, is_mapped, unmapped
from nbnn.errors import DataError

_SOURCE_METHODS = ("__iter__", "__getitem__", "__len__", "__call__", "on_epoch_end")


class Snapshot(Capture):
    """What it cannot copy it watches: large mapped files, and variables that only the user's own scope can hold."""

    def __init__(self, most_bytes: float = math.inf) -> None:
        super().__init__(most_bytes=most_bytes)
        self._loads = False
        self._checks: list[Callable[[], None]] = []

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
        return frames.copied(value) if hasattr(type(value), "clone") and frames.rank_of(value) else super()._copy(value)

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
        if twin is not given and is_users_class(type(given)) and not isinstance(given, list | tuple):
            twin.__class__ = self.subclass(type(given), _SOURCE_METHODS)
        return twin

    def _watch(self, code: Any, around: Mapping[str, Any], enclosing: Callable[[], Mapping[str, Any]]) -> None:
        uses = variables_read_by(code)

        def present() -> dict[str, Any]:
            found = {name: around[name] for name in uses.globals if name in around}
            return found | {name: each for name, each in enclosing().items() if name in code.co_freevars}

        then = {name: each for name, each in present().items() if name not in uses.assigned}
        then = {name: each for name, each in then.items() if not isinstance(each, ModuleType)}

        def require_same() -> None:
            now = present()
            if rebound := [name for name, each in then.items() if now.get(name, each) is not each]:
                raise DataError(
                    f'{code.co_name} reads the variable "{rebound[0]}", which has got another value since the start.\n'
                    "Pass a function that has no `global` statement, and not the generator that it returns. Its "
                    "variables then stay as they were."
                )

        self._checks.append(require_same)

    def require_unchanged(self) -> None:
        for check in self._checks:
            check()
