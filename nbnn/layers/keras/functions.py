"""The functions of `keras.ops` that take more than one of `nbnn.ops`, under Keras's names and with its arguments."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.graph.reductions import reduce_prod
from nbnn.graph.shapes import normalize_axis
from nbnn.layers.activation import ACTIVATIONS
from nbnn.layers.imported import functions
from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.indexing import padded


def _gelu(x: Node, *, approximate: bool = True) -> Any:
    return functions.gelu_tanh(x) if approximate else ops.gelu(x)


def _pad(
    x: Node,
    constant_values: float | None = None,
    *,
    pad_width: Sequence[tuple[int, int]],
    mode: Literal["constant", "reflect"] = "constant",
) -> Node:
    return padded(x, list(pad_width) * (x.ndim if len(pad_width) == 1 else 1), mode, constant_values or 0)


def _roll(x: Node, *, shift: int, axis: int) -> Any:
    size = x.shape[axis]
    return ops.take(x, (ops.arange(size) - shift) % size, axis)


def _unstack(x: Node, *, axis: int = 0, num: int | None = None) -> list[Node]:
    return [ops.squeeze(part, axis) for part in ops.split(x, num or x.shape[axis], axis)]


def _diff(x: Node, *, n: Literal[1] = 1, axis: int = -1) -> Node:
    before = [slice(None)] * normalize_axis(axis, x.ndim)
    return x[*before, 1:] - x[*before, :-1]


def _prod(x: Node, *, axis: int | Sequence[int] | None, keepdims: bool = False, dtype: Literal[None] = None) -> Node:
    return reduce_prod(x, axis, keepdims)


def celu(x: Node, *, alpha: float = 1.0) -> Any:
    return ops.elu(x / alpha) * alpha


def hard_tanh(x: Node) -> Any:
    return ops.clip(x, -1, 1)


def log_sigmoid(x: Node) -> Any:
    return ops.log_sigmoid(x)


def squareplus(x: Node, *, b: float = 4) -> Any:
    return (x + ops.sqrt(x * x + b)) / 2


def tanh_shrink(x: Node) -> Any:
    return x - ops.tanh(x)


MORE_ACTIVATIONS: dict[str, Callable[[Node], Any]] = {
    each.__name__: each for each in (celu, hard_tanh, log_sigmoid, squareplus, tanh_shrink)
}
"""Those that nbnn's layers have no name for."""


_COMPUTED: dict[str, Callable[..., Any]] = {
    **MORE_ACTIVATIONS,
    "hard_silu": ACTIVATIONS["hard_silu"],
    **{f"arc{name}": getattr(functions, f"a{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: getattr(functions, name) for name in ("tan", "sinh", "cosh")},
    "diff": _diff,
    "divide_no_nan": lambda a, b: ops.where(ops.equal(b, 0), 0, a / ops.where(ops.equal(b, 0), 1, b)),
    "gelu": _gelu,
    "log2": lambda x: ops.log(x) / math.log(2),
    "log10": lambda x: ops.log(x) / math.log(10),
    "logical_xor": lambda a, b: ops.not_equal(ops.logical_not(a), ops.logical_not(b)),
    "pad": _pad,
    "prod": _prod,
    "roll": _roll,
    "unstack": _unstack,
}
ENTRIES = {name: Entry(compute) for name, compute in _COMPUTED.items()}
