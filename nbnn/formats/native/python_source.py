"""Writes values, names and layers as Python. Text from users and files only ever becomes a string literal."""

import builtins
import keyword
import math
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from typing import Any

import numpy as np

from nbnn import layers
from nbnn.capture import original_of
from nbnn.graph import ops
from nbnn.network import initializers, regularizers
from nbnn.network.layer import Layer

_RESERVED = {"nbnn", "L", "ops", "np", *keyword.kwlist, *dir(builtins)} - {"input"}


class Unspellable(Exception):
    """No Python expression gives this value, as with a lambda."""


def quoted(text: str) -> str:
    spelt = repr(str(text))
    return spelt if '"' in text or "'" in text else f'"{spelt[1:-1]}"'


class Speller:
    """`other` is asked first about each value, and gives its expression or None."""

    def __init__(self, other: Callable[[Any], str | None] = lambda _: None) -> None:
        self._other, self._taken = other, set(_RESERVED)
        self._counts: dict[str, int] = {}
        self.modules: set[str] = set()
        """Which of "L", "ops" and "np" it has used."""
        self.borrowed: dict[Any, str] = {}
        """The user's classes and functions that it has named."""

    def variable(self, name: str) -> str:
        """A new, safe name that resembles `name`."""
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")[:40]
        stem = unique = stem if stem[:1].isalpha() else f"x{stem}"
        while unique in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            unique = f"{stem}_{self._counts[stem]}"
        self._taken.add(unique)
        return unique

    def value(self, value: Any) -> str:
        if (spelt := self._other(value)) is not None:
            return spelt
        match value:
            case np.generic():
                return self.value(value.item())
            case str():
                return quoted(value)
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case None | bool() | int() | float() | range():
                return repr(value)
            case list():
                return f"[{self.arguments(*value)}]"
            case tuple():
                return f"({self.arguments(*value)}{',' * (len(value) == 1)})"
            case Mapping():
                return "{" + ", ".join(f"{self.value(key)}: {self.value(each)}" for key, each in value.items()) + "}"
            case slice():
                return f"slice({self.arguments(value.start, value.stop, value.step)})"
            case np.ndarray() if value.dtype.kind in "fiub":
                return f"{self._in('np', 'array')}({self.arguments(value.tolist(), value.dtype.name)})"
            case np.dtype() | type() if np.dtype(value).kind in "fiub":
                return quoted(np.dtype(value).name)
            case Layer():
                return self.layer(value)
        if described := initializers.describe(value):
            return f"nbnn.initializers.{described.pop('initializer')}({self.arguments(**described)})"
        if described := regularizers.describe(value):
            return f"nbnn.regularizers.{described.pop('regularizer')}({self.arguments(**described)})"
        return "..." if value is ... else self.reference(value)

    def arguments(self, /, *values: Any, **named: Any) -> str:
        if not all(name.isidentifier() and not keyword.iskeyword(name) for name in named):
            raise Unspellable
        return ", ".join([*map(self.value, values), *(f"{name}={self.value(each)}" for name, each in named.items())])

    def index(self, key: Any) -> str:
        """What goes between square brackets."""
        if isinstance(key, tuple) and key:
            return ", ".join(
                self.value(each) if isinstance(each, tuple) else self.index(each) for each in key
            ) + "," * (len(key) == 1)
        if isinstance(key, slice):
            bounds = (key.start, key.stop) if key.step is None else (key.start, key.stop, key.step)
            return ":".join("" if each is None else self.value(each) for each in bounds)
        return self.value(key)

    def reference(self, target: Any) -> str:
        """The name of a class or a function."""
        name = getattr(target := original_of(target), "__name__", "")
        if getattr(layers, name, None) is target:
            return self._in("L", name)
        if op := next((each for each in (name, *ops.BY_NAME) if getattr(ops, each, None) is target), None):
            return self._in("ops", op)
        # Only what its module can be asked for: that leaves out lambdas, and layers that were loaded as traces.
        if getattr(sys.modules.get(getattr(target, "__module__", "")), name, None) is not target:
            raise Unspellable
        if target not in self.borrowed:
            self.borrowed[target] = self.variable(name)
        return self.borrowed[target]

    def _in(self, module: str, name: str) -> str:
        self.modules.add(module)
        return f"{module}.{name}"

    def layer(self, layer: Layer) -> str:
        """The call of its constructor, with the settings that differ from their defaults."""
        declared = [each for each in fields(layer) if each.init]
        maker = self.reference(type(layer))
        if not maker.startswith("L.") and type(layer)._init_is_written:
            raise Unspellable  # Nothing tells what its own constructor was given.
        required, named, settings = [], {}, layer.settings
        for each in declared:
            value = settings.get(each.name, getattr(layer, each.name))
            default = each.default if each.default_factory is MISSING else each.default_factory()
            if default is MISSING and not each.kw_only:
                required.append(value)
            elif default is MISSING or repr(value) != repr(default):
                named[each.name] = value
        common = {"input_shape": layer.input_shape, "name": layer.given_name}
        named |= {name: value for name, value in common.items() if value is not None}
        return f"{maker}({self.arguments(*required, **named)})"
