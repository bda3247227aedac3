"""The bit widths of quantized layers, and the room that their weights truly take."""

from collections.abc import Sequence

from nbnn.layers.binary.activations import FLOAT_BITS, QActivation
from nbnn.layers.binary.packed import Packed, PackedSign
from nbnn.layers.binary.quantized import Quantized
from nbnn.network.layer import Layer
from nbnn.views.graph.numbers import memory
from nbnn.views.wording import counted


def width_tags(layers: Sequence[Layer]) -> list[str]:
    """Such as "1 bit" and "4 kB in float". Weights that train are floats, however few bits they count for."""
    widths = sorted({_bits(layer) for layer in layers} - {FLOAT_BITS})
    if not widths:
        return []
    tags = [", ".join([*map(str, widths[:-1]), counted(widths[-1], "bit")])]
    held = (each for layer in layers for each in layer.own_parameters.values() if each.kind != "private")
    if size := sum(each.node.size * each.dtype.itemsize for each in held):
        is_packed = any(isinstance(layer, Packed | PackedSign) for layer in layers)
        tags.append(f"{memory(size)} {'packed' if is_packed else 'in float'}")
    return tags


def _bits(layer: Layer) -> int:
    if isinstance(layer, Quantized | QActivation):
        return layer.bits
    return 1 if isinstance(layer, Packed | PackedSign) else FLOAT_BITS
