"""The quantizers in MXNet's stock operators, with their values and their surrogate gradients."""

from collections.abc import Callable
from typing import Any

from nbnn.graph import ops
from nbnn.graph.node import Node


def _with_slope(value: Any, x: Any, slope: Any = 1) -> Any:
    """x - x is 0, and has a gradient."""
    return ops.stop_gradient(value) + (x - ops.stop_gradient(x)) * slope


def _sign(x: Any) -> Any:
    return ops.where(x < 0, -1.0, 1.0)


def _gradient_cancel(like: Node, x: Any, threshold: float) -> Any:
    return ops.where(abs(x) <= threshold, x, ops.stop_gradient(x))


def _round_ste(like: Node, x: Any) -> Any:
    whole = ops.floor(abs(x))
    return _with_slope(_sign(x) * (whole + (abs(x) - whole >= 0.5)), x)


RULES: dict[str, Callable[..., Any]] = {
    "gradient_cancel": _gradient_cancel,
    "det_sign": lambda like, x: _with_slope(_sign(x), x),
    "approx_sign": lambda like, x: _with_slope(_sign(x), x, ops.stop_gradient(2 - 2 * abs(x))),
    "round_ste": _round_ste,
}
