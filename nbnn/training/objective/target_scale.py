"""Trains a regression as if its targets were standardized, while weights, outputs and losses keep the targets' units.

The last layer's weights are `offset + scale * w`, and the optimizer works on `w`. Gradients are divided by the scale of
the loss. Scales are powers of two, so neither costs any precision.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nbnn.graph.autodiff import custom_gradient
from nbnn.graph.node import Array, Node, Operand
from nbnn.network.parameter import Parameter


class Units(NamedTuple):
    """Of a parameter, along the last axis of its node."""

    offset: Array
    scale: Array


@dataclass(frozen=True, eq=False)
class Scaling:
    argument: list[str] | bool | None = None
    """The `scale_targets` that gives it again."""
    feature_sizes: Mapping[str, float] = field(default_factory=dict)
    """By output, the size of what reaches its last layer. It is measured once, and later runs keep it."""
    units: Mapping[int, Units] = field(default_factory=dict)
    """By the parameter's place in the network, which is the same in a fork's copy."""
    output_factors: Mapping[str, Array] = field(default_factory=dict)
    total_factor: float = 1.0

    @property
    def outputs(self) -> list[str]:
        return self.argument if isinstance(self.argument, list) else []

    def at_output(self, name: str, output: Node) -> Node:
        return _with_gradient_times(output, self.output_factors[name]) if name in self.output_factors else output

    def at_total(self, loss: Node) -> Node:
        return loss if self.total_factor == 1 else _with_gradient_times(loss, self.total_factor)

    def units_of(self, parameters: list[Parameter]) -> dict[Parameter, Units]:
        return {parameters[place]: each for place, each in self.units.items()}


def _with_gradient_times(x: Node, factor: Operand) -> Node:
    return custom_gradient(x, {x: lambda dy: dy * factor})
