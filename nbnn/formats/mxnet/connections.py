"""Turns the nodes of a symbol into connected layers. No shape is needed for that."""

import logging
from collections.abc import Mapping

from nbnn.formats.importing.connector import Connector, expect, possible_shape
from nbnn.formats.mxnet.binary import binary_twin
from nbnn.formats.mxnet.equivalents import equivalent_layer, output_rank
from nbnn.formats.mxnet.initializers import named_initializer
from nbnn.formats.mxnet.open_sizes import OpenSizes
from nbnn.formats.mxnet.symbol import Port, SymbolNode
from nbnn.formats.mxnet.variables import Variables, is_constant
from nbnn.graph.node import topological
from nbnn.graph.shapes import Shape
from nbnn.layers.imported import weight
from nbnn.layers.mxnet.attributes import NotNegative
from nbnn.layers.mxnet.entry import LABEL_ROLE, PARAMETER_ROLES
from nbnn.layers.mxnet.layer import TRANSPOSITIONS, Operator
from nbnn.layers.mxnet.windows import is_channels_last
from nbnn.layers.reshaping import Flatten
from nbnn.network.initializers import Initializer, describe
from nbnn.network.inputs import NO_SHAPE, InputLayer
from nbnn.network.layer import Layer
from nbnn.network.tensor import Tensor

_log = logging.getLogger("nbnn")


class Wirer:
    """`ranks` has the number of axes of some inputs, and `shapes` the shapes of the stored arrays, both by name."""

    def __init__(self, variables: Variables, ranks: Mapping[str, int], shapes: Mapping[str, Shape]) -> None:
        self._variables, self._stored_shapes = variables, shapes
        self._tensors: dict[Port, Tensor] = {}
        self._ranks = {Port(node): ranks.get(node.name) for node in variables.inputs}
        in_file = {node.name for node in variables.nodes if not node.is_variable}
        self._connected = Connector([node.name for node in variables.inputs], in_file).connected
        # A Flatten reorders the weights that follow a channels-last map, which an imported graph must not have.
        self._all_channels_first = not any(
            node.op in TRANSPOSITIONS or is_channels_last(node.attributes.get("layout")) for node in variables.nodes
        )
        for node in variables.inputs:
            layer = InputLayer(NO_SHAPE, data_format="channels_first")
            layer.given_name = node.name
            self._tensors[Port(node)] = layer.output
        open_sizes = OpenSizes(variables)
        for node in topological(variables.nodes, open_sizes.sources):
            if like := open_sizes.likes.get(node):
                filled = Operator(node.op, {**node.attributes, "batch_axis": like.axis})
                (self._tensors[Port(node)],) = self._connected(filled, node.name, [self.tensor(like.port)])
            elif not node.is_variable:
                self._wire(node)

    def tensor(self, port: Port) -> Tensor:
        """A parameter becomes a layer when it is first read."""
        if port not in self._tensors:
            layer = weight.Weight(self._shape_of(port.node), self._variables.parameters[port.node])
            layer.trainable = not is_constant(port.node)
            self._expect(layer, weight.ROLE, port.node)
            (self._tensors[port],) = self._connected(layer, port.node.name, [])
        return self._tensors[port]

    def _wire(self, node: SymbolNode) -> None:
        owned = {role: port.node for role, port in node.operands if self._owns(node, role, port.node)}
        label = self._variables.labels.get(node)
        fed = [(role, port) for role, port in node.operands if role not in owned and not (label and role == LABEL_ROLE)]
        inputs = [self.tensor(port) for _, port in fed]
        rank = self._ranks.get(node.inputs[0]) if node.inputs else None
        is_flattening = node.op in ("Flatten", "FullyConnected") and node.attributes.get("flatten", True) and rank != 2

        if node.binary is not None and is_flattening and not self._all_channels_first:
            # A binary layer has no operator to fall back on.
            inputs = list(self._connected(Operator("Flatten"), f"{node.name}_flatten", inputs, is_made_up=True))
            is_flattening = False
        layer = None
        if not any(role in PARAMETER_ROLES for role, _ in fed) and (self._all_channels_first or not is_flattening):
            layer = equivalent_layer(node, rank)
        if node.binary is not None:
            layer = binary_twin(node, layer)
        if layer is None:
            name, steps = (label.variable.name, label.steps) if label else (None, [])
            layer = Operator(node.op, node.attributes, list(owned), name, steps, 1 if node.entry else node.output_count)
        elif is_flattening and node.op == "FullyConnected":
            inputs = list(self._connected(Flatten(), f"{node.name}_flatten", inputs, is_made_up=True))
        for role, variable in owned.items():
            self._expect(layer, role, variable)
        for index, y in enumerate(self._connected(layer, node.name, inputs)):
            self._tensors[Port(node, index)] = y
        self._ranks[Port(node)] = output_rank(node, rank)

    def _owns(self, node: SymbolNode, role: str, variable: SymbolNode) -> bool:
        """Any other parameter becomes a `Weight` layer."""
        if variable not in self._variables.parameters or len(self._variables.uses[variable]) > 1:
            return False
        if is_constant(variable):  # It is frozen, and the rest of the node is not.
            return False
        shape = self._shape_of(variable)
        # These two accept several shapes, and only a Weight can say that it has an unusual one.
        if shape is not None and node.op == "LeakyReLU":
            return role == "gamma" and len(shape) == 1 and shape != (1,)
        if shape is not None and node.op == "GroupNorm":
            return role in PARAMETER_ROLES and shape == (node.attributes.get("num_groups", 1),)
        return role in PARAMETER_ROLES or node.entry is None

    def _shape_of(self, variable: SymbolNode) -> Shape | None:
        noted = variable.noted_shape or (None,)
        known = tuple(size for size in noted if size)
        shape = self._stored_shapes.get(variable.name, known if known == noted else None)
        return None if shape is None else possible_shape(variable.name, shape)

    def _expect(self, layer: Layer, role: str, variable: SymbolNode) -> None:
        lr_mult, wd_mult = (variable.note(name, NotNegative) for name in ("lr_mult", "wd_mult"))
        named = self._named_initializer(variable)
        notes = {"lr_mult": 1.0 if lr_mult is None else lr_mult, "wd_mult": wd_mult}
        kind, shape = self._variables.parameters[variable], self._shape_of(variable)
        expect(layer, role, variable.name, kind, shape, named, **notes, symbol_names_initializer=named is not None)

    def _named_initializer(self, variable: SymbolNode) -> Initializer | None:
        named = named_initializer(note := variable.notes.get("init", ""))
        if variable.name in self._stored_shapes:
            # A saved model holds the draws of any that is a function, which would double this parameter for nothing.
            return named if describe(named) else None
        if note and named is None and not is_constant(variable):
            _log.warning('"%s" starts from the initializer %.80s, which nbnn does not know.', variable.name, note)
        return named
