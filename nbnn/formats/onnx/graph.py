"""The ONNX graph that is being written: its nodes, its stored arrays, and the sizes that it can read."""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

from nbnn.formats.onnx.sizes import Applied, AsFloat, Formula, Listed, Size, integer_formula
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array

_LARGEST_COMPARED = 64


def type_code(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """Tensors are known by their names. Asking twice for the same thing gives the same one."""

    def __init__(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._inputs = inputs
        self.nodes: list[onnx.NodeProto] = []
        self.arrays: dict[str, Array] = {}
        self.prefix = ""
        """The layer at hand, which new nodes are named after."""
        self._taken = dict.fromkeys([*inputs, *outputs], 0)
        self._stored: dict[Hashable, str] = {}
        self._made: ChainMap[Hashable, list[str]] = ChainMap()
        self._readable: ChainMap[Size, tuple[str, int]] = ChainMap()

    def new_name(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._taken[stem] += 1
            name = f"{stem}_{self._taken[stem]}"
        self._taken[name] = 0
        return name

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.add_several(op, inputs, 1, **attributes)[0]

    def add_several(self, op: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        key = (op, *inputs, repr(attributes))
        if key not in self._made:
            outputs = self._made[key] = [self.new_name(f"{self.prefix}/{op}") for _ in range(count)]
            self.nodes.append(helper.make_node(op, inputs, outputs, outputs[0], **attributes))
        return self._made[key]

    def copy(self, source: str, name: str = "") -> str:
        name = name or self.new_name(f"{self.prefix}/Identity")
        self.nodes.append(helper.make_node("Identity", [source], [name], name))
        return name

    def name_outputs(self, results: Sequence[str], wanted: Sequence[str]) -> list[str]:
        """Last of all. An input that is an output too has its name already, unless it was cast."""
        pairs = zip(results, wanted, strict=True)
        names = [self.new_name(name) if name != result and name in self._inputs else name for result, name in pairs]
        makers = {node.output[0]: node for node in self.nodes}
        used = set(_inputs_of(self.nodes))
        for result, name in zip(results, names, strict=True):
            if result in makers and result not in used and results.count(result) == 1:
                makers[result].output[0] = name
            elif result != name:
                self.copy(result, name)
        return names

    def stored(self, array: Array, name: str = "") -> str:
        """An initializer. A large array is told from others by its place in memory."""
        contents = array.tobytes() if array.size <= _LARGEST_COMPARED else (array.ctypes.data, array.strides)
        key = (name, array.shape, array.dtype, contents)
        if key not in self._stored:
            self._stored[key] = self.new_name(name or f"{self.prefix}/constant")
            self.arrays[self._stored[key]] = array
        return self._stored[key]

    def number(self, value: float, dtype: DTypeLike = FLOAT32) -> str:
        return self.stored(np.array(value, dtype))

    def integers(self, sizes: Sequence[Size | int]) -> str:
        """An int64 vector, as operators take shapes, axes and bounds."""
        formulas = [size if isinstance(size, int) else self.formula_for(size) for size in sizes]
        if all(isinstance(each, int) for each in formulas):
            return self.stored(np.array(formulas, np.int64))
        parts = [self.computed(each) for each in formulas]
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=0)

    def integer(self, size: Size, dtype: DTypeLike) -> str:
        """A scalar."""
        if size.fixed is not None:
            return self.number(size.fixed, dtype)
        return self.add("Cast", self.add("Squeeze", self.integers([size])), to=type_code(dtype))

    def offer(self, name: str, shape: Sequence[Size]) -> None:
        """Let formulas read the sizes of a tensor."""
        for axis, size in enumerate(shape):
            if size.fixed is None:
                self._readable.setdefault(size, (name, axis))

    @property
    def readable(self) -> list[Size]:
        return list(self._readable)

    def formula_for(self, size: Size) -> Formula:
        return integer_formula(size, self.readable)

    def computed(self, formula: Formula) -> str:
        """A vector with one element."""
        match formula:
            case Size():
                name, axis = self._readable[formula]
                return self.add("Shape", name, start=axis, end=axis + 1)
            case AsFloat(integer):
                return self.add("Cast", self.computed(integer), to=type_code(FLOAT32))
            case Listed(values, place):
                return self.add("Gather", self.integers(values), self.computed(place))
            case Applied(op, left, right):
                return self.add(op, self.computed(left), self.computed(right))
        return self.stored(np.array([formula], np.int64 if isinstance(formula, int) else FLOAT32))

    @contextmanager
    def inner(self) -> Iterator[list[onnx.NodeProto]]:
        """Collects the nodes of a subgraph. They may use the tensors around them, but not the other way round."""
        outer = self.nodes, self._made, self._readable
        self.nodes, self._made, self._readable = [], self._made.new_child(), self._readable.new_child()
        yield self.nodes
        self.nodes, self._made, self._readable = outer


def _inputs_of(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from _inputs_of(attribute.g.node)
