"""Computes on data that comes in parts: from a source of batches, or from a large file."""

from collections.abc import Iterable, Sequence

import numpy as np

from nbnn.data.arrays import batch_variables
from nbnn.errors import ShapeError
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array, Node, ancestry, variable
from nbnn.runtime.calls import Function, trace_inference
from nbnn.runtime.inference import Inference

_NOISY_BATCH = 256


class PartByPart:
    """Runs a function on one part after another. If it draws noise, each part gets noise of its own."""

    def __init__(self, inference: Inference, function: Function, batch_size: int | None) -> None:
        self._inference, self._function, self._batch_size = inference, function, batch_size
        self._rows = 0
        self._draws: bool | None = None

    def __call__(self, arrays: list[Array]) -> list[Array]:
        before, self._rows = self._rows, self._rows + len(arrays[0])
        if before and self._draws is None:
            key = variable((), INT32)
            self._draws = key in set(ancestry(self._numbered([*batch_variables(arrays, 2), key])))
        if not self._draws:
            return self._inference.run(self._function, arrays, self._batch_size)
        size, results = self._batch_size or _NOISY_BATCH, []
        for start in range(0, len(arrays[0]), size):
            batch = [array[start : start + size] for array in arrays]
            results.append(self._inference.call(self._numbered, [*batch, np.array(before + start, INT32)]))
        return joined(results)

    def _numbered(self, batch: Sequence[Node]) -> Sequence[Node]:
        return trace_inference(self._function, batch[:-1], batch[-1])


def predicted(
    inference: Inference, function: Function, parts: Iterable[list[Array]], batch_size: int | None
) -> list[Array]:
    keys = iter(inference.new_draws())
    return joined(inference.run(function, arrays, batch_size, keys) for arrays in parts)


def joined(parts: Iterable[list[Array]]) -> list[Array]:
    return list(map(_joined, zip(*parts, strict=True)))


def _joined(parts: Sequence[Array]) -> Array:
    if len(shapes := {each.shape[1:] for each in parts}) > 1:
        raise ShapeError(
            f"The rows of an output have several shapes, such as {shapes.pop()} and {shapes.pop()}, so no one array "
            "can hold them.\nCall predict for each batch."
        )
    return np.concatenate(parts) if parts[1:] else parts[0]
