"""Reads the JSON of a symbol file, in any of its dialects, into checked nodes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nbnn.errors import FormatError
from nbnn.formats import limits
from nbnn.graph.node import topological
from nbnn.layers.mxnet.attributes import Axes, parse
from nbnn.layers.mxnet.constants import BATCH_ROLE
from nbnn.layers.mxnet.entry import LABEL_ROLE, PARAMETER_ROLES, Entry
from nbnn.layers.mxnet.slicing import MOST_OUTPUTS
from nbnn.layers.mxnet.table import ALIASES, OPERATORS

VARIABLE = "null"
_ATTRIBUTE_KEYS = ("param", "attr", "attrs")
# Notes about a node, which old files write without the underscores.
_NOTE = re.compile(r"__(.+)__|((?:.+_)?(?:lr_mult|wd_mult|ctx_group|force_mirroring|mirror_stage|profiler_scope))")


class Port(NamedTuple):
    """One output of a node."""

    node: SymbolNode
    output: int = 0


@dataclass(eq=False)
class SymbolNode:
    op: str
    name: str
    attributes: dict[str, Any] = field(default_factory=dict)
    """Parsed, if the operator is known."""
    notes: dict[str, str] = field(default_factory=dict)
    inputs: list[Port] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    """What the operator calls each input."""
    output_count: int = 1
    binary: dict[str, Any] | None = None
    """If its weights count by their sign, the settings that its layer has beyond its float twin's."""
    is_packed: bool = False

    @property
    def is_variable(self) -> bool:
        return self.op == VARIABLE

    @property
    def entry(self) -> Entry | None:
        return OPERATORS.get(self.op)

    @property
    def operands(self) -> list[tuple[str, Port]]:
        return list(zip(self.roles, self.inputs, strict=True))

    def note(self, name: str, kind: Any) -> Any:
        try:
            return parse(self.notes[name], kind) if name in self.notes else None
        except ValueError as error:
            raise FormatError(f'node "{self.name}" cannot have __{name}__={self.notes[name]}: {error}.') from None

    @property
    def noted_shape(self) -> tuple[int | None, ...] | None:
        """From `__shape__`, which has 0 or -1 for an unknown size."""
        sizes = self.note("shape", Axes | None)
        return tuple(size if size > 0 else None for size in sizes) if sizes else None


def nodes_behind(heads: Iterable[Port]) -> list[SymbolNode]:
    """Each comes after its inputs."""
    return topological([head.node for head in heads], lambda node: [port.node for port in node.inputs])


def read_heads(document: Any) -> list[Port]:
    """The graph's outputs. Variables of one name are one node."""
    if not (isinstance(document, Mapping) and all(isinstance(document.get(key), list) for key in ("nodes", "heads"))):
        raise FormatError('a symbol needs the lists "nodes" and "heads".')
    if len(document["nodes"]) > limits.LAYERS:
        raise FormatError(f"it has more than {limits.LAYERS:,} nodes.")
    nodes: list[SymbolNode] = []
    variables: dict[str, SymbolNode] = {}
    for described in document["nodes"]:
        node = _read_node(described, nodes)
        if node.is_variable:
            node = variables.setdefault(node.name, node)
        elif node.entry is not None:
            fit_to_entry(node, node.entry, variables)
        nodes.append(node)
    if not document["heads"]:
        raise FormatError('"heads" lists no output.')
    return [_read_port(each, nodes, '"heads"') for each in document["heads"]]


def _read_node(described: Any, earlier: list[SymbolNode]) -> SymbolNode:
    if not (isinstance(described, Mapping) and all(isinstance(described.get(key), str) for key in ("op", "name"))):
        raise FormatError(f'node {len(earlier)} needs the texts "op" and "name".')
    op: str = described["op"]
    (op + described["name"]).encode()  # JSON can spell half of a character.
    node = SymbolNode(ALIASES.get(op, op), described["name"] or f"node{len(earlier)}")
    for key in _ATTRIBUTE_KEYS:
        if not isinstance(given := described.get(key, {}), Mapping):
            raise FormatError(f'"{key}" of node "{node.name}" is not an object.')
        for name, value in given.items():
            if note := _NOTE.fullmatch(name):
                node.notes[note[1] or note[2]] = str(value)
            # Beside "param", "attr" holds whatever the author cared to note.
            elif not (key == "attr" and "param" in described and node.entry and name not in node.entry.attributes):
                node.attributes[name] = str(value)
    inputs = described.get("inputs", [])
    if not isinstance(inputs, list) or (inputs and node.is_variable):
        raise FormatError(f'node "{node.name}" cannot have {inputs!r:.60} as its inputs.')
    node.inputs = [_read_port(each, earlier, f'node "{node.name}"') for each in inputs]
    node.roles = [f"input{index}" for index in range(len(inputs))]
    return node


def _read_port(described: Any, earlier: list[SymbolNode], reader: str) -> Port:
    if not (isinstance(described, list) and len(described) in (2, 3) and all(type(n) is int for n in described)):
        raise FormatError(f"{reader} has {described!r:.60} where [node, output] belongs.")
    index, output = described[:2]
    if not 0 <= index < len(earlier):
        raise FormatError(f"{reader} refers to node {index}, which is not among the {len(earlier)} before it.")
    node = earlier[index]
    if node.entry is None and not node.is_variable and output < MOST_OUTPUTS:
        node.output_count = max(node.output_count, output + 1)
    if not 0 <= output < node.output_count:
        raise FormatError(f'{reader} refers to output {output} of "{node.name}", which has {node.output_count}.')
    return Port(node, output)


def fit_to_entry(node: SymbolNode, entry: Entry, variables: dict[str, SymbolNode]) -> None:
    try:
        node.attributes = entry.parsed(node.attributes)
    except ValueError as error:
        raise FormatError(f'{node.op} "{node.name}" {error}') from None
    node.output_count = entry.outputs(entry.with_defaults(node.attributes))
    node.roles = [role for role in entry.roles(node.attributes, len(node.inputs)) if role != BATCH_ROLE]
    # Old files leave out the auxiliary states.
    for role in node.roles[len(node.inputs) :]:
        if PARAMETER_ROLES.get(role) != "state" and role != LABEL_ROLE:
            break
        name = f"{node.name}_{role}"
        node.inputs.append(Port(variables.setdefault(name, SymbolNode(VARIABLE, name))))
    counted = node.attributes.get("num_args") if set(node.roles) == {"data"} else None
    if len(node.inputs) != len(node.roles) or counted not in (None, len(node.inputs)):
        wanted = len(node.roles) if counted in (None, len(node.inputs)) else counted
        raise FormatError(f'{node.op} "{node.name}" takes {wanted} inputs, but has {len(node.inputs)}.')
    for role, port in node.operands:
        for factor in ("lr_mult", "wd_mult"):
            if f"{role}_{factor}" in node.notes:
                port.node.notes[factor] = node.notes[f"{role}_{factor}"]
