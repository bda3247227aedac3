"""The gradients of parameters, in buffers that outlive the programs that write them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nbnn.backends.device import Buffer, Device
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array, Node, full, variable
from nbnn.graph.program import Assignment
from nbnn.network.parameter import Parameter

Requests = dict[str, str]

_REQUESTS = ("write", "add", "null")


def requests_by_name(grad_req: Any, names: Sequence[str], inputs: Sequence[str]) -> tuple[Requests, Requests]:
    """Those of the parameters and of the inputs, from one request for all or a dict, without any that is "null".

    As in MXNet, a dict that leaves a name out means "null" for a parameter and "write" for an input.
    """
    given = grad_req if isinstance(grad_req, Mapping) else dict.fromkeys([*names, *inputs], grad_req)
    for request in given.values() if isinstance(grad_req, Mapping) else [grad_req]:
        if not (isinstance(request, str) and request in _REQUESTS):
            raise ValueError(f"There is no grad_req {request!r}. Choose from: {', '.join(_REQUESTS)}.")
    if unknown := [name for name in given if name not in names and name not in inputs]:
        raise ValueError(f"grad_req names {unknown[0]!r}, which is not among the parameters: {', '.join(names)}.")
    of_parameters = {name: given[name] for name in names if given.get(name, "null") != "null"}
    return of_parameters, {name: given.get(name, "write") for name in inputs if given.get(name) != "null"}


class Gradients:
    """`requests` says for each parameter whether a new gradient replaces the old ("write") or joins it ("add")."""

    def __init__(self, device: Device, requests: Mapping[Parameter, str]) -> None:
        self._device = device
        self._added = {parameter for parameter, request in requests.items() if request == "add"}
        self.nodes = {parameter: variable(parameter.node.shape, name="gradient") for parameter in requests}
        self.buffers: dict[Node, Buffer] = {}

    def receiving(self, parameter: Parameter, slope: Node) -> Assignment:
        """Its buffer is made now, so a parameter that stays frozen takes no memory."""
        node = self.nodes[parameter]
        if node not in self.buffers:
            self.buffers[node] = self._device.zeros(node.shape, FLOAT32)
        return Assignment(node, node + slope if parameter in self._added else slope)

    def clearing(self, parameters: Iterable[Parameter]) -> list[Assignment]:
        return [Assignment(self.nodes[each], full(each.node.shape, 0)) for each in parameters if each in self._added]

    def clear(self) -> None:
        for buffer in self.buffers.values():
            buffer.write(np.zeros(buffer.shape, FLOAT32))

    def read(self, parameter: Parameter) -> Array:
        """A copy, in the layout of files."""
        return parameter.to_public(self.buffers[self.nodes[parameter]].read())
