"""Finds the parameters that an optimizer names: for a rate of their own, or to spare them the weight decay."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from nbnn.network.network import Network, Owned
from nbnn.network.parameter import Parameter
from nbnn.training.optimizers.optimizers import Optimizer

T = TypeVar("T")

_MOST_LISTED = 30


def by_parameter(settings: Mapping[str, T], network: Network, what: str) -> dict[Parameter, T]:
    """From settings by the name of a nested model, a layer, a parameter or a PyTorch module. The narrowest counts."""
    layers, parameters = network.wiring.by_name, network.named_parameters()
    groups = {}
    for name in settings:
        by_path = [each.parameter for path, each in parameters.items() if f"{path}.".startswith(f"{name}.")]
        groups[name] = list(dict.fromkeys([*(layers[name].all_parameters() if name in layers else ()), *by_path]))
        if not groups[name]:
            known = _listed(name for name, layer in layers.items() if layer.all_parameters())
            raise ValueError(f"{what} names {name!r}, but the layers and models that have weights are: {known}.")
    widest_first = sorted(groups, key=lambda name: -len(groups[name]))
    return {parameter: settings[name] for name in widest_first for parameter in groups[name]}


def rate_factors(optimizer: Optimizer, network: Network) -> dict[Parameter, float]:
    return by_parameter(optimizer.rate_factors, network, "rate_factors") if optimizer.rate_factors else {}


def spared_from_decay(optimizer: Optimizer, network: Network) -> frozenset[Parameter]:
    if not (patterns := optimizer.no_weight_decay):
        return frozenset()
    named = network.named_parameters()
    spared = frozenset(
        owned.parameter
        for name, owned in named.items()
        if any(re.search(pattern, each) for pattern in patterns for each in (name, _keras_name(owned)))
    )
    if not spared:
        raise ValueError(
            f"{list(patterns)} would exclude nothing from weight decay, since the parameters are: {_listed(named)}."
        )
    return spared


def _keras_name(owned: Owned) -> str:
    if owned.layer.family == "embedding" or owned.role.startswith("embedding"):
        return "embeddings"
    if "weight_hh" in owned.role:
        return "recurrent_kernel"
    return next((theirs for ours, theirs in (("weight", "kernel"), ("bias", "bias")) if ours in owned.role), owned.role)


def _listed(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:_MOST_LISTED] + ["..."] * (len(listed) > _MOST_LISTED))
