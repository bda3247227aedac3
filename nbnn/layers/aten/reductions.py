"""Sums, extremes, spreads, norms and ranks along axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.graph.reductions import positions, reduce_prod
from nbnn.graph.shapes import normalize_axes, normalize_axis
from nbnn.layers.imported.entry import Entry

Dims = int | Sequence[int] | None


def _axes(x: Node, dim: Dims) -> tuple[int, ...]:
    """An empty list means all axes too, and a scalar has an axis 0."""
    return normalize_axes(None if dim == () or not x.ndim else dim, x.ndim)


def _reduction(function: Callable[..., Any]) -> Entry:
    def compute(x: Node, dim: Dims = None, keepdim: bool = False) -> Any:
        return function(x, _axes(x, dim), keepdim)

    return Entry(compute)


def first_extreme(x: Node, axis: int, is_max: bool = True) -> list[Node]:
    """The value and its position, with the axis kept. Of tied elements, the first gets the gradient."""
    axis = normalize_axis(axis, x.ndim)
    value, place = (each(x, axis, True) for each in ((ops.max, ops.argmax) if is_max else (ops.min, ops.argmin)))
    is_chosen = ops.equal(positions(x.shape, [axis]), place)
    return [ops.custom_gradient(value, {x: lambda dy: ops.where(is_chosen, dy, 0)}), place]


def _extreme(is_max: bool) -> Entry:
    def compute(x: Node, other: Node | None = None, dim: int | None = None, keepdim: bool = False) -> Any:
        if other is not None:
            return (ops.maximum if is_max else ops.minimum)(x, other)
        if dim is None:
            return x.max() if is_max else x.min()
        return [y if keepdim else ops.squeeze(y, dim) for y in first_extreme(x, dim, is_max)]

    return Entry(compute)


def _position(find: Callable[..., Any]) -> Entry:
    def compute(x: Node, dim: int | None, keepdim: bool) -> Any:
        if dim is None:
            return ops.reshape(find(ops.reshape(x, -1), 0), (1,) * x.ndim if keepdim else ())
        return find(x, dim, keepdim)

    return Entry(compute)


def _spread(is_root: bool, with_mean: bool) -> Entry:
    def compute(
        x: Node, dim: Dims = None, unbiased: bool = True, correction: float | None = None, keepdim: bool = False
    ) -> Any:
        axes = _axes(x, dim)
        count = math.prod(x.shape[axis] for axis in axes)
        factor = ops.divide(count, count - (int(unbiased) if correction is None else correction))
        y = x.std(axes, keepdim) * ops.sqrt(factor) if is_root else x.var(axes, keepdim) * factor
        return [y, x.mean(axes, keepdim)] if with_mean else y

    return Entry(compute)


def vector_norm(x: Node, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Any:
    axes = _axes(x, dim)
    if ord in (1, 2, math.inf):
        return ops.norm(x, ord, axes, keepdim)
    if ord in (0, -math.inf):
        return abs(x).min(axes, keepdim) if ord else ops.not_equal(x, 0).sum(axes, keepdim)
    return (abs(x) ** ord).sum(axes, keepdim) ** (1 / ord)


def _norm(x: Node, p: float | None, dim: Dims = None, keepdim: bool = False) -> Any:
    return vector_norm(x, 2 if p is None else p, dim, keepdim)


def _cdist(x1: Node, x2: Node, p: float, compute_mode: int | None = None) -> Any:
    return vector_norm(x1[..., None, :] - x2[..., None, :, :], p, -1)


def _histc(x: Node, bins: int, min: float, max: float) -> Any:
    values = ops.reshape(x, (-1, 1))
    low, high = (values.min(), values.max()) if min == max else (ops.constant(min), ops.constant(max))
    places = ops.minimum(ops.floor((values - low) * bins / (high - low)), bins - 1)
    return (ops.equal(places, ops.arange(bins)) & (values <= high)).sum(0)


def _median(x: Node, dim: int | None = None, keepdim: bool = False) -> Any:
    """Of two in the middle, the lower."""
    if dim is None:
        return _median(ops.reshape(x, -1), 0)[0]
    middle = (ops.moveaxis(y, dim, 0)[(x.shape[dim] - 1) // 2] for y in _sort(x, dim, descending=False))
    return [ops.expand_dims(y, dim) if keepdim else y for y in middle]


def _cumsum(x: Node, dim: int) -> Any:
    return ops.cumsum(x, dim)


def _cumprod(x: Node, dim: int) -> Any:
    steps = ops.moveaxis(x * 1, dim, 0)
    totals = ops.scan(lambda total, each: total * each, [ops.ones(steps.shape[1:], steps.dtype)], [steps])
    return ops.moveaxis(totals[0], 0, dim)


def _topk(x: Node, k: int, dim: int, largest: bool, sorted: bool = True) -> list[Node]:
    values, places = (ops.moveaxis(y, -1, dim) for y in ops.top_k(ops.moveaxis(x if largest else -x, dim, -1), k))
    return [values if largest else -values, places]


def _argsort(x: Node, dim: int, descending: bool, stable: bool | None = None) -> Any:
    return ops.argsort(x, dim, descending)


def _sort(x: Node, dim: int, descending: bool, stable: bool | None = None) -> list[Node]:
    places = _argsort(x, dim, descending)
    return [ops.take_along_axis(x, places, dim), places]


ENTRIES = {
    "sum": _reduction(ops.sum),
    "mean": _reduction(ops.mean),
    "prod": _reduction(reduce_prod),
    "amax": _reduction(ops.max),
    "amin": _reduction(ops.min),
    "any": _reduction(ops.any),
    "all": _reduction(ops.all),
    "logsumexp": _reduction(ops.logsumexp),
    "max": _extreme(is_max=True),
    "min": _extreme(is_max=False),
    "argmax": _position(ops.argmax),
    "argmin": _position(ops.argmin),
    "var": _spread(is_root=False, with_mean=False),
    "std": _spread(is_root=True, with_mean=False),
    "var_mean": _spread(is_root=False, with_mean=True),
    "std_mean": _spread(is_root=True, with_mean=True),
    "linalg_vector_norm": Entry(vector_norm),
    "norm": Entry(_norm),
    "cdist": Entry(_cdist),
    "histc": Entry(_histc),
    "median": Entry(_median),
    "cumsum": Entry(_cumsum),
    "cumprod": Entry(_cumprod),
    "topk": Entry(_topk),
    "sort": Entry(_sort),
    "argsort": Entry(_argsort),
}
