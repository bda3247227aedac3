"""Spots the settings with which PyTorch's weights load without complaint, and then compute something else."""

from collections.abc import Collection

import numpy as np

from nbnn.layers.normalization import BatchNormalization
from nbnn.network.array_match import listed
from nbnn.network.layer import Layer
from nbnn.network.network import Network


def doubtful_settings(network: Network, loaded: Collection[str]) -> list[str]:
    """A sentence for each kind. `loaded` names the parameters that come from PyTorch."""
    layers = {each.layer for name, each in network.named_parameters().items() if name in loaded}
    names = network.wiring.names
    norms = [name for layer, name in names.items() if layer in layers and _has_keras_epsilon(layer)]
    shifted = [
        name for layer, name in names.items() if (layer in layers or layer.family == "pooling") and _is_shifted(layer)
    ]
    problems = {
        "PyTorch's norms have epsilon=1e-5 unless told otherwise, but these layers have 1e-3": norms,
        'With a stride, padding="same" can pad one side more than the other, which PyTorch never does. '
        "Give these layers padding=kernel_size // 2": shifted,
    }
    return [f"{problem}: {listed(culprits)}" for problem, culprits in problems.items() if culprits]


def _has_keras_epsilon(layer: Layer) -> bool:
    return bool(layer.settings.get("epsilon") == BatchNormalization.epsilon)


def _is_shifted(layer: Layer) -> bool:
    settings = layer.settings
    if settings.get("padding") != "same":
        return False
    window = np.asarray(settings.get("kernel_size") or settings.get("pool_size", 1))
    strides = np.asarray(settings.get("strides") or window)
    return bool(((strides > 1) & (window > 2)).any())
