"""How a Module starts parameters, and which it decays. MXNet's customs hold for those that come from MXNet."""

import numpy as np

from nbnn.formats.mxnet.initializers import UNNAMED
from nbnn.layers import Operator, Weight
from nbnn.network import initializers
from nbnn.network.initializers import Initializer
from nbnn.network.network import Network, Owned
from nbnn.network.parameter import Parameter


def initialize(network: Network, chosen: Initializer | None) -> None:
    """Draw the parameters that have no value. After an error they still have none."""
    missing = {each: place for place, each in enumerate(network.all_parameters()) if each.latest is None}
    try:
        for name, owned in network.named_parameters().items():
            if owned.parameter in missing and (replacement := _replacement(name, owned, chosen)):
                owned.parameter.draw(np.random.default_rng([network.seed, missing[owned.parameter]]), replacement)
        if missing:
            network.initialize()
    except BaseException:
        for parameter in missing:
            parameter.value = None
        raise


def _replacement(name: str, owned: Owned, chosen: Initializer | None) -> Initializer | None:
    """For the parameter's own initializer, if it does not keep that."""
    parameter = owned.parameter
    if parameter.kind != "learned" or parameter.symbol_names_initializer:
        return None
    if isinstance(owned.layer, Operator):
        is_default = not isinstance(parameter.initializer, initializers.Constant)
    else:
        is_default = parameter.initializer == initializers.get("glorot_uniform")
    if chosen is not None:
        return chosen if is_default or name.endswith("weight") or "weight" in owned.role else None
    return UNNAMED if is_default and parameter.symbol_names_initializer is False else None


def decayed_parameters(network: Network) -> set[Parameter]:
    """All but biases. MXNet tells by the end of a name."""

    def decays(name: str, owned: Owned) -> bool:
        if owned.parameter.given_name or isinstance(owned.layer, Operator | Weight):
            return name.endswith(("_weight", "_gamma"))
        return not any(word in owned.role for word in ("bias", "beta"))

    return {owned.parameter for name, owned in network.named_parameters().items() if decays(name, owned)}
