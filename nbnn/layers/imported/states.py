"""For operators that keep running statistics."""

from typing import Any

from nbnn.graph.build_context import build_context
from nbnn.graph.movement import reshape
from nbnn.graph.node import Node
from nbnn.network.trace import current_trace


def is_frozen() -> bool:
    """Whether the layer that is being traced is."""
    layer: Any = build_context().origin
    return layer is not None and not layer.trainable


def latest(node: Node) -> Node:
    """An earlier operator may have updated a state that they share."""
    trace = current_trace()
    return trace.updates.get(trace.shared[node], node) if node in trace.shared else node


def update(node: Node, value: Node) -> None:
    """Give the state behind `node` its next value. A constant or a learned weight stays."""
    trace = current_trace()
    if (state := trace.shared.get(node)) is not None and state.kind == "state":
        trace.updates[state] = reshape(value, node.shape).astype(node.dtype)
