"""One entry of the table of MXNet's operators.

An operator is a function. Its positional arguments are its operands, and its keyword arguments are its attributes,
with MXNet's names and defaults; their annotations say how to read them. An operand is a float32 node, except that
weights and states arrive as a `Slot`, and a label as a `Label`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from nbnn.graph.node import Node
from nbnn.graph.shapes import Shape
from nbnn.layers.imported import entry
from nbnn.layers.mxnet.attributes import parse
from nbnn.network.initializers import Initializer
from nbnn.network.parameter import Kind

PARAMETER_ROLES: dict[str, Kind] = {
    "weight": "learned",
    "bias": "learned",
    "gamma": "learned",
    "beta": "learned",
    "parameters": "learned",
    "moving_mean": "state",
    "moving_var": "state",
}
LABEL_ROLE = "label"
# They choose among MXNet's kernels, and change no result.
_TUNING = ("workspace", "cudnn_tune", "cudnn_off")

Label = Callable[[], Node]
"""Gives the label. Only a gradient asks for it, so inference needs none."""


class Slot(Protocol):
    """A weight or a state: the layer's own parameter, or whatever tensor the graph feeds there."""

    def __call__(self, shape: Shape, init: Initializer | None = None, order: Sequence[int] | None = None) -> Node:
        """It must have `shape`. The node has its axes in `order`."""

    @property
    def given_shape(self) -> Shape | None:
        """The shape of the tensor that is fed there, for operators that accept several."""

    @property
    def frozen(self) -> bool:
        """Whether the layer that it feeds is frozen."""

    def update(self, value: Node) -> None:
        """Give a state its next value."""


@dataclass(frozen=True)
class Entry(entry.Entry):
    """`operands`, `outputs` and `problem` take the attributes, for operators where these depend on them."""

    operands: Callable[[Any], Sequence[str]] | None = None
    outputs: Callable[[Any], int] = lambda _: 1
    problem: Callable[[Any], str | None] = lambda _: None
    """What is wrong with attributes that are each valid alone."""

    def parsed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes that differ from their defaults. They may be given as text or as values."""
        values = {}
        for name, text in given.items():
            if name in _TUNING:
                continue
            if name not in self.attributes:
                raise ValueError(f'has no attribute "{name}". It takes: {", ".join(self.attributes) or "none"}.')
            try:
                values[name] = parse(str(text), self.attributes[name].annotation)
            except ValueError as error:
                raise ValueError(f"cannot use {name}={text}: {error}.") from None
        for name, each in self.attributes.items():
            if each.default is each.empty and name not in values:
                raise ValueError(f'needs the attribute "{name}".')
        if problem := self.problem(self.with_defaults(values)):
            raise ValueError(f"{problem}.")
        return {
            name: values[name]
            for name, each in self.attributes.items()
            if values.get(name, each.default) != each.default
        }

    def roles(self, values: Mapping[str, Any], count: int) -> list[str]:
        """The name of each operand. `count` is used only by operators that take any number."""
        if self.operands is not None:
            return list(self.operands(self.with_defaults(values)))
        parameters = self.signature.parameters.values()
        if any(each.kind == each.VAR_POSITIONAL for each in parameters):
            return ["data"] * max(count, 1)
        return [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]


def with_bias(attributes: Any) -> list[str]:
    return ["data", "weight"] if attributes.no_bias else ["data", "weight", "bias"]
