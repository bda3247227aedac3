"""Spreads, norms, running sums and ranks along axes."""

import math

from nbnn.errors import ShapeError
from nbnn.graph.composed import manipulation
from nbnn.graph.composed.parts import arange, concatenate, custom_gradient, expand_dims, full, squeeze, stop_gradient
from nbnn.graph.dtype import BOOL, FLOAT32, INT32, computed_in, is_float, promoted
from nbnn.graph.elementwise import equal, exp, log, maximum, not_equal, sqrt, where
from nbnn.graph.movement import moveaxis, pad, reshape
from nbnn.graph.node import Node
from nbnn.graph.op_listener import heard_as
from nbnn.graph.reductions import Axes, argmax, reduce_max, reduce_min
from nbnn.graph.scan import scan
from nbnn.graph.shapes import is_known, normalize_axes, public
from nbnn.graph.sorting import argsort

take_along_axis = heard_as("take_along_axis")(manipulation.take_along_axis)
_LONGEST_RUNNING_SUM, _BLOCK = 4096, 512
_MOST_PASSES = 32


def var(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The mean squared distance from the mean, as in NumPy and Keras. PyTorch divides by one less."""
    centred = x - x.mean(axis, keepdims=True)
    if x.dtype == INT32:  # The mean of large integers is rounded, and they are not.
        centred = centred - centred.mean(axis, keepdims=True)
    return (centred * centred).mean(axis, keepdims)


def std(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The root of `var`. Where all elements are equal, the gradient is 0."""
    return _root(var(x, axis, keepdims))


def norm(x: Node, ord: float = 2, axis: Axes = None, keepdims: bool = False) -> Node:
    """The length of the vector that the elements along the axes make. `ord` is 1, 2 or inf. At 0 the gradient is 0."""
    x = x.astype(FLOAT32)
    if ord == 2:
        return _root((x * x).sum(axis, keepdims))
    if ord not in (1, math.inf):
        raise ValueError(f"A norm is of the order 1, 2 or inf, but got {ord!r}. Name an axis as in norm(x, axis=-1).")
    return abs(x).sum(axis, keepdims) if ord == 1 else reduce_max(abs(x), axis, keepdims)


def normalize(x: Node, axis: Axes = -1, order: float = 2, epsilon: float = 1e-7) -> Node:
    """`x` divided by its norm, or by `epsilon` if that is larger."""
    return x / maximum(norm(x, order, axis, keepdims=True), epsilon)


def _root(x: Node) -> Node:
    y = sqrt(x)
    return custom_gradient(y, {x: lambda dy: where(equal(y, 0), 0, dy * 0.5 / y)})


def logsumexp(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """log(sum(exp(x))), without overflow."""
    x = x if is_float(x.dtype) else x.astype(FLOAT32)
    largest = stop_gradient(reduce_max(x, axis, keepdims=True))
    shift = where(abs(largest) < math.inf, largest, 0)
    y = log(exp(x - shift).sum(axis, keepdims=True)) + shift
    return y if keepdims else squeeze(y, normalize_axes(axis, x.ndim))


def reduce_any(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """Whether any element along `axis` is nonzero."""
    return reduce_max(x.astype(BOOL), axis, keepdims) > 0


def reduce_all(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """Whether every element along `axis` is nonzero."""
    return reduce_min(x.astype(BOOL), axis, keepdims) > 0


def argmin(x: Node, axis: int = -1, keepdims: bool = False) -> Node:
    """The position of the first smallest element."""
    return argmax(-x if is_float(x.dtype) else -1 - x, axis, keepdims)


def cumsum(x: Node, axis: int) -> Node:
    """Each element plus all that come before it."""
    totals = _running_sum(moveaxis(x.astype(computed_in(x.dtype)), axis, 0))
    return moveaxis(totals, 0, axis).astype(promoted([x.dtype]))


def _running_sum(x: Node) -> Node:
    """Along the first axis. A long one goes in blocks, so that small terms are not lost beside a large total."""
    count, *rest = x.shape
    if not (is_known(count) and count > _LONGEST_RUNNING_SUM):
        return scan(lambda total, each: total + each, [full(rest, 0, x.dtype)], [x])[0]
    others = [(0, 0)] * len(rest)
    blocks = reshape(pad(x, [(0, -count % _BLOCK), *others]), (-1, _BLOCK, *rest))
    within = moveaxis(_running_sum(moveaxis(blocks, 1, 0)), 0, 1)
    before = pad(_running_sum(within[:, -1]), [(1, -1), *others])
    return reshape(within + before[:, None], (-1, *rest))[:count]


def sort(x: Node, axis: int = -1, descending: bool = False) -> Node:
    """The elements in order along an axis. NaN is larger than any number."""
    return take_along_axis(x, argsort(x, axis, descending), axis)


def top_k(x: Node, k: int) -> list[Node]:
    """The `k` largest values along the last axis, largest first, and their positions."""
    if not (x.ndim and 0 < k <= x.shape[-1]):
        raise ShapeError(f"cannot take the {k} largest elements along the last axis of {public(x.shape)}.")
    indices = _by_passes(x, k) if k <= _MOST_PASSES else argsort(x, descending=True)[..., :k]
    return [take_along_axis(x, indices, -1), indices]


def _by_passes(x: Node, k: int) -> Node:
    places, free, found = arange(x.shape[-1]), full((), True, BOOL), []
    lowest, is_nan = -math.inf if is_float(x.dtype) else -(2**31), not_equal(x, x)
    for _ in range(k):
        largest = reduce_max(where(free, x, lowest), -1, keepdims=True)
        found.append(reduce_min(where(free & (equal(x, largest) | is_nan), places, 2**31 - 1), -1, keepdims=True))
        free = free & ~equal(places, found[-1])
    return concatenate(found, -1)


def in_top_k(targets: Node, predictions: Node, k: int) -> Node:
    """Whether fewer than `k` classes score higher than the one that each target names. Classes are on the last axis."""
    labels = targets if targets.ndim == predictions.ndim else expand_dims(targets, -1)
    if labels.ndim != predictions.ndim or labels.shape[-1] != 1:
        raise ShapeError(
            f"needs one class number for each row of {public(predictions.shape)}, but got {public(targets.shape)}.\n"
            "Turn one-hot rows into numbers with ops.argmax."
        )
    scores = take_along_axis(predictions, labels, -1)
    return ((predictions > scores).sum(-1) < k) & equal(scores, scores)[..., 0]
