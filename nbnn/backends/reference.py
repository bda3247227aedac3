"""Evaluates primitives one by one with NumPy. Slow and plain: the oracle for the other back ends."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbnn.backends.device import Buffer, Commands, Device, Executable, StopFlag
from nbnn.backends.host import HostBuffer
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.dtype import FLOAT32, INT32, DType
from nbnn.graph.elementwise import Map
from nbnn.graph.indexing import Gather, ScatterAdd
from nbnn.graph.movement import Assemble, Reshape, View
from nbnn.graph.node import Array, Iota, Node, Scalar, Table, ancestry
from nbnn.graph.products import Contract
from nbnn.graph.program import Program
from nbnn.graph.reductions import Reduce
from nbnn.graph.scan import Scan
from nbnn.graph.shapes import Shape

# The scalar functions that NumPy lacks or names differently.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "erf": np.vectorize(math.erf, otypes=[float]),
    "remainder": np.fmod,
    "quotient": np.true_divide,
    "xor": np.bitwise_xor,
    "shift_right": lambda x, bits: x.astype(np.uint32) >> bits.astype(np.uint32),
    "and": np.logical_and,
    "or": np.logical_or,
}


def evaluate(outputs: Sequence[Node], variables: Mapping[Node, Array], precision: DType = FLOAT32) -> list[Array]:
    """The values of `outputs`, with floats computed in `precision`."""
    values: dict[Node, Array] = {}
    with np.errstate(all="ignore"):
        for node in ancestry(outputs, variables):
            dtype = precision if node.dtype == FLOAT32 else node.dtype
            if isinstance(node.primitive, Scan) and node not in variables:
                values[node] = _scan(node.primitive, [values[x] for x in node.inputs], precision)
                continue
            value = variables[node] if node in variables else _compute(node, [values[x] for x in node.inputs], dtype)
            values[node] = np.asarray(value).astype(dtype, copy=False)
    return [values[node] for node in outputs]


def _scan(scan: Scan, inputs: list[Array], precision: DType) -> Array:
    body, count = scan.body, len(scan.body.states)
    states, sliced, constants = inputs[:count], inputs[count:][: len(body.slices)], inputs[count + len(body.slices) :]
    turns, order = [], slice(None, None, -1 if body.reverse else 1)
    for slices in zip(*(x[order] for x in sliced), strict=True):
        sources = dict(zip(body.sources, (*states, *slices, *constants), strict=True))
        value, *states = evaluate([scan.value, *body.following], sources, precision)
        turns.append(value)
    return np.stack(turns[order])


def _compute(node: Node, inputs: list[Array], dtype: DType) -> Any:
    wide = np.float64 if node.dtype == FLOAT32 else dtype  # In float32, long sums drift.
    match node.primitive:
        case Scalar(value):
            return np.broadcast_to(np.array(value, dtype), node.shape)
        case Table(values):
            return values
        case Iota():
            return np.arange(node.size)
        case CustomGradient():
            return inputs[0]
        case Map("cast") if dtype == INT32:
            return np.clip(np.nan_to_num(inputs[0].astype(np.float64)), -(2**31), 2**31 - 1)
        case Map("cast"):
            return inputs[0]
        case Map(function):
            return (_FUNCTIONS.get(function) or getattr(np, function))(*inputs)
        case Reduce(function, axes):
            return getattr(np, function).reduce(inputs[0], axes, wide, keepdims=True)
        case Contract(left, right, result, term):
            number = sorted({*left, *right}).index
            a, b, c = ([number(label) for label in labels] for labels in (left, right, result))
            if term == "multiply":
                return np.einsum(inputs[0].astype(wide), a, inputs[1].astype(wide), b, c, optimize=True)
            x, y = (np.asarray(words[..., None] >> np.arange(32) & 1, np.float64) for words in inputs)
            bit = len({*left, *right})
            pairs: list[tuple[Any, Any]] = [(x, 1 - y), (1 - x, y)]
            return sum(np.einsum(one, [*a, bit], zero, [*b, bit], c, optimize=True) for one, zero in pairs)
        case View(starts, walks):
            corner = np.asarray(inputs[0][tuple(slice(start, None) for start in starts)])
            strides = [step and step * inputs[0].strides[axis] for axis, step in walks]
            return as_strided(corner, node.shape, strides, writeable=False)
        case Reshape():
            return inputs[0].reshape(node.shape)
        case Assemble(regions, fill):
            whole = np.full(node.shape, fill or 0, dtype)
            for part, region in zip(inputs, regions, strict=True):
                axes_of_part = zip(*region, part.shape, strict=True)
                whole[tuple(slice(start, start + step * size, step) for start, step, size in axes_of_part)] = part
            return whole
        case Gather():
            return inputs[0][inputs[1]]
        case ScatterAdd():
            table = np.zeros(node.shape, wide)
            np.add.at(table, inputs[1], inputs[0].astype(wide))
            return table
    raise KeyError(f"No value was given for {node.primitive}.")


@dataclass
class _Interpreted(Executable):
    program: Program
    arrays: dict[Node, Array]

    def run(self) -> None:
        sources = [source for assignment in self.program for source in assignment.sources]
        values = dict(zip(sources, map(np.array, evaluate(sources, self.arrays)), strict=True))
        for assignment in self.program:
            target, value = self.arrays[assignment.target], values[assignment.value]
            if assignment.row is not None:
                row = np.clip(values[assignment.row], 0, len(target) - len(value))
                target = target[row : row + len(value)]
            target[...] = value


class ReferenceDevice(Device):
    name = "reference"
    compiles = False
    description = "NumPy reference"

    def zeros(self, shape: Shape, dtype: DType) -> Buffer:
        return HostBuffer(np.zeros(shape, dtype))

    def borrow(self, values: Array) -> Buffer:
        return HostBuffer(values)

    def compile(
        self, program: Program, buffers: Mapping[Node, Buffer], constant_weights: Collection[Node] = ()
    ) -> Executable:
        return _Interpreted(program, {node: cast(HostBuffer, buffer).array for node, buffer in buffers.items()})

    def run(self, commands: Commands, stop: StopFlag | None = None) -> int:
        done = 0
        for executable, repeats in commands:
            for _ in range(repeats):
                if stop is not None and stop.is_set():
                    return done
                cast(_Interpreted, executable).run()
                done += 1
        return done
