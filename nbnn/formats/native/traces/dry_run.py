"""Plays the traces of a loaded layer once, so that a damaged one is found before the model is used."""

from functools import partial

from nbnn.errors import FormatError
from nbnn.formats.faults import blamed_on_file
from nbnn.formats.native.traces.recorder import working_copy
from nbnn.formats.native.traces.traced import MODES, Mode, TracedFunction, TracedLayer, signature_of
from nbnn.graph.autodiff import gradients
from nbnn.graph.branches import explored
from nbnn.graph.dtype import is_float
from nbnn.graph.node import ancestry, variable
from nbnn.network.layer import Layer
from nbnn.network.op import Op
from nbnn.network.tensor import Call
from nbnn.network.trace import Trace, tracing


def rehearse(layer: Layer) -> None:
    """Connecting it has tried neither its frozen modes nor its gradient rules."""
    if isinstance(layer, TracedLayer) or TracedFunction in map(type, vars(layer).values()):
        modes = MODES
    elif isinstance(layer, Op):  # A trace of one step.
        modes = {"training": MODES["training"]}
    else:
        return
    shaped = (call for call in layer.calls if layer.can_trace(call.inputs))
    for call in {signature_of([x.node for x in call.inputs]): call for call in shaped}.values():
        for name, mode in modes.items():
            with blamed_on_file(f'the {name} trace of "{layer.given_name or layer.kind}": '):
                explored(partial(_play, layer, call, mode))


def _play(layer: Layer, call: Call, mode: Mode) -> None:
    twin, inputs = working_copy(layer), [x.node for x in call.inputs]
    twin._set_common(trainable=mode.trainable)
    with tracing(Trace(mode.training)) as state:
        outputs = twin.trace(inputs)
    ancestry(outputs)  # Some ops take a wrong operand unseen, and only a walk through the graph meets it.
    if [y.dtype for y in outputs] != [y.node.dtype for y in call.outputs]:
        raise FormatError(f"it gives {signature_of(outputs)}, unlike the layer's other traces.")
    seeds = [(y, variable(y.shape)) for y in (*outputs, *state.losses) if is_float(y.dtype)]
    sources = [x for x in (*inputs, *(each.node for each in twin.own_parameters.values())) if is_float(x.dtype)]
    try:
        gradients(seeds, sources)
    except (ValueError, NotImplementedError) as error:
        # The others may be the original's own: free sizes need not add up, and some layers are for prediction only.
        if isinstance(error, FormatError):
            raise
