"""Finds the axis that a graph treats as time."""

from collections.abc import Iterable, Iterator

from nbnn.graph.shapes import BATCH
from nbnn.network.tensor import Call


def is_time_major(calls: Iterable[Call]) -> bool:
    """Whether the first axis of the inputs, which is usually the batch, is the time of a sequence."""
    return BATCH in _lengths(calls)


def _lengths(calls: Iterable[Call]) -> Iterator[int]:
    for call in (each for each in calls if each.inputs and each.outputs[0].has_shape):
        layer, shape = call.layer, call.inputs[0].node.shape
        if layer._time_axis is not None:
            yield shape[layer._time_axis]
        elif layer.wiring is not None and is_time_major(layer.wiring.calls):
            yield shape[0]
