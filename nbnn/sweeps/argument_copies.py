"""Copies what a sweep is given, since its trials start while later cells change variables and arrays."""

import dis
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from nbnn.data.on_disk import is_large

_NUMBERS = {int, float, bool, str}


class Copier:
    """Copies each object once, however often it is referred to."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._namespaces: dict[int, dict[str, Any]] = {}

    def data(self, value: Any) -> Any:
        """Memory maps and sources of batches are read in place, as by `fit`."""
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        if type(value) is dict:
            copy: Any = {key: self.data(each) for key, each in value.items()}
        elif type(value) in (list, tuple):
            copy = type(value)(each if type(each) in _NUMBERS else self.data(each) for each in value)
        elif hasattr(type(value), "__array__") and not (isinstance(value, np.memmap | np.generic) or is_large(value)):
            copy = value.copy() if hasattr(value, "copy") else np.asarray(value).copy()
        else:
            return value
        self._copies[id(value)] = value, copy
        return copy

    def function(self, function: Any) -> Any:
        """One that goes on seeing the variables around it as they are now, as do its helpers from the same module."""
        if type(function) is partial:
            return partial(self.function(function.func), *function.args, **function.keywords)
        if not isinstance(function, FunctionType) or _needs_its_own_variables(function):
            return function
        if id(function) in self._copies:
            return self._copies[id(function)][1]
        around = function.__globals__
        # Only the variables that it names, or a sweep would keep all that the notebook has deleted since.
        namespace = self._namespaces.setdefault(id(around), {key: around[key] for key in around if key[:2] == "__"})
        cells = tuple(CellType() for _ in function.__closure__ or ())
        copy = FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, cells)
        copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, dict(vars(function))
        self._copies[id(function)] = function, copy

        def seen(value: Any) -> Any:
            if isinstance(value, FunctionType) and value.__globals__ is around:
                return self.function(value)
            return self._copies.get(id(value), (None, value))[1]

        namespace.update({name: seen(around[name]) for name in _names_in(function.__code__) if name in around})
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                cell.cell_contents = seen(original.cell_contents)
        return copy


def _needs_its_own_variables(function: FunctionType) -> bool:
    """One that sets them or looks them up by name does. So does a library's, which workers import for themselves."""
    code = function.__code__
    assigns = any(
        each.opname == "STORE_GLOBAL" or (each.opname == "STORE_DEREF" and each.argval in code.co_freevars)
        for each in dis.get_instructions(code)
    )
    is_importable = function.__module__ != "__main__" and "<" not in code.co_qualname
    return assigns or is_importable or not _names_in(code).isdisjoint({"globals", "eval", "exec"})


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if isinstance(each, CodeType)))
