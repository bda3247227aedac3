"""Runs together with their forks, as a saved notebook keeps them."""

from collections.abc import Hashable, Sequence

from nbnn.api.comparison import compare
from nbnn.api.run import Run
from nbnn.training.run.states import ACTIVE
from nbnn.views.comparison.overlay import Overlay
from nbnn.views.run.still import run_still
from nbnn.views.still import Still


def with_forks(runs: Sequence[Run]) -> list[Run]:
    return [each for run in runs for each in (run, *with_forks(list(run.forks)))]


def family_still(runs: Sequence[Run]) -> Still:
    """Of several, the curves are overlaid, above a table of the settings that differ and of the results."""
    if len(family := with_forks(runs)) == 1:
        return run_still(family[0])
    comparison = compare(*family)
    curves = Overlay(comparison).still()
    return Still(repr(family[0]), curves.svg, curves.png).with_details(repr(comparison))


def family_edition(runs: Sequence[Run]) -> Hashable:
    """None while one is active: a new still makes JupyterLab rebuild the widget, which would flicker in mid-run."""
    family = with_forks(runs)
    if any(run.state in ACTIVE for run in family):
        return None
    return (len(family), *((run.step, run.generation, len(run.changes)) for run in family))
