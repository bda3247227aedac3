"""Chooses the form of each kernel, by fixed rules from its shapes and the card, so that every run gives the same bits.

A small kernel's time is that of its `waits`: the trips to memory that a thread makes one after another.
"""

import math

from nbnn.backends.cuda.card import Card
from nbnn.backends.cuda.folds import FoldLayout
from nbnn.backends.cuda.maps import MapLayout
from nbnn.backends.cuda.products import ProductLayout
from nbnn.backends.cuda.scatters import ScatterLayout
from nbnn.backends.cuda.score_folds import ScoreFold
from nbnn.backends.cuda.score_tiles import ScoreLayout
from nbnn.backends.cuda.tensor_cores import TensorLayout
from nbnn.compiler.kernel import Kernel

LAUNCH_WAITS = 4

Layout = MapLayout | FoldLayout | ProductLayout | ScatterLayout | ScoreLayout


def own_layout(kernel: Kernel, card: Card) -> Layout:
    """For a kernel that is spread over the whole GPU."""
    if isinstance(kernel, ScoreFold):
        return ScoreLayout.of(kernel, card)
    if product := ProductLayout.of(kernel, card):
        return (TensorLayout.instead_of(product, kernel, card) or product).in_parts(kernel, card)
    if kernel.folds:
        return FoldLayout.of(kernel, card)
    return ScatterLayout.of(kernel, card) or MapLayout()


def own_waits(kernel: Kernel, layout: Layout) -> float:
    return layout.waits(kernel) + (LAUNCH_WAITS + 1) * (layout.parts > 1)


def chunk_layout(kernel: Kernel, chunks: int) -> MapLayout | FoldLayout:
    """Block n takes the nth of `chunks` equal stretches of the first axis."""
    return FoldLayout.in_chunks(kernel, chunks) if kernel.folds else MapLayout(math.prod(kernel.outer) // chunks)
