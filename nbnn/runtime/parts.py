"""Computes on data that comes in parts: from a source of batches, or from a large file."""

from collections.abc import Iterable, Sequence

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph.node import Array
from nbnn.runtime.calls import Function
from nbnn.runtime.inference import Inference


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
