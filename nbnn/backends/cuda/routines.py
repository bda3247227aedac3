"""Chooses the form of each kernel, by fixed rules from its shapes, so that every run gives the same bits."""

from collections.abc import Sequence

from nbnn.backends.cuda.folds import FoldLayout
from nbnn.backends.cuda.maps import map_routine
from nbnn.backends.cuda.products import ProductLayout
from nbnn.backends.cuda.source import Routine
from nbnn.compiler.kernel import Kernel
from nbnn.compiler.plan import plan
from nbnn.compiler.splitting import split_folds
from nbnn.graph.program import Program


def routines(program: Program) -> list[Routine]:
    """The launches of one run, in order."""
    return routines_for(plan(program))


def routines_for(kernels: Sequence[Kernel]) -> list[Routine]:
    return [routine for kernel in kernels for routine in _routines_of(kernel.coalesced())]


def _routines_of(kernel: Kernel) -> list[Routine]:
    if not kernel.folds:
        return [map_routine(kernel)]
    layout = ProductLayout.of(kernel) or FoldLayout.of(kernel)
    if layout.parts == 1:
        return [layout.routine(kernel)]
    partial, rest = split_folds(kernel, layout.parts)
    return [layout.routine(partial), *_routines_of(rest)]
