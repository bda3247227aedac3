"""Makes the packed twin of a model."""

import logging
from typing import TypeVar

from nbnn.backends.device import Device
from nbnn.layers.binary.quantized import Quantized
from nbnn.network.array_match import listed
from nbnn.network.network import Network
from nbnn.network.overrides import refuse_own_builds
from nbnn.packing.flow import float_layers
from nbnn.packing.packed_network import packed_wiring

N = TypeVar("N", bound=Network)

_log = logging.getLogger("nbnn")


def pack_model(spare: Network, kind: type[N], device: Device) -> N:
    """`spare` is a clone, which is taken apart."""
    refuse_own_builds(spare)
    spare.require_runnable()
    spare.initialize()
    packed = kind(*packed_wiring(spare, device), spare.seed)
    packed.given_name = spare.given_name
    # No gradient passes through bits, so training would be silently wrong.
    packed.trainable = False
    if left := [f"{name} ({why})" for name, why in float_layers(packed).items() if isinstance(packed[name], Quantized)]:
        _log.warning("These quantized layers stay in float: %s", listed(left))
    return packed
