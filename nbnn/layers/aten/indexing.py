"""Operators that read or write at computed positions."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.composed.entropies import class_numbers
from nbnn.graph.dtype import BOOL, FLOAT32, INT32
from nbnn.graph.node import Node
from nbnn.graph.shapes import broadcast_shapes, normalize_axis
from nbnn.layers.aten.elementwise import scaled
from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.indexing import gather_elements, gather_nd, scatter_elements, scatter_nd
from nbnn.layers.sequence.embedding import looked_up

_REDUCTIONS: dict[str | None, Any] = {
    None: "none",
    "add": "add",
    "sum": "add",
    "mean": "add",
    "multiply": "mul",
    "prod": "mul",
    "amax": "max",
    "amin": "min",
}
_NEUTRAL = {"add": 0, "mul": 1, "max": -math.inf, "min": math.inf}


class _Indexed:
    """NumPy's advanced indexing, with the indexed axes moved to the front."""

    def __init__(self, x: Node, indices: Sequence[Any]) -> None:
        axes = [axis for axis, each in enumerate(indices) if each is not None]
        given = [indices[axis] for axis in axes]
        if any(each.dtype == BOOL for each in given):
            raise ShapeError("picks by a mask, so the size of its result depends on data. Use torch.where.")
        shape = broadcast_shapes([each.shape for each in given])
        self.indices = [ops.broadcast_to(each, shape) for each in given]
        self.order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
        self.source: Node = ops.transpose(x, self.order)
        # Neighbouring axes leave their result in their place, and others in front.
        before, count = axes[0] if axes[-1] - axes[0] < len(axes) else 0, len(shape)
        self.shape = (*shape, *self.source.shape[len(axes) :])
        self.result_order = [*range(count, count + before), *range(count), *range(count + before, len(self.shape))]


