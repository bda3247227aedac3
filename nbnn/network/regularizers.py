"""Penalties on a layer's weights or on its output, `nbnn.regularizers`. They count in the loss."""

from collections.abc import Callable
from dataclasses import dataclass

from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.network.arguments import number
from nbnn.network.choices import Choices

__all__ = ["L1", "L2", "L1L2", "l1", "l1_l2", "l2"]  # noqa: RUF022

Regularizer = Callable[[Node], Node]
RegularizerSpec = str | Regularizer | None


class Elementwise:
    """A sum over the elements, so each row of an output has a share of its own."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, number(self, name, value, low=0))

    def of_each(self, x: Node) -> Node:
        factors = vars(self)
        parts = [size(x) * factors[name] for name, size in (("l1", ops.abs), ("l2", ops.square)) if name in factors]
        total: Node = sum(parts[1:], start=parts[0])
        return total

    def __call__(self, x: Node) -> Node:
        return self.of_each(x).sum()


@dataclass(frozen=True)
class L1(Elementwise):
    """l1 * sum(abs(x))."""

    l1: float = 0.01


@dataclass(frozen=True)
class L2(Elementwise):
    """l2 * sum(x ** 2)."""

    l2: float = 0.01


@dataclass(frozen=True)
class L1L2(Elementwise):
    """l1 * sum(abs(x)) + l2 * sum(x ** 2)."""

    l1: float = 0.0
    l2: float = 0.0


l1, l2, l1_l2 = L1, L2, L1L2

_CLASSES: dict[str, Callable[..., Regularizer]] = {kind.__name__: kind for kind in (L1, L2, L1L2)}
_BY_NAME: dict[str, Regularizer] = {"l1": L1(), "l2": L2(), "l1_l2": L1L2(0.01, 0.01)}

_CHOICES = Choices("regularizer", _CLASSES, _BY_NAME)
describe, get = _CHOICES.describe, _CHOICES.get
