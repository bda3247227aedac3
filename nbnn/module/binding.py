"""The names and shapes that a Module is bound to, and the checks of arrays against them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from nbnn.data.arrays import as_rows, check_row_counts, checked_array, fitted_shape
from nbnn.data.entries import (
    Aliases,
    arrays_by_name,
    by_name,
    input_aliases,
    is_named,
    needed_inputs,
    placeholder,
    require,
    target_aliases,
)
from nbnn.errors import DataError, ShapeError
from nbnn.graph.node import Array, Node, variable
from nbnn.graph.shapes import PublicShape, free_shape, is_known, may_equal, public, surest
from nbnn.network.arguments import are_sizes, is_shape
from nbnn.network.inputs import Input
from nbnn.network.network import Network
from nbnn.network.rollback import undone_on_error
from nbnn.runtime.call_shapes import shaped_by_call


@contextmanager
def bound(network: Network, data_shapes: Any, label_shapes: Any, has_loss: bool) -> Iterator["Binding"]:
    """Also gives the network the shapes that it lacks. After an error in the block it is as it was."""
    entries = _entries(data_shapes)
    with undone_on_error(network):
        if not network.inputs and len(entries) == 1:
            (shape,) = _shapes_by_name(entries, ["data"], "input").values()
            network.connect([Input(shape[1:])])
        known = [*network.input_names, *network.label_names]
        data = _shapes_by_name(entries, known, "input", input_aliases(network))
        if not data:
            raise DataError(f"data_shapes is empty. It needs the shape, with the batch, of each of {known}.")
        others = [name for name in known if name not in data]
        offered = _label_names(network, label_shapes, others) if has_loss else others
        labels = _shapes_by_name(label_shapes, offered, "label")
        with shaped_by_call(network, data | labels):
            yield Binding(network, data, labels, has_loss)


class Binding:
    """As in MXNet, any input of the graph and any label of a loss head may be bound as data or as a label.

    With `has_loss`, the other labels are the loss's targets, one for each output.
    """

    def __init__(
        self, network: Network, data: dict[str, PublicShape], labels: dict[str, PublicShape], has_loss: bool
    ) -> None:
        others = [name for name in (*network.input_names, *network.label_names) if name not in data]
        self._aliases = {**input_aliases(network), **(target_aliases(network) if has_loss else {})}
        self.inputs = network.input_nodes
        self._needed = needed_inputs(network)
        require(data | labels, self._needed, "shape of the input")
        self.data = {name: self._node(name, shape) for name, shape in data.items()}
        self._labels = {name: self._node(name, shape) for name, shape in labels.items()}
        if labels:
            self.label_names = list(labels)
        else:
            self.label_names = list(network.output_names if has_loss else others)
        self.targets = _targets(network, [name for name in self.label_names if name not in self.inputs], has_loss)
        """For each output, the label that the loss compares it with."""

    def _node(self, name: str, given: PublicShape) -> Node:
        shape = free_shape(given)
        if (node := self.inputs.get(name)) is None:
            return variable(shape)
        rest = fitted_shape(shape[1:], node.shape[1:])
        if rest is None or not may_equal(shape[0], node.shape[0]):
            raise ShapeError(
                f'The model needs {public(node.shape)} for the input "{name}", but the Module was given {given}.\n'
                "Shapes include the batch axis."
            )
        return Node(node.primitive, (), (surest((shape[0], node.shape[0])), *rest), node.dtype)

    def input_nodes(self, nodes: Mapping[str, Node] | None = None) -> list[Node]:
        """What the network is traced with: `nodes`, by default those that are bound."""
        nodes = nodes or self.data | self._labels
        return [nodes[name] if name in nodes else placeholder(node) for name, node in self.inputs.items()]

    def arrays(self, data: Any, labels: Any) -> tuple[dict[str, Array], dict[str, Any]]:
        """Checked arrays for the graph, and the targets, which are left for their loss to check."""
        found = arrays_by_name(data, [*self.data, *self.label_names], "input", len(self.data), self._aliases)
        given = arrays_by_name(labels, self.label_names, "label", len(self.label_names), self._aliases)
        for name, array in given.items():
            if found.setdefault(name, array) is not array:
                raise DataError(f"The label {name!r} was given twice.")
        require(found, self._needed, "input")
        targets = {name: found.pop(name) for name in self.targets if name in found}
        if targets:
            require(targets, self.targets, "label")
        arrays, with_rows = {}, {}
        for name in (name for name in (*self.data, *self.label_names) if name in found):
            label = f'the {"input" if name in self.inputs else "label"} "{name}"'
            node = self.data.get(name, self._labels.get(name))
            node = variable(as_rows(found[name], 1, label).shape) if node is None else node
            # Data may be another Module's outputs, so NaN and infinity flow on as they would inside one graph.
            array = checked_array(found[name], node, label, finite=name not in self.data)
            arrays[name] = array.astype(node.dtype, copy=False)
            if not is_known(node.shape[0]):
                with_rows[label] = array
            if not len(array):
                raise DataError(f"There are no rows in {label}.")
        check_row_counts(list(with_rows.values()), list(with_rows))
        return arrays, targets


def _shapes_by_name(
    given: Any, names: Sequence[str], what: str, aliases: Aliases | None = None
) -> dict[str, PublicShape]:
    shapes = by_name(_entries(given), names, what, aliases or {})
    for name, shape in shapes.items():
        if not (is_shape(shape) and are_sizes(shape)):
            raise ShapeError(f'The shape of "{name}" must be positive sizes or None, batch first, but got {shape!r}.')
    return {name: tuple(size and int(size) for size in shape) for name, shape in shapes.items()}


def _entries(given: Any) -> list[Any]:
    """From a dict, a list of shapes or of (name, shape) pairs, or one of either."""
    if isinstance(given, Mapping):
        return [(str(name), shape) for name, shape in given.items()]
    if is_shape(given) or is_named(given):
        return [given]
    if given is not None and not isinstance(given, Iterable):
        raise TypeError(f"Shapes are given as a dict by name or as a list of (name, shape), but got {given!r}.")
    return list(given or ())


def _label_names(network: Network, label_shapes: Any, unbound: Sequence[str]) -> list[str]:
    """A loss's targets may have any names. Those that are given by position take the names of the outputs."""
    named = [entry[0] for entry in _entries(label_shapes) if is_named(entry)]
    return named or [*(name for name in unbound if name in network.input_names), *network.output_names]


def _targets(network: Network, labels: Sequence[str], has_loss: bool) -> list[str]:
    outputs = network.output_names
    if not has_loss:
        return []
    if len(labels) != len(outputs):
        raise DataError(f"The loss needs one label for each of the outputs {outputs}, but got {list(labels)}.")
    aliases = target_aliases(network)
    by_output = {name if name in outputs else aliases.get(name): name for name in labels}
    return [by_output[name] for name in outputs] if by_output.keys() == set(outputs) else list(labels)
