"""Gives a graph that was loaded without shapes those of a call."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from nbnn.network.late_shapes import GivenShape, completed, is_outgrown
from nbnn.network.network import Network
from nbnn.network.wiring import Wiring


@contextmanager
def shaped_by_call(network: Network, input_shapes: Mapping[str, GivenShape]) -> Iterator[None]:
    """The network can run inside the block, and keeps the shapes unless the block raises an error."""
    outgrown = is_outgrown(network.wiring, input_shapes)
    with completed(network.wiring, input_shapes, are_examples=True):
        network.require_runnable()
        yield
    if outgrown:
        # What was compiled for the old one is dropped.
        network.wiring = Wiring.between(network.inputs, network.outputs)
