"""The initializer that a variable names in its `__init__` note: a name, or JSON of a name and its settings."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape
from nbnn.layers.mxnet.resizing import bilinear_kernel
from nbnn.network import initializers
from nbnn.network.initializers import Constant, Initializer

UNNAMED = initializers.Uniform(0.01)
"""What MXNet's Module draws a weight from if its variable names nothing."""


def named_initializer(note: str) -> Initializer | None:
    """None for a class of the author's own, which the file does not hold."""
    try:
        name, settings = json.loads(note) if note.startswith("[") else (note, {})
        return _MAKERS[name.lower()](**settings)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        return None


def _constant(value: Any) -> Initializer:
    values = np.array(value, np.float32)
    return Constant(value) if values.ndim == 0 else lambda shape, random: np.broadcast_to(values, shape)


def _lstm_bias(forget_bias: float = 1.0) -> Initializer:
    unit, factor = initializers.UnitForgetBias(), float(forget_bias)
    return unit if factor == 1 else lambda shape, random: unit(shape, random) * factor


def _fused_rnn(
    init: str | None, num_hidden: int, num_layers: int, mode: str, bidirectional: bool = False, forget_bias: float = 1.0
) -> Initializer:
    """The flat parameter of an RNN: a matrix for each gate, from the input and from the state, then the biases."""
    of_matrix = (init and named_initializer(init)) or UNNAMED
    gates, directions = {"lstm": 4, "gru": 3}.get(mode, 1), 1 + bidirectional

    def draw(shape: Shape, random: np.random.Generator) -> Array:
        later = [directions * num_hidden] * (num_layers - 1)
        first = shape[0] // (directions * gates * num_hidden) - sum(later) - num_layers * (num_hidden + 2)
        widths = [width for inputs in (first, *later) for width in [inputs, num_hidden] * directions]
        matrices = [of_matrix((num_hidden, width), random).ravel() for width in widths for _ in range(gates)]
        bias = (_lstm_bias(forget_bias) if mode == "lstm" else Constant(0))((gates * num_hidden,), random)
        return np.concatenate([*matrices, *[bias] * len(widths)])

    return draw


_MAKERS: dict[str, Callable[..., Initializer]] = {
    **dict.fromkeys(("zero", "zeros"), lambda: Constant(0)),
    **dict.fromkeys(("one", "ones"), lambda: Constant(1)),
    "constant": _constant,
    "uniform": initializers.Uniform,
    "normal": initializers.Normal,
    "xavier": initializers.Xavier,
    "msraprelu": initializers.MSRAPrelu,
    "orthogonal": lambda scale=1.414, rand_type="uniform": initializers.Orthogonal(scale),
    "bilinear": lambda: bilinear_kernel,
    "lstmbias": _lstm_bias,
    "fusedrnn": _fused_rnn,
}
