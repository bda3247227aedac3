"""Functions with few values. Their true slope is 0 almost everywhere, so each has a surrogate gradient."""

from numbers import Real
from types import ModuleType
from typing import TypeVar, cast

from nbnn.graph import elementwise
from nbnn.graph.autodiff import CustomGradient, custom_gradient
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import where
from nbnn.graph.node import Array, Node, full

Values = TypeVar("Values", Node, Array)

_CANCELLING = "gradient_cancel"


def check_threshold(threshold: object) -> None:
    if isinstance(threshold, bool) or not (isinstance(threshold, Real) and float(threshold) >= 0):
        raise ValueError(f"gradient_cancel needs a number of 0 or more for threshold, but got {threshold!r}.")


def gradient_cancel(x: Node, threshold: float = 1.0) -> Node:
    """`x` as it is. The gradient passes where |x| <= threshold, and is exactly 0 elsewhere and at a NaN.

    An array or a sparse matrix comes back at once, as a copy of the same type.
    """
    check_threshold(threshold)
    # Choosing, unlike multiplying by a mask, also stops an infinite gradient.
    return custom_gradient(x, {x: lambda dy: where(abs(x.astype(FLOAT32)) <= float(threshold), dy, 0)}, _CANCELLING)


def is_cancelling(y: Node) -> bool:
    return isinstance(y.primitive, CustomGradient) and y.primitive.name == _CANCELLING


def before_cancelling(y: Node, dy: Node) -> tuple[Node, Node]:
    """The node that went into the calls of `gradient_cancel` that end in `y`, and what is left of `dy` there."""
    while is_cancelling(y):
        y, dy = y.inputs[0], cast(CustomGradient, y.primitive).rules[0](dy)
    return y, dy


def cancelled_share(y: Node) -> Node | None:
    """If `y` is the result of `gradient_cancel`, the share of its elements that pass no gradient."""
    return (1 - before_cancelling(y, full(y.shape, 1))[1]).mean() if is_cancelling(y) else None


def signs(x: Values, xp: ModuleType = elementwise) -> Values:
    """`xp` is NumPy for an array, here and in `round_away`."""
    return cast(Values, xp.where(x < 0, -1.0, 1.0))


def det_sign(x: Node) -> Node:
    """-1 below 0 and +1 elsewhere, so that every result fits in a bit. The gradient passes (arXiv:1602.02830)."""
    return custom_gradient(signs(x), {x: lambda dy: dy})


def approx_sign(x: Node) -> Node:
    """`det_sign`, with the slope 2 - 2|x| (arXiv:1808.00278). That is negative beyond 1, so cancel it there."""
    return custom_gradient(det_sign(x), {x: lambda dy: dy * (2 - 2 * abs(x))})


def round_away(x: Values, xp: ModuleType = elementwise) -> Values:
    """The nearest integer. Halves go away from zero."""
    whole = xp.floor(abs(x))
    return cast(Values, xp.sign(x) * xp.where(abs(x) - whole >= 0.5, whole + 1, whole))


def round_ste(x: Node) -> Node:
    """The nearest integer, with halves away from zero. The gradient passes."""
    return custom_gradient(round_away(x.astype(FLOAT32)), {x: lambda dy: dy})