def _undone(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _index(x: Node, indices: Sequence[Node | None]) -> Any:
    at = _Indexed(x, indices)
    return ops.transpose(gather_nd(at.source, at.indices), at.result_order)


def _index_put(x: Node, indices: Sequence[Node | None], values: Node, accumulate: bool) -> Any:
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    (axis, mask), *others = given
    # One value for all that a mask picks needs no count of them.
    if mask.dtype == BOOL and not others and (values.size == 1 or values.ndim <= x.ndim - axis - mask.ndim):
        values = ops.reshape(values, ()) if values.size == 1 else values
        return ops.where(mask[(..., *[None] * (x.ndim - axis - mask.ndim))], x + values if accumulate else values, x)
    at = _Indexed(x, indices)
    values = ops.reshape(values, values.shape[max(values.ndim - len(at.shape), 0) :])
    values = ops.broadcast_to(values, [at.shape[each] for each in at.result_order])
    updates = ops.transpose(values, _undone(at.result_order))
    return ops.transpose(scatter_nd(at.source, at.indices, updates, "add" if accumulate else "none"), _undone(at.order))


def _from_start(x: Node, dim: int, index: Node) -> Any:
    """Outside `x[...]` a negative index is an error, such as a label of -100 that was not left out."""
    return ops.where(index < 0, x.shape[dim], index)


def _index_select(x: Node, dim: int, index: Node) -> Any:
    return ops.take(x, ops.reshape(_from_start(x, dim, index), -1), dim)


def _index_add(x: Node, dim: int, index: Node, source: Node, alpha: float) -> Any:
    indices = [*[None] * normalize_axis(dim, x.ndim), _from_start(x, dim, index)]
    return _index_put(x, indices, scaled(source, alpha), accumulate=True)


def _gather(x: Node, dim: int, index: Node, sparse_grad: bool = False) -> Node:
    return gather_elements(x, _from_start(x, dim, index), dim)


def _scatter(
    x: Node,
    dim: int,
    index: Node,
    src: Node | None = None,
    value: float = 0,
    reduce: Literal["add", "sum", "mean", "multiply", "prod", "amax", "amin"] | None = None,
    include_self: bool = True,
) -> Any:
    updates = ops.full(index.shape, value, x.dtype) if src is None else src[tuple(map(slice, index.shape))]
    index = _from_start(x, dim, index)
    counts = scatter_elements(ops.zeros(x.shape), index, ops.ones(index.shape), dim, "add")
    reduction = _REDUCTIONS[reduce]
    start = x if include_self else ops.where(counts > 0, _NEUTRAL[reduction], x).astype(x.dtype)
    y = scatter_elements(start, index, updates, dim, reduction)
    return y / ops.maximum(counts + include_self, 1) if reduce == "mean" else y


def _scatter_add(x: Node, dim: int, index: Node, src: Node) -> Any:
    return _scatter(x, dim, index, src, reduce="add")


def _put(x: Node, index: Node, source: Node, accumulate: bool = False) -> Any:
    flat, places, values = (ops.reshape(each, -1) for each in (x, index, source))
    return ops.reshape(_index_put(flat, [places], values, accumulate), x.shape)


def _positions(x: Node) -> Any:
    return ops.reshape(ops.arange(math.prod(x.shape)), x.shape)


def _embedding(
    weight: Node, indices: Node, padding_idx: int, scale_grad_by_freq: Literal[False], sparse: bool = False
) -> Node:
    return looked_up(weight, indices, None if padding_idx < 0 else padding_idx)


def _embedding_bag(
    weight: Node,
    indices: Node,
    offsets: Node,
    scale_grad_by_freq: Literal[False],
    mode: Literal[0, 1],
    sparse: bool,
    per_sample_weights: Node | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> list[Node]:
    """Mode 0 is the sum, and 1 the mean."""
    count = offsets.shape[0] - include_last_offset
    shares = ops.not_equal(indices, -1 if padding_idx is None else padding_idx).astype(FLOAT32)[:, None]
    starts = scatter_nd(ops.zeros(indices.shape[0] + 1), [offsets], ops.ones(offsets.shape), "add")
    bags = ops.cumsum(starts, 0)[:-1].astype(INT32) - 1

    def by_bag(values: Node) -> Node:
        return scatter_nd(ops.zeros((offsets.shape[0], values.shape[1])), [bags], values, "add")[:count]

    factors = shares if per_sample_weights is None else shares * per_sample_weights[:, None]
    totals = by_bag(looked_up(weight, indices, None) * factors)
    return [totals / ops.maximum(by_bag(shares), 1) if mode else totals]


def _masked_scatter(x: Node, mask: Node, source: Node) -> Any:
    chosen = ops.reshape(ops.broadcast_to(mask, x.shape), -1)
    values = ops.take(ops.reshape(source, -1), ops.cumsum(chosen, 0) - 1, from_end=False)
    return ops.where(mask, ops.reshape(values, x.shape), x)


def _one_hot(x: Node, num_classes: int) -> Any:
    if num_classes < 0:
        raise ShapeError("needs num_classes, or the size of its result depends on data.")
    return ops.one_hot(class_numbers(x, num_classes), num_classes)


def _bucketize(x: Node, boundaries: Node, out_int32: bool, right: bool) -> Any:
    return (boundaries <= x[..., None] if right else boundaries < x[..., None]).sum(-1)


def _isin(elements: Node, test_elements: Node, assume_unique: bool, invert: bool) -> Any:
    found = ops.any(ops.equal(elements[..., None], ops.reshape(test_elements, -1)), -1)
    return ops.logical_not(found) if invert else found


ENTRIES = {
    "index": Entry(_index),
    "index_put": Entry(_index_put),
    "index_select": Entry(_index_select),
    "index_add": Entry(_index_add),
    "gather": Entry(_gather),
    "scatter": Entry(_scatter),
    "scatter_add": Entry(_scatter_add),
    "put": Entry(_put),
    "positions": Entry(_positions),
    "embedding": Entry(_embedding, "embedding"),
    "embedding_bag": Entry(_embedding_bag, "embedding"),
    "masked_scatter": Entry(_masked_scatter),
    "one_hot": Entry(_one_hot),
    "bucketize": Entry(_bucketize),
    "isin": Entry(_isin),
}
