"""Operators that draw random numbers, anew at each call."""

from collections.abc import Sequence
from typing import Any

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.graph.scan_body import refuse_inside_scan
from nbnn.layers.imported.entry import Entry
from nbnn.network.trace import current_trace


def _key(seed: float | None) -> Node:
    if seed is not None:
        raise ShapeError("has a seed, and nbnn cannot draw the numbers that a runtime would.")
    refuse_inside_scan("draw random numbers", "Draw them before the loop.")
    return current_trace().next_key()


def _uniform(
    *, shape: Sequence[int], dtype: str = "float32", low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Any:
    return (ops.random_uniform(_key(seed), shape) * (high - low) + low).astype(dtype)


def _normal(
    *, shape: Sequence[int], dtype: str = "float32", mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Any:
    return (ops.random_normal(_key(seed), shape) * scale + mean).astype(dtype)


ENTRIES = {
    "RandomNormal": Entry(_normal),
    "RandomNormalLike": Entry(lambda x, **settings: _normal(shape=x.shape, **settings)),
    "RandomUniform": Entry(_uniform),
    "RandomUniformLike": Entry(lambda x, **settings: _uniform(shape=x.shape, **settings)),
}
