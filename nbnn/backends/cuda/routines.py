"""Chooses the form of each kernel, by fixed rules from its shapes, so that every run gives the same bits.

A small kernel's time is that of its `waits`: the trips to memory that a thread makes one after another.
"""

import math

from nbnn.backends.cuda.folds import FoldLayout
from nbnn.backends.cuda.maps import MapLayout
from nbnn.backends.cuda.products import ProductLayout
from nbnn.compiler.kernel import Kernel

LAUNCH_WAITS = 4

Layout = MapLayout | FoldLayout | ProductLayout


def own_layout(kernel: Kernel) -> Layout:
    """For a kernel that is spread over the whole GPU."""
    return (ProductLayout.of(kernel) or FoldLayout.of(kernel)) if kernel.folds else MapLayout()


def own_waits(kernel: Kernel) -> float:
    layout = own_layout(kernel)
    return layout.waits(kernel) + (LAUNCH_WAITS + 1) * (layout.parts > 1)


def chunk_layout(kernel: Kernel, chunks: int) -> MapLayout | FoldLayout:
    """Block n takes the nth of `chunks` equal stretches of the first axis."""
    return FoldLayout.in_chunks(kernel, chunks) if kernel.folds else MapLayout(math.prod(kernel.outer) // chunks)
