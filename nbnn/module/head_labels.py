"""Checks the class labels of MXNet's loss heads on the host. On the device, a wrong one would just match no class."""

from collections.abc import Mapping

import numpy as np

from nbnn.data.targets import class_numbers
from nbnn.errors import DataError
from nbnn.graph.gpu_arrays import on_host
from nbnn.graph.movement import Reshape
from nbnn.graph.node import Array, Node, Variable, ancestry
from nbnn.network.trace import ClassLabels
from nbnn.runtime.calls import CompiledCall
from nbnn.runtime.store import DeviceParameters


class LabelCheck:
    """For a head whose label is made from the one array `name`."""

    def __init__(self, head: ClassLabels, name: str, call: CompiledCall | None) -> None:
        self._head, self._name, self._call = head, name, call

    def __call__(self, arrays: Mapping[str, Array]) -> None:
        given, label = arrays[self._name], f'the label "{self._name}"'
        if self._call is None:
            values = on_host(given)
        else:
            self._call.forward([given])
            values, label = self._call.output(0), f"what a loss head makes of {label}"
        ignored = self._head.ignored
        class_numbers(values if ignored is None else np.where(values == ignored, 0, values), self._head.classes, label)


def label_check(head: ClassLabels, nodes: Mapping[str, Node], store: DeviceParameters) -> LabelCheck | None:
    """None if its label is missing, holds probabilities, or is computed by the model."""
    try:
        label = head.label()
    except DataError:
        return None
    steps, names = ancestry([label]), {node: name for name, node in nodes.items()}
    sources = [each for each in steps if isinstance(each.primitive, Variable)]
    if label.shape == head.scores or len(sources) != 1 or sources[0] not in names:
        return None
    is_as_given = all(isinstance(each.primitive, Variable | Reshape) for each in steps)
    return LabelCheck(head, names[sources[0]], None if is_as_given else CompiledCall(store, sources, [label]))
