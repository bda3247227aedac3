"""Operators that sum or otherwise fold axes: reductions and products."""

from collections.abc import Callable, Sequence
from typing import Literal

from nbnn.errors import ShapeError
from nbnn.graph.autodiff import custom_gradient
from nbnn.graph.elementwise import equal, sqrt, square, where
from nbnn.graph.movement import reshape, squeeze
from nbnn.graph.node import Node
from nbnn.graph.products import contract, labels
from nbnn.graph.reductions import argmax, mean, reduce_max, reduce_min, reduce_prod, reduce_sum
from nbnn.graph.shapes import normalize_axes
from nbnn.layers.mxnet.attributes import Axes, Count, FloatType
from nbnn.layers.mxnet.entry import Entry, Slot, with_bias
from nbnn.layers.mxnet.reshaping import as_rows

Fold = Callable[[Node, Sequence[int], bool], Node]
Storage = Literal["default", "csr", "row_sparse"]


def _reduction(fold: Fold) -> Entry:
    def compute(data: Node, *, axis: Axes | None = None, keepdims: bool = False, exclude: bool = False) -> Node:
        axes = normalize_axes(axis or None, data.ndim)
        return fold(
            data, [each for each in range(data.ndim) if each not in axes] if exclude and axis else axes, keepdims
        )

    return Entry(compute)


def _extreme(fold: Fold) -> Fold:
    """Each of several tied elements gets the whole gradient."""

    def folded(x: Node, axes: Sequence[int], keepdims: bool) -> Node:
        extreme = fold(x, axes, True)
        y = custom_gradient(extreme, {x: lambda dy: where(equal(x, extreme), dy, 0)})
        return y if keepdims else squeeze(y, axes)

    return folded


def _norm(
    data: Node,
    *,
    ord: Literal[1, 2] = 2,
    axis: Axes | None = None,
    out_dtype: FloatType | None = None,
    keepdims: bool = False,
) -> Node:
    return abs(data).sum(axis or None, keepdims) if ord == 1 else sqrt(square(data).sum(axis or None, keepdims))


def _argmax(data: Node, *, axis: int | None = None, keepdims: bool = False) -> Node:
    if axis is None:
        return reshape(argmax(reshape(data, (-1,))), (1,) * (data.ndim if keepdims else 1))
    return argmax(data, axis, keepdims)


def _argmin(data: Node, *, axis: int | None = None, keepdims: bool = False) -> Node:
    return _argmax(-data, axis=axis, keepdims=keepdims)


def _dot(
    lhs: Node, rhs: Node, *, transpose_a: bool = False, transpose_b: bool = False, forward_stype: Storage | None = None
) -> Node:
    rows, columns = labels("row", lhs.ndim - 1), labels("column", rhs.ndim - 1)
    left = ["k", *rows] if transpose_a else [*rows, "k"]
    return contract(lhs, left, rhs, [*columns, "k"] if transpose_b else ["k", *columns], rows + columns)


def _batch_dot(
    lhs: Node, rhs: Node, *, transpose_a: bool = False, transpose_b: bool = False, forward_stype: Storage | None = None
) -> Node:
    if not lhs.ndim == rhs.ndim > 2:
        raise ShapeError("needs two stacks of matrices, with the same number of axes.")
    stack = labels("stack", lhs.ndim - 2)
    left, right = "km" if transpose_a else "mk", "nk" if transpose_b else "kn"
    return contract(lhs, [*stack, *left], rhs, [*stack, *right], [*stack, *"mn"])


def _fully_connected(
    data: Node,
    weight: Slot,
    bias: Slot | None = None,
    *,
    num_hidden: Count,
    no_bias: bool = False,
    flatten: bool = True,
) -> Node:
    x = as_rows(data) if flatten else data
    y = x @ weight((num_hidden, x.shape[-1]), order=(1, 0))
    return y if bias is None else y + bias((num_hidden,))


ENTRIES = {
    "sum": _reduction(reduce_sum),
    "mean": _reduction(mean),
    "prod": _reduction(reduce_prod),
    "max": _reduction(_extreme(reduce_max)),
    "min": _reduction(_extreme(reduce_min)),
    "norm": Entry(_norm),
    "argmax": Entry(_argmax),
    "argmin": Entry(_argmin),
    "dot": Entry(_dot, "merge"),
    "batch_dot": Entry(_batch_dot, "merge"),
    "FullyConnected": Entry(_fully_connected, "dense", with_bias),
}
