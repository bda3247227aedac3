"""Imports a PyTorch module, and checks the result against it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nbnn.api.model import Model
from nbnn.backends import selection
from nbnn.errors import FormatError, ShapeError
from nbnn.formats.importing.wirer import require_known
from nbnn.graph.array_copies import in_c_order
from nbnn.graph.dtype import stored_as
from nbnn.graph.node import Array, variable
from nbnn.network.network import Network
from nbnn.network.trace import Trace
from nbnn.process.collector import collector_paused
from nbnn.runtime.calls import CompiledCall, trace_inference
from nbnn.runtime.store import DeviceParameters

if TYPE_CHECKING:
    from nbnn.formats.torch.importer import TorchImport, Trial

_TOLERANCE, _WORST = 1e-4, 1e-2
_ROUNDINGS = 8
"""How many times PyTorch's own rounding error a difference may be, where that error is the larger."""


@collector_paused()
def from_torch(module: Any, example: Any, *, device: str = "auto") -> Model:
    """A model that computes what a `torch.nn.Module` does, with copies of its weights. The module stays as it is.

    `example` is what the module is called on: an array or a tensor, a tuple of arguments, or a dict of keyword
    arguments such as a tokenizer's output. `module.load_state_dict(model.state_dict())` takes the weights back.
    """
    # PyTorch is an extra.
    from nbnn.formats.torch.importer import TorchImport

    imported = TorchImport(module, example)
    network, pinned = imported.networks()
    model = Model(network.inputs, network.outputs, seed=0, device=device)
    model.given_name = imported.title
    require_known(model, imported.title)
    checked, store = pinned or model, DeviceParameters(selection.choose(device).device)
    # One by one, each weight is put in the order of computing, so that the device needs no second copy of them all.
    for parameter in checked.all_parameters():
        if (value := parameter.value) is not None:
            parameter.value = value = value if value.flags.c_contiguous else in_c_order(value, value.dtype)
            store.buffers[parameter.node] = store.device.borrow(value)
    for trial in imported.trials:
        shapes = ", ".join(str(x.shape) for x in trial.inputs)
        try:
            _compare(model.output_names, _outputs(checked, store, trial.inputs), imported, trial)
        except (ShapeError, FormatError) as error:
            raise FormatError(f"{imported.title} cannot be imported: for inputs of {shapes}, {error}") from None
    return model


def _outputs(network: Network, store: DeviceParameters, inputs: Sequence[Array]) -> list[Array]:
    arrays = [np.atleast_1d(x).astype(stored_as(x.dtype)) for x in inputs]
    nodes = [variable(x.shape, x.dtype) for x in arrays]
    # With a trace, it is not taken for a prediction, which would keep a rearranged copy of the weights.
    call = CompiledCall(store, nodes, trace_inference(network.trace, nodes), Trace())
    call.forward(arrays)
    return call.outputs(on_gpu=False)


def _compare(names: Sequence[str], ours: Sequence[Array], imported: "TorchImport", trial: "Trial") -> None:
    for place, (name, mine, theirs) in enumerate(zip(names, ours, trial.results, strict=False)):
        # A module that ends in `squeeze()` drops a batch of one row, and the model keeps it.
        if mine.squeeze().shape != theirs.squeeze().shape:
            problem = f"has the shape {mine.shape}, and PyTorch's {theirs.shape}"
        else:
            if (difference := _difference(mine.reshape(theirs.shape), theirs)) <= _TOLERANCE:
                continue
            exact = imported.in_float64(trial)
            if exact and difference <= min(_ROUNDINGS * _difference(theirs, exact[place]), _WORST):
                continue
            problem = f"differs from PyTorch's by {difference:.2g} of its largest value"
        raise FormatError(
            f'the output "{name}" {problem}.\n'
            "The module may depend on what torch.export cannot see, such as earlier calls or values in NumPy."
        )


def _difference(mine: Array, theirs: Array) -> float:
    """As a share of the largest value. Numbers near float32's limit stand for masked ones, and must agree as such."""
    is_plain, wide = abs(theirs.astype(float)) < 1e30, theirs.astype(float)
    if not np.allclose(mine[~is_plain], theirs[~is_plain], equal_nan=True):
        return np.inf
    largest = abs(wide[is_plain]).max(initial=1e-30)
    return float(np.nan_to_num(abs(mine[is_plain] - wide[is_plain]).max(initial=0) / largest, nan=np.inf))
