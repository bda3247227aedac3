"""The variables of an exported symbol: inputs, labels and parameters."""

from collections.abc import Iterable

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.mxnet.export.array_moves import permuted
from nbnn.formats.mxnet.export.held import Held
from nbnn.formats.mxnet.export.nodes import constant, node, noted_shape, stored, variable
from nbnn.formats.mxnet.symbol import Port, SymbolNode
from nbnn.formats.mxnet.variables import INPUT_NOTE
from nbnn.graph.dtype import is_float
from nbnn.graph.node import Node
from nbnn.graph.shapes import unrelated
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter


class Variables:
    """Takes the parameters' values once the runs that train them have ended."""

    def __init__(self, network: Network) -> None:
        self._by_name: dict[str, Port] = {}
        self.inputs = []
        shapes = unrelated([x.shape for x in network.input_nodes.values()])
        for place, (name, x) in enumerate(network.input_nodes.items()):
            like = Node(x.primitive, (), shapes[place], x.dtype)
            port = self._added(variable(name, shape=noted_shape(like.shape), **{INPUT_NOTE: place}))
            self.inputs.append(Held(port if is_float(like.dtype) else node("Cast", port, dtype="float32"), like))
        self._labels = {name: self._added(variable(name)) for name in network.label_names}

        values, learned = network.get_params(), set(network.learned_parameters())
        self._parameters: dict[Parameter, Port] = {}
        for name, (_, _, parameter) in network.named_parameters().items():
            rate = parameter.lr_mult if parameter in learned else 0
            notes = ({} if rate == 1 else {"lr_mult": rate}) | (
                {} if parameter.wd_mult is None else {"wd_mult": parameter.wd_mult}
            )
            self._parameters[parameter] = self._added(stored(name, values[name], **notes))

    @property
    def nodes(self) -> Iterable[SymbolNode]:
        return (port.node for port in self._by_name.values())

    def label(self, name: str) -> Port:
        return self._labels[name]

    def parameter(self, parameter: Parameter) -> Port:
        return self._parameters[parameter]

    def as_computed(self, parameter: Parameter) -> Held:
        """With the axes and features in the order of its node."""
        if parameter.kind == "private":
            return Held(constant(np.asarray(parameter.value)), parameter.node)
        port = self.parameter(parameter)
        order = tuple(parameter.order.index(axis) for axis in range(len(parameter.shape)))
        if parameter.features is None:
            return Held(port, parameter.node, order)
        axis, places = parameter.features[0] % len(order), parameter.features[1]
        if order[axis] == len(order) - 1:
            return Held(port, parameter.node, order, places)
        return Held(permuted(port, axis, np.argsort(places)), parameter.node, order)

    def _added(self, port: Port) -> Port:
        if self._by_name.setdefault(port.node.name, port) is not port:
            raise FormatError(f'two of its inputs, labels and parameters are named "{port.node.name}". Rename one.')
        return port
