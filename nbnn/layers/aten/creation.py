"""Operators that make arrays, random ones too."""

from collections.abc import Callable, Sequence
from typing import Any

from nbnn.graph import ops, random
from nbnn.graph.node import Node
from nbnn.graph.sizes import maximum
from nbnn.layers.imported.entry import Entry
from nbnn.network.trace import current_trace


def _full(size: Sequence[int], fill_value: Node) -> Any:
    return ops.broadcast_to(fill_value, size)


def _arange(end: float, start: float = 0, step: float = 1) -> Any:
    return ops.arange(start, end, step)


def _linspace(start: Node, end: Node, steps: int) -> Any:
    return start + ops.arange(steps) * ((end - start) / maximum(steps - 1, 1))


def _eye(n: int, m: int | None = None) -> Any:
    return ops.equal(ops.arange(n)[:, None], ops.arange(m or n))


def _uniform(size: Sequence[int], low: float = 0, high: float = 1) -> Any:
    draws = ops.random_uniform(current_trace().next_key(), size)
    return draws if (low, high) == (0, 1) else low + draws * (high - low)


def _randint(size: Sequence[int], high: int, low: int = 0) -> Any:
    return ops.floor(_uniform(size, low, high))


def _normal(size: Sequence[int], mean: Node | None = None, std: Node | None = None) -> Any:
    draws = ops.random_normal(current_trace().next_key(), size)
    return draws if mean is None else ops.stop_gradient(mean + draws * std)


def _bernoulli(size: Sequence[int], p: Node) -> Any:
    return _uniform(size) < p


def _exponential(size: Sequence[int], lambd: float) -> Any:
    return -ops.log1p(-ops.maximum(_uniform(size), 2.0**-25)) / lambd


def _rrelu(x: Node, lower: float, upper: float, training: bool) -> Any:
    return ops.leaky_relu(x, _uniform(x.shape, lower, upper) if training else (lower + upper) / 2)


def _dropout(x: Node, p: float) -> Node:
    if p in (0, 1):
        return x * 0 if p else x
    return random.dropout(current_trace().next_key(), x, p, x.shape)


def _feature_dropout(x: Node, p: float) -> Node:
    return x * _dropout(ops.ones((*x.shape[:2], *[1] * (x.ndim - 2))), p) if p else x


RANDOM: dict[str, Callable[..., Any]] = {
    "uniform": _uniform,
    "randint": _randint,
    "normal": _normal,
    "bernoulli": _bernoulli,
    "exponential": _exponential,
}
DROPOUTS = {"dropout": _dropout, "feature_dropout": _feature_dropout}

ENTRIES = {
    "full": Entry(_full),
    "arange": Entry(_arange),
    "linspace": Entry(_linspace),
    "eye": Entry(_eye),
    "rrelu": Entry(_rrelu, "activation"),
    **{name: Entry(function) for name, function in RANDOM.items()},
    **{name: Entry(function, "regularization") for name, function in DROPOUTS.items()},
}
