"""Bits packed into int32 words, and products of them by xor and popcount.

For n values of -1 or +1, held as the bits 0 and 1, the dot product is n - 2 * (the number of bits that differ).
"""

from collections.abc import Sequence

import numpy as np

from nbnn.graph.build_context import building
from nbnn.graph.dtype import INT32
from nbnn.graph.elementwise import where
from nbnn.graph.movement import pad, reshape
from nbnn.graph.node import Node
from nbnn.graph.products import contract, labels
from nbnn.graph.shapes import ceil_div
from nbnn.graph.windows import Padding, plan_windows, slide

WORD_BITS = 32

_BIT_VALUES = (np.uint32(1) << np.arange(WORD_BITS, dtype=np.uint32)).view(INT32)


def pack_bits(bits: Node) -> Node:
    """(..., count) booleans -> (..., words). The first goes into the lowest bit, and spare bits are 0."""
    *lead, count = bits.shape
    with building(wraps=True):
        if count <= WORD_BITS:
            return where(bits, _BIT_VALUES[:count], 0).sum(-1, keepdims=True)
        words = ceil_div(count, WORD_BITS)
        whole = pad(bits, [(0, 0)] * len(lead) + [(0, words * WORD_BITS - count)])
        return where(reshape(whole, (*lead, words, WORD_BITS)), _BIT_VALUES, 0).sum(-1)


def differing_dense(x: Node, weight: Node) -> Node:
    """(..., words) and (words, units) -> how many bits differ, (..., units)."""
    rows = labels("row", x.ndim - 1)
    return contract(x, [*rows, "k"], weight, "kn", [*rows, "n"], "differing_bits")


def differing_conv(
    x: Node,
    kernel: Node,
    strides: int | Sequence[int] = 1,
    padding: Padding = "valid",
    dilation: int | Sequence[int] = 1,
) -> Node:
    """(batch, *lengths, words) and (*window, words, filters) -> how many bits differ. Padding is bits of 0."""
    windows = plan_windows(x.shape[1:-1], kernel.shape[:-2], strides, padding, dilation)
    places, taps = labels("place", len(windows)), labels("tap", len(windows))
    return contract(
        slide(x, windows), ["n", *places, *taps, "i"], kernel, [*taps, *"io"], ["n", *places, "o"], "differing_bits"
    )
