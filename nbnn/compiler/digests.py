"""Names for programs and kernels that follow from their content alone, and so are the same in every process."""

import hashlib
import os
from collections.abc import Collection, Iterable
from dataclasses import fields, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

import numpy as np

from nbnn import version
from nbnn.compiler.kernel import Kernel
from nbnn.graph.autodiff import Checked, CustomGradient
from nbnn.graph.node import Array, Node, Table, Variable, topological
from nbnn.graph.program import Program
from nbnn.graph.scan import Body

_PLAIN = (int, float, str, type(None), np.generic)
# They serve gradients, which a program has behind it.
_UNUSED_FIELDS = {(CustomGradient, "rules"), (Checked, "rules"), (Body, "known_gradients")}

_name_of = cache(str)


def digest(*parts: object) -> str:
    """Of values whose `repr` tells all about them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def table_digest(values: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data).hexdigest()[:32]


def kernel_digest(kernel: Kernel) -> str:
    """Of its loops and its body, and of the form of its storages."""
    numbers: dict[object, int] = {storage: number for number, storage in enumerate(kernel.storages)}
    storages = [(each.size, _name_of(each.dtype), bool(each.pattern)) for each in kernel.storages]
    body = [
        (op, _name_of(dtype), args, access and (numbers.get(access.storage), *access[1:]), *rest)
        for op, dtype, args, access, *rest in kernel.body
    ]
    return digest(replace(kernel, body=(), origins=()), storages, body)


@cache
def _sources_digest(packages: tuple[str, ...]) -> str:
    """Files that are missing, or newer than the import, do not say what code is running. Then nothing will match."""
    try:
        folders = [Path(folder) for package in packages for folder in import_module(package).__path__]
        paths = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
        texts = b"".join(path.read_bytes() for path in paths)
        if paths and all(path.stat().st_ctime < version.IMPORTED_AT for path in paths):
            return hashlib.sha256(texts).hexdigest()
    except OSError:
        pass
    return os.urandom(16).hex()


@cache
def _thresholds(packages: tuple[str, ...]) -> list[tuple[dict[str, Any], str]]:
    """The numbers that steer the passes, each as its module's namespace and its name there."""
    found = (each for package in packages for each in iter_modules(import_module(package).__path__, f"{package}."))
    modules = [vars(import_module(each.name)) for each in found]
    return [(each, name) for each in modules for name, value in each.items() if isinstance(value, int | float)]


def compiler_digest(back_end: str) -> str:
    """Of the code that compiles, with the thresholds as they now stand: tests and tuning assign to them."""
    thresholds = [namespace[name] for namespace, name in _thresholds(("nbnn.compiler", back_end))]
    return digest(_sources_digest(("nbnn.graph", "nbnn.compiler", back_end)), np.__version__, thresholds)


class ProgramContent:
    """All that compiling can see of a program. Two with one digest differ only in which variables they use."""

    def __init__(self, program: Program, marked: Collection[Node] = ()) -> None:
        """It matters which variables are `marked`."""
        self.variables: list[Node] = []
        """In an order that follows from the content."""
        self.tables: dict[str, Array] = {}
        self._numbers: dict[Any, int] = {}
        self._lines: list[object] = []
        self._walk(node for each in program for node in (each.target, *each.sources))
        marks = [node in marked for node in self.variables]
        self.digest = digest([self._spelled(each) for each in program], self._lines, marks, bool(marked))

    def _walk(self, roots: Iterable[Node]) -> None:
        numbers = self._numbers
        for node in topological(roots, lambda each: () if each in numbers else each.inputs):
            if node in numbers:
                continue
            primitive = node.primitive
            if isinstance(primitive, Variable):
                self.variables.append(node)
            content = None
            if isinstance(primitive, Table):
                values = primitive.values.astype(node.dtype, copy=False)
                self.tables[content := table_digest(values)] = values
            inputs = [numbers[each] for each in node.inputs]
            self._number(node, (self._spelled(primitive), content, inputs, node.shape, _name_of(node.dtype)))

    def _number(self, value: object, line: object) -> None:
        self._numbers[value] = len(self._lines)
        self._lines.append(line)

    def _spelled(self, value: Any) -> object:
        """Nodes, primitives and bodies become the numbers of their lines, so that it shows which of them are equal."""
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, tuple):
            return tuple([each if type(each) is int else self._spelled(each) for each in value])
        if isinstance(value, np.dtype):
            return _name_of(value)
        if (number := self._numbers.get(value)) is not None:
            return [number]
        if isinstance(value, Node):
            self._walk([value])
        else:
            kind: type = type(value)
            self._number(value, (kind.__name__, [self._spelled(getattr(value, name)) for name in _fields_of(kind)]))
        return [self._numbers[value]]


@cache
def _fields_of(kind: Any) -> list[str]:
    return [] if kind is Table else [each.name for each in fields(kind) if (kind, each.name) not in _UNUSED_FIELDS]
