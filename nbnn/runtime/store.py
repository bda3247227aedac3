"""Parameters in a device's memory."""

from collections.abc import Iterable, Mapping

from nbnn.backends.device import Buffer, Device
from nbnn.graph.node import Array, Node
from nbnn.layers.parameter import Parameter

Values = Mapping[Parameter, Array]


def present_values(parameters: Iterable[Parameter]) -> dict[Parameter, Array]:
    """The values of those that have one."""
    return {parameter: parameter.value for parameter in parameters if parameter.value is not None}


class ParameterStore:
    """One buffer for each parameter, shared by all programs. Values cross to and from the host only when stale."""

    def __init__(self, device: Device, parameters: Iterable[Parameter]) -> None:
        self.device = device
        self.buffers: dict[Node, Buffer] = {
            parameter.node: device.zeros(parameter.node.shape, parameter.node.dtype) for parameter in parameters
        }
        # Values are never changed in place, so identity tells whether a buffer still equals one.
        self._mirrors: dict[Parameter, Array] = {}

    def write(self, values: Values) -> None:
        for parameter, value in values.items():
            if self._mirrors.get(parameter) is not value:
                self.buffers[parameter.node].write(value)
                self._mirrors[parameter] = value

    def read(self, parameters: Iterable[Parameter]) -> dict[Parameter, Array]:
        values = {}
        for parameter in parameters:
            if parameter not in self._mirrors:
                self._mirrors[parameter] = self.buffers[parameter.node].read()
            values[parameter] = self._mirrors[parameter]
        return values

    def mark_changed(self, parameters: Iterable[Parameter]) -> None:
        """Note that a program has assigned to them."""
        for parameter in parameters:
            self._mirrors.pop(parameter, None)
