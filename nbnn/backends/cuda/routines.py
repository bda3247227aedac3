"""Chooses the form of each kernel, by fixed rules from its shapes, so that every run gives the same bits."""

from collections.abc import Sequence
from typing import NamedTuple

from nbnn.backends.cuda.folds import FoldLayout
from nbnn.backends.cuda.maps import map_routine
from nbnn.backends.cuda.products import ProductLayout
from nbnn.backends.cuda.source import Routine
from nbnn.compiler.kernel import Kernel
from nbnn.compiler.loop import Loop, Step
from nbnn.compiler.plan import plan
from nbnn.compiler.splitting import split_folds
from nbnn.graph.program import Program


class Repeated(NamedTuple):
    loop: Loop
    routines: "list[Routine | Repeated]"


def routines(program: Program) -> list[Routine]:
    """The routines of one run, in order. Those in a loop stand once."""
    return flattened(routines_for(plan(program)))


def routines_for(steps: Sequence[Step]) -> list[Routine | Repeated]:
    found: list[Routine | Repeated] = []
    for step in steps:
        found += (
            [Repeated(step, routines_for(step.steps))] if isinstance(step, Loop) else _routines_of(step.coalesced())
        )
    return found


def flattened(steps: Sequence[Routine | Repeated]) -> list[Routine]:
    return [each for step in steps for each in (flattened(step.routines) if isinstance(step, Repeated) else [step])]


def _routines_of(kernel: Kernel) -> list[Routine]:
    if not kernel.folds:
        return [map_routine(kernel)]
    layout = ProductLayout.of(kernel) or FoldLayout.of(kernel)
    if layout.parts == 1:
        return [layout.routine(kernel)]
    partial, rest = split_folds(kernel, layout.parts)
    return [layout.routine(partial), *_routines_of(rest)]
