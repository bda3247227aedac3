"""Predictions for sequences of many lengths, from one program for each capacity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nbnn.compiler.length_padding import with_padding
from nbnn.graph.checks import checks_in
from nbnn.graph.dtype import FLOAT32, INT32, DType
from nbnn.graph.lengths import Lengths, PaddedShapes, capacity_for, padded_array
from nbnn.graph.node import Array, Node, ancestry, variable
from nbnn.graph.shapes import Shape, is_known
from nbnn.runtime.calls import CompiledCall, Function, trace_inference
from nbnn.runtime.store import DeviceParameters

# More steps in a batch take so long that their padding soon costs more than compiling.
_MOST_STEPS = 4096
_LEAST_STEP, _LEAST_STEP_OF_ONE_ROW = 4, 16


@dataclass(frozen=True)
class AnyLength:
    """A function for which near lengths share a program. The network's inputs come first among its arrays."""

    function: Function

    def __call__(self, inputs: Sequence[Node]) -> Sequence[Node]:
        return self.function(inputs)


def padding_for(declared: Sequence[Node], arrays: Sequence[Array]) -> tuple[PaddedShapes, list[int]] | None:
    """The shapes and the lengths, if the arrays are sequences that are better padded. Shapes alone decide that."""
    free = [[axis for axis in range(1, x.ndim) if not is_known(x.shape[axis])] for x in declared]
    if any(axes[1:] or x.ndim != array.ndim for axes, x, array in zip(free, declared, arrays, strict=False)):
        return None
    # Targets and weights of each step. An axis that is as long by chance makes the padded program refuse the length.
    given = {array.shape[axis] for axes, array in zip(free, arrays, strict=False) for axis in axes}
    free += [[axis for axis in range(1, array.ndim) if array.shape[axis] in given] for array in arrays[len(free) :]]
    shapes, rows = [array.shape for array in arrays], len(arrays[0]) if arrays[0].ndim else 1
    least_step = _LEAST_STEP if rows > 1 else _LEAST_STEP_OF_ONE_ROW
    padded, lengths = PaddedShapes.of(shapes, free, least_step)
    is_short = any(length < capacity_for(length, least_step) for length in lengths)
    return (padded, lengths) if is_short and rows * max(lengths) <= _MOST_STEPS else None


class PaddedProgram(NamedTuple):
    call: CompiledCall
    lengths: Lengths
    shapes: list[Shape]
    """Of the outputs, with free sizes."""


def padded_program(
    store: DeviceParameters, function: Function, padded: PaddedShapes, dtypes: Sequence[DType], precision: str
) -> PaddedProgram | None:
    lengths, key = Lengths(padded.capacities), variable((), INT32, "key")
    try:
        with lengths.tracing():
            inputs = list(map(variable, lengths.free_shapes(padded), dtypes))
            outputs = trace_inference(function, inputs, key)
            checks = checks_in(outputs)
            counts = [each.is_wrong.astype(FLOAT32).sum() for each in checks]
        variables = {x: variable(lengths.padded_shape(x.shape), x.dtype) for x in inputs}
        results = with_padding([*outputs, *counts], lengths, variables)
    except Exception:  # A layer may refuse a free size in any way. The exact length then gets its own program.
        return None
    checks = [each._replace(is_wrong=count) for each, count in zip(checks, results[len(outputs) :], strict=True)]
    taken = [*lengths.variables, *variables.values(), *[key] * (key in set(ancestry(results)))]
    call = CompiledCall(store, taken, results[: len(outputs)], precision=precision, checks=checks)
    return PaddedProgram(call, lengths, [y.shape for y in outputs])


class PaddedCall:
    """Stands for a `CompiledCall` of one length."""

    def __init__(self, call: CompiledCall, values: Sequence[Array], shapes: Sequence[Shape]) -> None:
        """`values` tell the program its lengths, and `shapes` are those of the outputs without padding."""
        self._call, self._values, self.inputs = call, values, call.inputs[len(values) :]
        self._real = [tuple(map(slice, shape)) for shape in shapes]

    def forward(self, arrays: Sequence[Array]) -> None:
        self._call.forward([*self._values, *map(padded_array, arrays, (x.shape for x in self.inputs))])

    def outputs(self, *, on_gpu: bool) -> list[Any]:
        return [y[(*real, ...)].copy() for y, real in zip(self._call.outputs(on_gpu=on_gpu), self._real, strict=True)]

    def on_host(self, array: Array) -> list[Array]:
        self.forward([array])
        outputs = self.outputs(on_gpu=False)
        return [y[: len(array)] for y in outputs] if len(array) < self.inputs[0].shape[0] else outputs
