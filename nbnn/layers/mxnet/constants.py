"""Operators whose values depend on shapes at most."""

import math
from typing import Any

from nbnn.graph.composed import manipulation
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.movement import reshape
from nbnn.graph.node import Node, arange, full
from nbnn.graph.shapes import ceil_div, normalize_axis
from nbnn.layers.mxnet.attributes import Count, DataType, Widths
from nbnn.layers.mxnet.elementwise import as_type
from nbnn.layers.mxnet.entry import Entry

BATCH_ROLE = "batch_like"


def _filled(default: float | None) -> Entry:
    """MXNet infers sizes of 0. Here they are those of an operand that the importer adds, the first on `batch_axis`."""

    def compute(
        batch_like: Node | None = None,
        *,
        shape: Widths,
        value: float | None = default,
        dtype: DataType = "float32",
        ctx: str = "",
        batch_axis: int = 0,
    ) -> Node:
        if batch_like is not None:
            sizes = batch_like.shape[normalize_axis(batch_axis, batch_like.ndim) :] + (0,) * len(shape)
            shape = tuple(size or sizes[axis - shape.index(0)] for axis, size in enumerate(shape))
        return as_type(full(shape, value or 0), dtype=dtype)

    def problem(a: Any) -> str | None:
        return 'needs the attribute "value"' if a.value is None else None

    return Entry(compute, operands=lambda a: [BATCH_ROLE] * (0 in a.shape), problem=problem)


def _counting(count: int, start: float, step: float, repeat: int) -> Node:
    return manipulation.repeat(arange(count).astype(FLOAT32) * step + start, repeat, 0)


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


ENTRIES = {
    "_zeros": _filled(0.0),
    "_ones": _filled(1.0),
    "_full": _filled(None),
    "_arange": Entry(_arange, problem=_arange_problem),
    "_contrib_arange_like": Entry(_arange_like),
}
