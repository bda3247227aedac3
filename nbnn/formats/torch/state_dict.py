"""A network's parameters under PyTorch's names."""

from typing import Any

from nbnn.graph.dtype import INT32
from nbnn.layers.aten.bookkeeping import STATE_DICT
from nbnn.layers.aten.operator import TorchOperator
from nbnn.network.network import Network

TORCH_ROLES = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_var": "running_var"}
COUNTER = "num_batches_tracked"


def noted(network: Network, subject: str) -> list[Any]:
    """What imported modules have noted: "tied", "omitted" or "empty"."""
    notes = (each for each in network.wiring.names if isinstance(each, TorchOperator) and each.op == STATE_DICT)
    return [entry for note in notes for entry in note.attributes.get(subject, ())]


def state_dict_of(network: Network) -> dict[str, Any]:
    # PyTorch is an extra.
    import torch

    arrays, state = Network.get_params(network), {}
    for name, (layer, role, parameter) in network.named_parameters().items():
        key = name if parameter.given_name else f"{network.wiring.names[layer]}.{TORCH_ROLES.get(role, role)}"
        tensor = torch.from_numpy(arrays[name])
        state[key] = tensor.long() if parameter.dtype == INT32 or key.endswith(COUNTER) else tensor
    state |= {name: state[own] for name, own in noted(network, "tied") if own in state}
    state |= {name: torch.empty(shape) for name, shape in noted(network, "empty")}
    omitted = noted(network, "omitted")
    return {name: tensor for name, tensor in state.items() if name not in omitted}
