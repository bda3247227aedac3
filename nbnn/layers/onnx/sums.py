"""Operators that fold axes, run along one, or multiply matrices."""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

from nbnn.graph import ops
from nbnn.graph.dtype import BOOL, is_float, nearest
from nbnn.graph.elementwise import equal, log, where
from nbnn.graph.movement import flip, moveaxis, pad, reshape
from nbnn.graph.node import Node, full
from nbnn.graph.reductions import positions, reduce_prod
from nbnn.graph.shapes import normalize_axes, normalize_axis
from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.functions import truncated_divide
from nbnn.layers.imported.known import as_node
from nbnn.layers.onnx.elementwise import like
from nbnn.layers.onnx.movement import one_number

Fold = Callable[[Node, Any, bool], Node]


def _reduction(fold: Fold, neutral: float = 0) -> Entry:
    def compute(x: Any, axes: Sequence[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Node:
        chosen = axes if axes not in (None, ()) else () if noop_with_empty_axes else None
        if x.size == 0:
            folded = normalize_axes(chosen, x.ndim)
            shape = [1 if axis in folded else size for axis, size in enumerate(x.shape)]
            x = full(shape, neutral if x.dtype != BOOL else neutral > 0).astype(nearest(x.dtype))
        return like(fold(x := as_node(x), chosen, bool(keepdims)), x)

    return Entry(compute)


def _mean(x: Node, axes: Any, keepdims: bool) -> Node:
    total = x.sum(axes, keepdims)
    return x.mean(axes, keepdims) if is_float(x.dtype) else truncated_divide(total, ops.constant(x.size // total.size))


def _position(find: Callable[..., Node]) -> Entry:
    def compute(x: Node, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Node:
        if select_last_index:
            return x.shape[axis] - 1 - find(flip(x, axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))

    return Entry(compute)


def _top_k(x: Node, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Node]:
    lines = moveaxis(x, axis, -1)
    _, places = ops.top_k(lines if largest else -lines if is_float(x.dtype) else -1 - lines, one_number(k))
    return [moveaxis(each, -1, axis) for each in (ops.take_along_axis(lines, places, -1), places)]


def _running(along_first: Callable[[Node], Node], start: int) -> Entry:
    def compute(x: Node, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Node:
        order, axis = slice(None, None, -1 if reverse else 1), one_number(axis)
        lines = moveaxis(x, axis, 0)[order]
        if exclusive:
            lines = pad(lines, [(1, 0)] + [(0, 0)] * (x.ndim - 1), start)[:-1]
        return moveaxis(along_first(lines)[order], 0, axis)

    return Entry(compute)


def _running_product(x: Node) -> Any:
    return ops.scan(lambda total, each: total * each, [full(x.shape[1:], 1, x.dtype)], [x])[0]


def _along_axis(function: Callable[[Node, int], Node]) -> Entry:
    def compute(x: Node, *, axis: int = -1, with_later_axes: bool = False) -> Node:
        """Before opset 13, the axes from `axis` on counted as one."""
        axis = normalize_axis(axis, x.ndim)
        lines = reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))) if with_later_axes else x
        return reshape(function(lines, axis), x.shape)

    return Entry(compute, "activation")


def _log_softmax(x: Node, axis: int) -> Any:
    """The 1 of the largest score is left out of the sum, where it would swallow tiny terms."""
    shifted = x - ops.max(x, axis, True)
    others = where(shifted < 0, ops.exp(shifted), 0).sum(axis, keepdims=True)
    y = shifted - ops.log1p(others + (equal(shifted, 0).sum(axis, keepdims=True) - 1.0))
    return ops.custom_gradient(y, {x: lambda dy: dy - ops.exp(y) * dy.sum(axis, keepdims=True)})


def _hardmax(x: Node, axis: int) -> Node:
    return equal(positions(x.shape, [axis]), ops.argmax(x, axis, True)).astype(x.dtype)


def _matmul(a: Node, b: Node, bias: Node | None = None) -> Node:
    """The reader takes an Add of a vector in as the bias."""
    return a @ b if bias is None else a @ b + bias


def _gemm(
    a: Node,
    b: Node,
    bias: Node | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    y = (ops.swapaxes(a, -1, -2) if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    y = y if alpha == 1 else y * alpha
    return like(y if bias is None or not beta else y + (bias if beta == 1 else bias * beta), a)


def _einsum(*operands: Node, equation: str) -> Any:
    """An axis that is named twice is tied to its twin by an identity matrix."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms, spare, ties = left.split(","), (each for each in string.ascii_letters if each not in equation), []
    if not arrow:
        result = "..." * ("..." in left) + "".join(sorted(x for x in set(left) if x.isalpha() and left.count(x) == 1))
    for index, (term, x) in enumerate(zip(list(terms), operands, strict=True)):
        for place, letter in enumerate(term):
            if letter.isalpha() and letter in term[:place]:
                terms[index] = terms[index][:place] + (twin := next(spare)) + term[place + 1 :]
                terms.append(letter + twin)
                ties.append(ops.eye(x.shape[place - len(term) if "." in term[:place] else place], x.dtype))
    return ops.einsum(f"{','.join(terms)}->{result}", *operands, *ties)


_FOLDS: dict[str, Fold] = {
    "ReduceL1": lambda x, axes, keepdims: abs(x).sum(axes, keepdims),
    "ReduceL2": lambda x, axes, keepdims: ops.norm(x, 2, axes, keepdims),
    "ReduceLogSum": lambda x, axes, keepdims: log(x.sum(axes, keepdims)),
    "ReduceLogSumExp": ops.logsumexp,
    "ReduceMax": ops.max,
    "ReduceMean": _mean,
    "ReduceMin": ops.min,
    "ReduceProd": reduce_prod,
    "ReduceSum": ops.sum,
    "ReduceSumSquare": lambda x, axes, keepdims: (x * x).sum(axes, keepdims),
}
_NEUTRAL = {"ReduceLogSumExp": -math.inf, "ReduceMax": -math.inf, "ReduceMin": math.inf, "ReduceProd": 1}

ENTRIES = {
    **{name: _reduction(fold, _NEUTRAL.get(name, 0)) for name, fold in _FOLDS.items()},
    "ArgMax": _position(ops.argmax),
    "ArgMin": _position(ops.argmin),
    "CumProd": _running(_running_product, 1),
    "CumSum": _running(lambda x: ops.cumsum(x, 0), 0),
    "Einsum": Entry(_einsum),
    "Gemm": Entry(_gemm, "dense"),
    "Hardmax": _along_axis(_hardmax),
    "LogSoftmax": _along_axis(_log_softmax),
    "MatMul": Entry(_matmul, "dense"),
    "Softmax": _along_axis(ops.softmax),
    "TopK": Entry(_top_k),
}
