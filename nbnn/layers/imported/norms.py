"""Normalizations. `gamma` and `beta` may be None. Channels are on axis 1."""

from collections.abc import Sequence

from nbnn.errors import ShapeError
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.functions import rsqrt
from nbnn.graph.movement import moveaxis, reshape
from nbnn.graph.node import Node, full
from nbnn.graph.normalization import blend, normalize, normalize_by
from nbnn.graph.pooling import sum_pool
from nbnn.graph.shapes import normalize_axes
from nbnn.graph.sizes import maximum
from nbnn.layers.imported.states import is_frozen, latest, update
from nbnn.layers.sequence.layer_norm import standardized
from nbnn.network.trace import current_trace


def _affine(y: Node, gamma: Node | None, beta: Node | None) -> Node:
    y = y if gamma is None else y * gamma
    return y if beta is None else y + beta


def per_channel(values: Node, x: Node) -> Node:
    return reshape(values, (-1,) + (1,) * (x.ndim - 2))


def layer_norm(x: Node, axes: Sequence[int], eps: float, gamma: Node | None = None, beta: Node | None = None) -> Node:
    return _affine(standardized(x.astype(FLOAT32), normalize_axes(axes, x.ndim), eps), gamma, beta)


def rms_norm(x: Node, axes: Sequence[int], eps: float, gamma: Node | None = None) -> Node:
    return _affine(x * rsqrt((x * x).mean(axes, keepdims=True) + eps), gamma, None)


def group_norm(x: Node, groups: int, eps: float, gamma: Node | None = None, beta: Node | None = None) -> Node:
    if x.ndim < 2 or groups < 1 or x.shape[1] % groups:
        raise ShapeError(f"needs a map whose channels split into {groups} groups.")
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = reshape(layer_norm(grouped, range(2, grouped.ndim), eps), x.shape)
    return _affine(y, *(None if each is None else per_channel(each, x) for each in (gamma, beta)))


def local_response_norm(x: Node, size: int, alpha: float, beta: float, bias: float) -> Node:
    """By the squares of `size` neighbouring channels. Of an even number, one more lies after than before."""
    x = moveaxis(x, 1, -1)
    lines = reshape(x * x, (-1, x.shape[-1], 1))
    nearby = reshape(sum_pool(lines, size, 1, [((size - 1) // 2, size // 2)]), x.shape)
    return moveaxis(x * (bias + nearby * (alpha / size)) ** -beta, -1, 1)


def batch_norm(
    x: Node,
    gamma: Node | None,
    beta: Node | None,
    mean: Node,
    variance: Node,
    eps: float,
    momentum: float,
    unbiased: bool = False,
) -> Node:
    """By the batch's statistics in training, unless frozen. The running ones keep a share `momentum` of their value.

    With `unbiased`, the running variance takes in the estimate that divides by one less, as in PyTorch.
    """
    scale, shift = (full((), n) if each is None else per_channel(each, x) for each, n in ((gamma, 1), (beta, 0)))
    running, trace = [per_channel(latest(each), x) for each in (mean, variance)], current_trace()
    count = x.size // x.shape[1]
    if is_frozen() or not trace.training or count == 1:
        return normalize_by(x, running[0], running[1], eps, scale, shift)
    batch = normalize(x, [0, *range(2, x.ndim)], eps, scale, shift)
    share, factor = (1 - momentum) * trace.batch_share, count / maximum(count - 1, 1) if unbiased else 1
    update(mean, blend(running[0], batch.mean, share))
    update(variance, blend(running[1], batch.variance * factor, share))
    return batch.value
