"""Keras's merges, which broadcast, and of which some skip the steps that an input masks."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.graph.shapes import normalize_axis
from nbnn.layers.imported.entry import Entry
from nbnn.layers.keras.joints import apart, with_mask
from nbnn.network.masks import filled

PAIRWISE = {
    "Add": ops.add,
    "Subtract": ops.subtract,
    "Multiply": ops.multiply,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
}
NEUTRAL = {"Multiply": 1, "Maximum": -math.inf, "Minimum": math.inf}
"""For the merges that skip masked steps: what they count as."""


def _merged(kind: str, inputs: Sequence[Node]) -> Node:
    rank = max(x.ndim for x in inputs)
    parts, masks = zip(*map(apart, inputs), strict=True)
    parts = tuple(x[:, *[None] * (rank - x.ndim)] for x in parts)
    mask = None if None in masks else reduce(ops.logical_or, masks)
    if kind not in NEUTRAL:
        y = reduce(PAIRWISE.get(kind, ops.add), parts)
        return with_mask(y / len(parts) if kind == "Average" else y, mask)
    y = reduce(PAIRWISE[kind], (filled(x, own, NEUTRAL[kind]) for x, own in zip(parts, masks, strict=True)))
    if mask is not None:
        y = filled(y, mask) if kind == "Multiply" else filled(y, mask) + filled(parts[0], ~mask)
    return with_mask(y, mask)


def _concatenate(inputs: Sequence[Node], *, axis: int) -> Node:
    parts, given = zip(*map(apart, inputs), strict=True)
    masks = [ops.full(x.shape[:2], True, bool) if mask is None else mask for x, mask in zip(parts, given, strict=True)]
    y = ops.concatenate(parts, axis)
    return with_mask(
        y, ops.concatenate(masks, 1) if normalize_axis(axis, y.ndim) == 1 else reduce(ops.logical_or, masks)
    )


def _scaled_sum(inputs: Sequence[Node], *, scale: float) -> Node:
    return inputs[0] + inputs[1] * scale


_COMPUTED: dict[str, Callable[..., Node]] = {kind: partial(_merged, kind) for kind in (*PAIRWISE, "Average")}
_COMPUTED |= {"Concatenate": _concatenate, "CustomScaleLayer": _scaled_sum}
ENTRIES = {kind: Entry(compute, "merge") for kind, compute in _COMPUTED.items()}
