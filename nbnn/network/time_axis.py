"""Finds the axis that a graph treats as time."""

from collections.abc import Iterable, Iterator

from nbnn.graph.shapes import BATCH
from nbnn.layers.mxnet.layer import Operator
from nbnn.network.tensor import Call

_ALONG_TIME = ("RNN", "SequenceMask", "SequenceLast", "SequenceReverse")


def is_time_major(calls: Iterable[Call]) -> bool:
    """Whether the first axis of the inputs, which is usually the batch, is the time of a sequence."""
    return BATCH in _lengths(calls)


def _lengths(calls: Iterable[Call]) -> Iterator[int]:
    for call in (each for each in calls if each.inputs and each.outputs[0].has_shape):
        layer, shape = call.layer, call.inputs[0].node.shape
        if isinstance(layer, Operator) and layer.op in _ALONG_TIME:
            yield shape[layer.attributes.get("axis", 0)]
        elif layer.wiring is not None and is_time_major(layer.wiring.calls):
            yield shape[0]
