"""Finds the sizes that a constant leaves as 0, as the first states of cells do.

MXNet infers them backwards from the nodes that use the constant. Here the constant is followed forwards until it
meets a tensor that must have the same sizes, and that tensor becomes its operand.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from nbnn.errors import FormatError
from nbnn.formats.mxnet.symbol import Port, SymbolNode
from nbnn.formats.mxnet.variables import Variables
from nbnn.graph.node import topological
from nbnn.layers.mxnet.constants import BATCH_ROLE
from nbnn.layers.mxnet.elementwise import ENTRIES as ELEMENTWISE

_KEEP_THE_BATCH = {"dense", "convolution", "pooling", "normalization", "activation"}


class Like(NamedTuple):
    """Has a constant's first open size on `axis`, and its others as far from there as in the constant."""

    port: Port
    axis: int


class OpenSizes:
    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._readers: dict[Port, list[tuple[SymbolNode, int]]] = defaultdict(list)
        for node in variables.nodes:
            for place, port in enumerate(node.inputs):
                self._readers[port].append((node, place))
        self.likes: dict[SymbolNode, Like] = {}
        for node in variables.nodes:
            if node.entry is not None and BATCH_ROLE in node.entry.roles(node.attributes, 0):
                self.likes[node] = next(self._met_by(node), None) or self._main_batch(node)

    def sources(self, node: SymbolNode) -> list[SymbolNode]:
        """The nodes that must be wired before it."""
        return [self.likes[node].port.node] if node in self.likes else self._variables.sources(node)

    def _met_by(self, constant: SymbolNode) -> Iterator[Like]:
        shape = constant.attributes["shape"]
        axes = [axis for axis, size in enumerate(shape) if size == 0]
        pending, seen = deque([(Port(constant), 0)]), set()
        while pending:
            port, shift = pending.popleft()
            for reader, place in self._readers[port]:
                for other, move in _sharing(reader, place, [axis + shift for axis in axes], len(shape) + shift):
                    if other.node is reader and other not in seen:
                        seen.add(other)
                        pending.append((other, shift + move))
                    elif other.node is not reader and self._can_tell(other.node, constant):
                        yield Like(other, axes[0] + shift + move)

    def _can_tell(self, node: SymbolNode, constant: SymbolNode) -> bool:
        behind = topological([node], self.sources)
        return constant not in behind and any(each in behind for each in self._variables.inputs)

    def _main_batch(self, constant: SymbolNode) -> Like:
        inputs = self._variables.inputs
        if constant.attributes["shape"].count(0) > 1:
            raise FormatError(f'{constant.op} "{constant.name}" has sizes of 0, and meets no tensor that tells them.')
        main = next((each for each in inputs if each.name == "data"), inputs[0])
        return Like(Port(main), max(main.notes.get("layout", "N").find("N"), 0))


def _sharing(node: SymbolNode, place: int, axes: list[int], rank: int) -> list[tuple[Port, int]]:
    """The inputs and outputs that have the sizes of `axes` of one input, and how many axes later they have them."""
    if node.entry is None:
        return []
    a, outputs = node.entry.with_defaults(node.attributes), [Port(node, index) for index in range(node.output_count)]
    if node.op == "RNN":
        return [(node.inputs[0], 0)] if axes == [1] else []
    if node.op in ("Concat", "SliceChannel"):
        along = (a.dim if node.op == "Concat" else a.axis) % max(rank, 1)
        is_kept = along > axes[-1] if getattr(a, "squeeze_axis", False) else along not in axes
        return [(port, 0) for port in node.inputs + outputs if is_kept]
    if node.op in ("expand_dims", "stack"):
        along = a.axis % (rank + 1)
        moved = [(outputs[0], int(along <= axes[0]))] if along <= axes[0] or along > axes[-1] else []
        return [(port, 0) for port in node.inputs] + moved
    if node.op in ELEMENTWISE and not node.op.startswith("broadcast_"):
        operands = [port for role, port in node.operands if role not in ("condition", "gamma")]
        return [(port, 0) for port in operands + outputs]
    keeps_batch = node.op == "Flatten" or node.entry.family in _KEEP_THE_BATCH
    return [(outputs[0], 0)] if keeps_batch and place == 0 and axes == [0] else []
