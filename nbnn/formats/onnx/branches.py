"""Refuses the layers that take other steps at sizes which no sample has."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from nbnn.errors import FormatError
from nbnn.formats.native.config.catalogue import built_in_class
from nbnn.formats.native.traces.recorder import record
from nbnn.formats.native.traces.sizes import SizeNotes
from nbnn.formats.native.traces.verification import ops_trace
from nbnn.formats.onnx.samples import Sample
from nbnn.formats.onnx.sizes import NotExpressible
from nbnn.graph.shapes import BATCH, Shape, is_known
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.tensor import Call


def refuse_unseen_branches(network: Network, samples: Sequence[Sample]) -> None:
    sizes = [dict(_sizes_in(network, sample)) for sample in samples]
    for call in dict.fromkeys(call for call, _ in samples[0].results):
        if _runs_own_code(call.layer) and _has_unseen_branch(call, sizes):
            raise NotExpressible("compares a free size, and takes other steps on one side of that", call.layer)
    _refuse_vanishing_axes(network, samples[0])


def _sizes_in(network: Network, sample: Sample) -> Iterator[tuple[int, int]]:
    """Each stand-in, and the size that the sample has for it."""
    made = (pair for call, outputs in sample.results for pair in zip(call.outputs, outputs, strict=True))
    for x, node in (*zip(network.inputs, sample.inputs, strict=True), *made):
        yield from (pair for pair in zip(x.node.shape, node.shape, strict=False) if not is_known(pair[0]))


def _runs_own_code(layer: Layer) -> bool:
    if layer.wiring is not None:
        return False
    functions = [each for name, each in layer.settings.items() if callable(each) and not name.endswith("initializer")]
    return built_in_class(layer) is None or any(
        _runs_own_code(each) if isinstance(each, Layer) else True for each in functions
    )


def _has_unseen_branch(call: Call, sizes: Sequence[dict[int, int]]) -> bool:
    """A test that the samples answer both ways shows in their graphs. Any other must make no difference."""
    inputs, notes = [x.node for x in call.inputs], SizeNotes()
    # A layer that cannot be recorded to its end may still export.
    with suppress(Exception):
        record(call.layer, inputs, training=False, notes=notes)
    if all({test.outcome_at(each) for each in sizes} >= {True, False} for test in notes.tests):
        return False
    try:
        ops_trace(call.layer, inputs, trainable=call.layer.trainable)
    except FormatError:
        return True
    return False


def _refuse_vanishing_axes(network: Network, sample: Sample) -> None:
    """No sample has a size of 1, at which `squeeze` and its like drop an axis. Only the batch may go that way."""

    def least(shape: Shape) -> Shape:
        return tuple(size if is_known(size) else 2 if size == BATCH else 1 for size in shape)

    declared = [x.node.shape for x in network.inputs]
    if all(is_known(size) or size == BATCH for shape in declared for size in shape):
        return
    try:
        smallest = Sample(network, list(map(least, declared)))
    except ValueError:
        return
    for (call, usual), (_, outputs) in zip(sample.results, smallest.results, strict=True):
        if [y.ndim for y in usual] != [y.ndim for y in outputs]:
            raise NotExpressible("drops a free axis when its size is 1", call.layer)
