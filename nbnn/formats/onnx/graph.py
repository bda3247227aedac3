"""The ONNX graph that is being written: its nodes, its stored arrays, and the sizes that it can read."""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

from nbnn.errors import FormatError
from nbnn.graph.branches import LOST_SIZE
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array
from nbnn.graph.shapes import is_known
from nbnn.graph.sizes import Number, bounds, is_free

_LARGEST_COMPARED = 64
_OF_SIZES = {"floordiv": "Div", "truediv": "Div", "within": "Min", "le": "LessOrEqual", "eq": "Equal"}
_CAST_TO_WHOLE = ("le", "eq", "floor", "ceil", "round")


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
        self.readable: ChainMap[int, tuple[str, int]] = ChainMap()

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
        """A scalar."""
        if is_free(value):
            return self.add("Cast", self.add("Squeeze", self._computed(value)), to=type_code(dtype))
        with np.errstate(over="ignore"):
            return self.stored(np.array(value, dtype))

    def integers(self, sizes: Sequence[int]) -> str:
        """An int64 vector, as operators take shapes, axes and bounds."""
        if all(map(is_known, sizes)):
            return self.stored(np.array(sizes, np.int64))
        parts = [self._computed(each) for each in sizes]
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=0)

    def fresh_key(self, seed: int) -> str:
        # An attribute is a float32, which holds 24 bits.
        drawn = self.add(
            "RandomUniform", shape=[1], dtype=type_code(np.float64), high=2.0**31, seed=float(seed % 2**24)
        )
        return self.add("Cast", self.add("Squeeze", drawn), to=type_code(np.int32))

    def offer(self, name: str, shape: Sequence[int]) -> None:
        """Let formulas read the sizes of a tensor."""
        for axis, size in enumerate(shape):
            if is_free(size):
                self.readable.setdefault(size, (name, axis))

    def test(self, test: Number) -> str:
        return self.add("Cast", self._computed(test), to=type_code(bool))

    def _computed(self, size: Number, as_float: bool = False) -> str:
        """A vector with one element, in int64 or in float64, which round as Python does."""
        if not is_free(size):
            return self.stored(np.array([size], np.float64 if as_float else np.int64))
        if as_float and size.is_whole:
            return self.add("Cast", self._computed(size), to=type_code(np.float64))
        if size in self.readable:
            name, axis = self.readable[size]
            return self.add("Shape", name, start=axis, end=axis + 1)
        if size not in self._made:
            self._made[size] = [self._applied(size, *size.parts)]
        return self._made[size][0]

    def _applied(self, size: Number, op: str, operands: Sequence[Number]) -> str:
        if op == "axis":
            raise FormatError(LOST_SIZE)
        if op == "where":
            choices = (self._computed(each, not size.is_whole) for each in operands[1:])
            return self.add("Where", self.test(operands[0]), *choices)
        in_floats = not size.is_whole or any(isinstance(each, float) for each in operands)
        names = [self._computed(each, in_floats) for each in operands]
        first = names[0]
        if op == "floordiv" and min(bounds(each)[0] for each in operands) < 0:
            # Div rounds towards 0, and Mod has the sign of the divisor.
            names[0] = self.add("Sub", first, self.add("Mod", *names))
        if op in ("float", "float32"):
            narrow = self.add("Cast", first, to=type_code(FLOAT32)) if op == "float32" else first
            return self.add("Cast", narrow, to=type_code(np.float64))
        result = self.add(_OF_SIZES.get(op, op.capitalize()), *names)
        return self.add("Cast", result, to=type_code(np.int64)) if op in _CAST_TO_WHOLE else result

    @contextmanager
    def inner(self) -> Iterator[list[onnx.NodeProto]]:
        """Collects the nodes of a subgraph. They may use the tensors around them, but not the other way round."""
        outer = self.nodes, self._made, self.readable
        self.nodes, self._made, self.readable = [], self._made.new_child(), self.readable.new_child()
        yield self.nodes
        self.nodes, self._made, self.readable = outer


def _inputs_of(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from _inputs_of(attribute.g.node)
