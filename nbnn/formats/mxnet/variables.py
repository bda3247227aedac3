"""Tells which variables of a symbol are inputs, labels and parameters, since nothing in the file marks them."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from nbnn.formats.mxnet.symbol import Port, SymbolNode, nodes_behind
from nbnn.graph.node import topological
from nbnn.layers.mxnet.entry import LABEL_ROLE, PARAMETER_ROLES
from nbnn.network.parameter import Kind

INPUT_NOTE = "nbnn_input"
"""On the inputs of nbnn's own exports: the place of each among them."""
_STATE_ENDINGS = ("moving_mean", "moving_var", "running_mean", "running_var")
_PARAMETER_ENDINGS = tuple(f"_{role}" for role in (*PARAMETER_ROLES, *_STATE_ENDINGS))


class LabelPath(NamedTuple):
    """A variable that only loss heads use, and the operators between it and one of them."""

    variable: SymbolNode
    steps: list[tuple[str, dict[str, Any], int]]


class Variables:
    def __init__(self, heads: Sequence[Port], given_shapes: Collection[str], stored: Collection[str]) -> None:
        """`given_shapes` names the inputs that the user knows of, and `stored` the arrays of the checkpoint."""
        self.labels: dict[SymbolNode, LabelPath] = {}
        """By loss head."""
        roots = [head.node for head in heads]
        for node in nodes_behind(heads):
            if LABEL_ROLE in node.roles and (path := _label_path(node.inputs[-1])):
                self.labels[node] = path
        # A variable that an output depends on is an input, even if it is a label too, as in an autoencoder.
        needed = set(topological(roots, self.sources))
        self.labels = {head: path for head, path in self.labels.items() if path.variable not in needed}
        self.nodes = topological(roots, self.sources)
        """All but those that only prepare labels, in MXNet's order."""

        self.uses: dict[SymbolNode, list[str]] = {node: [] for node in self.nodes if node.is_variable}
        """The role of each variable wherever it is used."""
        for role, port in [
            *(("head", head) for head in heads),
            *(each for node in self.nodes for each in node.operands),
        ]:
            if port.node in self.uses:
                self.uses[port.node].append(role)
        # A checkpoint whose names all differ from the symbol's says nothing about any variable.
        stored = {node.name for node in self.uses if node.name in stored}
        self.parameters: dict[SymbolNode, Kind] = {
            node: _kind(node, roles)
            for node, roles in self.uses.items()
            if node.name not in given_shapes and INPUT_NOTE not in node.notes and _is_parameter(node, roles, stored)
        }
        inputs = [node for node in self.uses if node not in self.parameters]
        self.inputs = sorted(inputs, key=lambda node: node.note(INPUT_NOTE, int) or 0)

    def sources(self, node: SymbolNode) -> list[SymbolNode]:
        return [port.node for port in (node.inputs[:-1] if node in self.labels else node.inputs)]


def _label_path(port: Port) -> LabelPath | None:
    steps = []
    while not port.node.is_variable:
        if port.node.entry is None or len(port.node.inputs) != 1:
            return None
        steps.append((port.node.op, port.node.attributes, port.output))
        port = port.node.inputs[0]
    return LabelPath(port.node, steps[::-1])


def _is_parameter(node: SymbolNode, roles: Sequence[str], stored: Collection[str]) -> bool:
    if any(role in PARAMETER_ROLES for role in roles) or is_constant(node):
        return True
    # The name decides only if the checkpoint cannot: rows are often weighted by an input such as `sample_weight`.
    if node.name.endswith(_PARAMETER_ENDINGS) and not stored and node.name != "sample_weight":
        return True
    if "init" in node.notes and not stored and None not in (node.noted_shape or [None]):
        return True
    # Gluon writes these notes on every parameter. Some converters store the input's last value as an array.
    return node.name != "data" and (node.name in stored or {"lr_mult", "wd_mult", "shape"} <= node.notes.keys())


def is_constant(node: SymbolNode) -> bool:
    """Whether it is from Gluon's `get_constant`, which is stored as a parameter and never trained."""
    return node.notes.get("init", "").startswith("Constant_")


def _kind(node: SymbolNode, roles: Sequence[str]) -> Kind:
    is_state = any(PARAMETER_ROLES.get(role) == "state" for role in roles) or node.name.endswith(_STATE_ENDINGS)
    return "state" if is_state else "learned"
