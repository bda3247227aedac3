"""Parameters in the memory of devices."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import repeat
from operator import attrgetter, is_

import numpy as np

from nbnn.backends.device import Buffer, Device
from nbnn.backends.host import ALIGNMENT
from nbnn.graph.node import Array, Node
from nbnn.network.parameter import Parameter
from nbnn.process.locks import new_lock

Values = Mapping[Parameter, Array]

_latest = attrgetter("latest")


def present_values(parameters: Iterable[Parameter]) -> dict[Parameter, Array]:
    """The values of those that have one."""
    return {parameter: value for parameter in parameters if (value := parameter.value) is not None}


def assign_values(values: Values) -> None:
    for parameter, value in values.items():
        parameter.value = value


class DeviceParameters:
    """One buffer for each parameter, shared by all programs. Values cross to and from the host only when stale."""

    def __init__(self, device: Device, *, learns: bool = True) -> None:
        """Unless it `learns`, no program assigns to learned parameters, so they may be read where they are."""
        self.device, self._learns = device, learns
        self.buffers: dict[Node, Buffer] = {}
        # Values are never changed in place, so identity tells whether a buffer still equals one.
        self._mirrors: dict[Parameter, Array] = {}
        self.lock = new_lock()

    def allocate(self, parameters: Iterable[Parameter]) -> None:
        for node in (parameter.node for parameter in parameters):
            if node not in self.buffers:
                self.buffers[node] = self.device.empty(node.shape, node.dtype)

    def write(self, values: Values) -> None:
        self.allocate(values)
        for parameter, value in values.items():
            if self._mirrors.get(parameter) is not value:
                self._mirrors.pop(parameter, None)  # An interrupt can come between the next two lines.
                buffer = self.buffers[parameter.node]
                may_lend = not self._learns and parameter.kind == "learned" and not value.ctypes.data % ALIGNMENT
                if not (may_lend and buffer.lend(value)):
                    buffer.write(value)
                self._mirrors[parameter] = value

    def read(self, parameters: Iterable[Parameter]) -> dict[Parameter, Array]:
        values = {parameter: self._mirrors.get(parameter) for parameter in parameters}
        stale = [parameter for parameter, value in values.items() if value is None]
        fresh = dict(zip(stale, self.device.read_all([self.buffers[each.node] for each in stale]), strict=True))
        self._mirrors |= fresh
        return {parameter: fresh[parameter] if value is None else value for parameter, value in values.items()}

    def is_up_to_date(self, parameters: Collection[Parameter]) -> bool:
        return all(map(is_, map(_latest, parameters), map(self._mirrors.get, parameters, repeat(self))))

    def mark_changed(self, parameters: Iterable[Parameter]) -> None:
        """Note that a program has assigned to them."""
        for parameter in parameters:
            self._mirrors.pop(parameter, None)

    def up_to_date(
        self, parameters: Sequence[Parameter], initialize: Callable[[], None]
    ) -> AbstractContextManager[object]:
        """Give the buffers the present values, and return the lock that keeps other threads from using them."""
        while True:
            with self.lock:
                if self.is_up_to_date(parameters):
                    return self.lock
                latest = ((each, each.latest) for each in parameters)
                stale = {each: now for each, now in latest if now is not self._mirrors.get(each, self)}
                on_host = {each: now for each, now in stale.items() if isinstance(now, np.ndarray)}
                if len(on_host) == len(stale):
                    self.write(on_host)
                    return self.lock
            # Without the lock, or two stores that each hold what the other needs would wait for ever.
            if len(present_values(stale)) < len(stale):
                initialize()

    def publish(self, parameters: Sequence[Parameter]) -> None:
        """Make what a program assigns to them their value. It is copied only when somebody else asks for it."""
        self.mark_changed(parameters)
        for parameter in parameters:
            parameter.latest = self

    def hand_back(self, parameter: Parameter) -> None:
        with self.lock:
            if parameter.latest is self:
                parameter.value = self.read([parameter])[parameter]
