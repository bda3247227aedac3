"""Operators that ATen lacks, for what a module does in Python: modes, sizes, buffers and the names of its weights."""

from collections.abc import Sequence
from typing import Any

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.graph.sizes import may_hold
from nbnn.layers.imported import states
from nbnn.layers.imported.entry import Entry
from nbnn.layers.imported.operator import worked_out
from nbnn.network.trace import current_trace

STATE_DICT = "state_dict"


def _size(formula: Any, tensors: Sequence[Node]) -> Any:
    return worked_out(formula, tensors)


def _require(x: Node, conditions: Any, earlier: Sequence[Node] = (), is_time_major: bool = False) -> Node:
    """Each condition is a formula of the axes of the `earlier` inputs and `x`, with its wording."""
    for formula, wording in conditions:
        if not may_hold(worked_out(formula, [*earlier, x])):
            raise ShapeError(
                f"was imported for inputs with {wording}, and PyTorch may compute something else for others.\n"
                "Pad or cut the data, or import the module with an example of this size."
            )
    return x


def _by_mode(inference: Node, training: Node) -> Node:
    return training if current_trace().training else inference


def _assign(buffer: Node, value: Node) -> Node:
    if current_trace().training and not states.is_frozen():
        states.update(buffer, value)
    return value


def _overwrite(x: Node, value: Node) -> Any:
    """A change in place that autograd does not see."""
    return ops.custom_gradient(ops.stop_gradient(value), {x: lambda dy: dy})


def _state_dict(x: Node, kept: Any = (), tied: Any = (), omitted: Any = (), empty: Any = ()) -> Node:
    """Holds what a state dict has and no output needs.

    `tied` pairs further names with the parameters' own, `omitted` names buffers that are not persistent, and `empty`
    pairs names with shapes that have no elements.
    """
    return x


ENTRIES = {
    "size": Entry(_size, sizes_only=True),
    "require": Entry(_require, "shape"),
    "by_mode": Entry(_by_mode),
    "assign": Entry(_assign),
    "overwrite": Entry(_overwrite),
    STATE_DICT: Entry(_state_dict),
}
