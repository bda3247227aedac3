"""The free sizes of a graph that is being imported, and how a layer finds them again among its inputs."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from nbnn.errors import ShapeError
from nbnn.formats.importing.source import SourceInput
from nbnn.graph.node import variable
from nbnn.graph.shapes import Shape, free_shape
from nbnn.graph.sizes import FUNCTIONS, Number, folded, free_axis, is_free
from nbnn.network.network import Network
from nbnn.network.tensor import Tensor

_NEAREST_TENSORS = 64


def input_shapes(inputs: Sequence[SourceInput]) -> list[Shape]:
    """An `Input` shares each free axis with all others. Sizes are folded by these shapes, which share only names."""
    named: dict[object, int] = {}
    shapes = []
    for place, x in enumerate(inputs):
        shape = list(free_shape(tuple(n if isinstance(n, int) else None for n in x.shape), x.channels_first))
        for axis, given in enumerate(x.shape):
            if isinstance(given, int):
                continue
            if axis and shape[axis] in named.values():
                shape[axis] = free_axis(f"input {place}, axis {axis}", str(shape[axis]))
            usual = named.setdefault(given or (place, axis), shape[axis])
            shape[axis] = usual if axis else shape[axis]
        shapes.append(tuple(shape))
    return shapes


def unsettle(outputs: Sequence[Tensor]) -> None:
    """A tensor takes `x[:, :10]` to have 10 steps. A size that is folded must hold for shorter inputs too."""
    call = outputs[0].call
    if outputs[0].has_shape and min(map(_free_count, outputs)) < max(map(_free_count, call.inputs), default=0):
        for y, (node, _) in zip(outputs, call.layer.infer(call), strict=True):
            y.node = variable(node.shape, node.dtype)


def share_axes(network: Network) -> None:
    """Once it is wired, give its tensors the free sizes that they would have after plain `Input`s."""
    usual: dict[Number, Number] = {}
    for x in network.inputs:
        plain = free_shape(x.shape, x.layer.data_format == "channels_first")
        usual = dict(zip(x.node.shape, plain, strict=True)) | usual
    rewritten = cache(lambda size: folded(size, lambda axis: usual.get(axis, axis), FUNCTIONS))
    for x in (*network.inputs, *(y for call in network.wiring.calls for y in call.outputs)):
        with suppress(ShapeError):  # The difference of two sizes is now 0.
            if x.has_shape and _free_count(x):
                x.become(variable(list(map(rewritten, x.node.shape)), x.node.dtype), x.layout)


def _free_count(x: Tensor) -> int:
    return sum(map(is_free, x.node.shape))


class Formulas:
    """Writes sizes as `TableOperator` reads them. A tensor whose shape they need is added to `inputs`."""

    def __init__(self, inputs: list[Tensor], model_inputs: Sequence[Tensor]) -> None:
        self._inputs, self._model_inputs = inputs, model_inputs

    def of(self, size: Number) -> Any:
        if not is_free(size):
            return size
        for place, x in enumerate(self._inputs):
            if size in x.node.shape:
                return "axis", place, x.node.shape.index(size)
        op, operands = size.parts
        if op != "axis":
            return op, *map(self.of, operands)
        # A near one keeps the picture tidy, and lets the model be cut in more places.
        for x in (*islice(self._ancestors(), _NEAREST_TENSORS), *self._model_inputs):
            if size in x.node.shape:
                self._inputs.append(x)
                return self.of(size)
        raise ShapeError(f"needs the size {size}, which no input has.")

    def _ancestors(self) -> Iterator[Tensor]:
        waiting, seen = deque(self._inputs), set(self._inputs)
        while waiting:
            yield (x := waiting.popleft())
            waiting += [each for each in x.call.inputs if each not in seen]
            seen.update(x.call.inputs)
