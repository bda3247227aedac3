"""Operators whose values depend on shapes at most."""

import math
from typing import Annotated, Any

import numpy as np

from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import clip as clipped
from nbnn.graph.movement import broadcast_to, concatenate, reshape
from nbnn.graph.node import Node, arange, full
from nbnn.graph.shapes import ceil_div, normalize_axis
from nbnn.layers.mxnet.attributes import Count, DataType, Widths, Within
from nbnn.layers.mxnet.elementwise import as_type
from nbnn.layers.mxnet.entry import Entry
from nbnn.layers.mxnet.reshaping import map_sizes, repeat_each

Positives = Annotated[tuple[float, ...], Within(1e-30)]
BATCH_ROLE = "batch_like"


def _filled(default: float | None) -> Entry:
    """A size of 0 is the batch, which MXNet infers. Here it is `batch_axis` of an operand that the importer adds."""

    def compute(
        batch_like: Node | None = None,
        *,
        shape: Widths,
        value: float | None = default,
        dtype: DataType = "float32",
        ctx: str = "",
        batch_axis: int = 0,
    ) -> Node:
        rows = 0 if batch_like is None else batch_like.shape[normalize_axis(batch_axis, batch_like.ndim)]
        return as_type(full([size or rows for size in shape], value or 0), dtype=dtype)

    def problem(a: Any) -> str | None:
        if a.shape.count(0) > 1:
            return f"cannot infer more than one size of shape={a.shape}"
        return 'needs the attribute "value"' if a.value is None else None

    return Entry(compute, operands=lambda a: [BATCH_ROLE] * (0 in a.shape), problem=problem)


def _counting(count: int, start: float, step: float, repeat: int) -> Node:
    return repeat_each(arange(count).astype(FLOAT32) * step + start, 0, repeat)


def _range_length(start: float, stop: float | None, step: float) -> int:
    span = (start if stop is None else stop - start) / (step or math.nan)
    return math.ceil(span) if math.isfinite(span) else 0


def _arange(
    *,
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: Count = 1,
    infer_range: bool = False,
    dtype: DataType = "float32",
    ctx: str = "",
) -> Node:
    return as_type(_counting(_range_length(start, stop, step), 0 if stop is None else start, step, repeat), dtype=dtype)


def _arange_problem(a: Any) -> str | None:
    if a.infer_range and a.stop is None:
        return "cannot use infer_range=True without stop"
    return None if _range_length(a.start, a.stop, a.step) > 0 else "needs a start, stop and step that give a number"


def _arange_like(
    data: Node, *, start: float = 0.0, step: float = 1.0, repeat: Count = 1, axis: int | None = None, ctx: str = ""
) -> Node:
    shape = data.shape if axis is None else (data.shape[normalize_axis(axis, data.ndim)],)
    size = math.prod(shape)
    return reshape(_counting(ceil_div(size, repeat), start, step, repeat)[:size], shape)


def _anchor_boxes(
    data: Node,
    *,
    sizes: Positives = (1.0,),
    ratios: Positives = (1.0,),
    clip: bool = False,
    steps: tuple[float, ...] = (-1.0, -1.0),
    offsets: tuple[float, ...] = (0.5, 0.5),
) -> Node:
    """(1, boxes, 4): left, top, right and bottom of the boxes around each place of a map, as shares of its size."""
    _, _, height, width = map_sizes(data)
    y, x = (
        (arange(length) + offset) * (step if min(steps) > 0 else 1 / length)
        for length, offset, step in zip((height, width), offsets, steps, strict=True)
    )
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    halves = np.array([[size * ratio**0.5 * (height / width) / 2, size / ratio**0.5 / 2] for size, ratio in kinds])
    grid = [broadcast_to(each, (height, width, 1, 1)) for each in (x[:, None, None], y[:, None, None, None])]
    boxes = reshape(concatenate(grid * 2, 3) + np.hstack([-halves, halves]).astype(FLOAT32), (1, -1, 4))
    return clipped(boxes, 0, 1) if clip else boxes


def _anchors_problem(a: Any) -> str | None:
    if not (a.sizes and a.ratios):
        return "needs sizes and ratios"
    return None if len(a.steps) == len(a.offsets) == 2 else "needs two entries in steps and in offsets"


ENTRIES = {
    "_zeros": _filled(0.0),
    "_ones": _filled(1.0),
    "_full": _filled(None),
    "_arange": Entry(_arange, problem=_arange_problem),
    "_contrib_arange_like": Entry(_arange_like),
    "_contrib_MultiBoxPrior": Entry(_anchor_boxes, problem=_anchors_problem),
}
