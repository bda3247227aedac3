"""Layers that quantize what passes through them, or cancel its gradient."""

from typing import Any

from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Node
from nbnn.network.arguments import is_integer, number, one_of
from nbnn.network.layer import Layer
from nbnn.network.tensor import Tensor

FLOAT_BITS = 32
# A float32 holds no more levels than this between 0 and 1.
_MOST_BITS = 24


def checked_bits(layer: Layer, bits: Any) -> int:
    if not (is_integer(bits) and (1 <= bits <= _MOST_BITS or bits == FLOAT_BITS)):
        raise ValueError(f"{layer.title} needs 1 to {_MOST_BITS} for bits, or {FLOAT_BITS}, but got {bits!r}.")
    return int(bits)


def to_levels(x: Node, bits: int) -> Node:
    """Round values from 0 to 1 to the nearest of 2 ** bits even levels."""
    steps = 2**bits - 1
    y: Node = ops.round_ste(x * steps) / steps
    return y


class GradientCancel(Layer):
    """Gives its input as it is. The gradient passes where |x| <= threshold, and is 0 elsewhere.

    Called on an array or a sparse matrix, it returns a copy at once.
    """

    threshold: float = 1.0

    family = "activation"

    def __post_init__(self) -> None:
        self.threshold = number(self, "threshold", self.threshold, 0)

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        if len(inputs) == 1 and hasattr(inputs[0], "dtype") and not isinstance(inputs[0], Tensor | Node):
            return ops.gradient_cancel(inputs[0], self.threshold)
        return super().__call__(*inputs, **keywords)

    def build(self, x: Node) -> Node:
        y: Node = ops.gradient_cancel(x, self.threshold)
        return y


class QActivation(Layer):
    """The sign for one bit, 2 ** bits levels from 0 to 1 for more, and a ReLU for 32.

    The gradient is cancelled beyond `threshold`, unless that is None. `method` chooses the sign's gradient.
    """

    bits: int = 1
    threshold: float | None = 1.0
    method: str = "det_sign"

    family = "activation"
    prefix = "qactivation"

    def __post_init__(self) -> None:
        self.bits = checked_bits(self, self.bits)
        if self.threshold is not None:
            self.threshold = number(self, "threshold", self.threshold, 0)
        one_of(self, "method", self.method, ("det_sign", "approx_sign"))

    def build(self, x: Node) -> Node:
        x = x.astype(FLOAT32)
        if self.threshold is not None:
            x = ops.gradient_cancel(x, self.threshold)
        if self.bits not in (1, FLOAT_BITS):
            return to_levels(ops.clip(x, 0, 1), self.bits)
        y: Node = getattr(ops, self.method)(x) if self.bits == 1 else ops.relu(x)
        return y
