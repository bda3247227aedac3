"""Tries learning rates: each for a few steps, from the same weights and on the same batches."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import dropwhile, islice, takewhile
from typing import Any

import numpy as np

from nbnn import display
from nbnn.data.in_memory import InMemory
from nbnn.display import Displayable
from nbnn.errors import DataError, TrainingError
from nbnn.graph.node import Array
from nbnn.runtime.store import present_values
from nbnn.training.run.placement import Placement
from nbnn.training.run.prepared_run import Past
from nbnn.training.run.training_loop import TrainingLoop
from nbnn.training.run.verdict import figure
from nbnn.training.step.checkpoints import Checkpoint
from nbnn.training.step.engine import Engine
from nbnn.training.step.fit_step import FitStep
from nbnn.training.step.programs import StepGraph
from nbnn.training.step.recipe import Recipe
from nbnn.training.step.replay import Replay
from nbnn.training.step.timetable import Timetable

STEPS = 100
# The rates are 1 and 3 times the powers of ten, and have the numbers of half decades.
_LOWEST, _USUAL, _HIGHEST = -40, -6, 4
_SPIKE = 4
# Shares of a loss.
_TIE, _NO_CHANGE = 0.02, 0.005
_MOST_BYTES_FROM_SOURCE = 2**28


@dataclass(frozen=True, eq=False)
class RateSearch(Displayable):
    """What `find_learning_rate` returns."""

    rate: float
    """The one to train with: `best_rate`, or a third of it where that is close to blowing up."""
    best_rate: float
    rates: Array
    losses: Array
    """For each of `rates`, the mean loss in the second half of its trial. It is infinite where the loss blew up."""
    untrained_loss: float
    """The same at a rate of 0."""
    steps: int
    """The length of each trial."""

    @property
    def helps(self) -> bool:
        """Whether any rate lowered the loss."""
        return bool(self.losses.min() < self.untrained_loss - _NO_CHANGE * abs(self.untrained_loss))

    def plot(self) -> Any:
        """The loss against the rate, as a matplotlib figure."""
        return display.plot_rates(self)

    def __str__(self) -> str:
        best, blown = np.searchsorted(self.rates, self.best_rate), self.rates[np.isinf(self.losses)]
        limit = f" It blew up at {blown[0]:g}." if len(blown) else ""
        if not self.helps:
            return f"No rate lowered the loss in {self.steps:,} steps, and {self.rate:g} did no harm.{limit}"
        fall = f"{self.best_rate:g} took the loss from {figure(self.untrained_loss)} to {figure(self.losses[best])}"
        return f"Use a rate of {self.rate:g}. In {self.steps:,} steps, {fall}.{limit}"

    def __repr__(self) -> str:
        return f"<RateSearch: {self}>"


def search_for(recipe: Recipe, placement: Placement, steps: int) -> RateSearch:
    """From the weights that the recipe's network has, which nobody else may be using."""
    recipe.step.network.initialize()
    values = present_values(recipe.step.network.all_parameters())
    recipe = replace(_on_arrays(recipe, steps), validation=InMemory.of([])).seeded(values)
    timetable = recipe.timetable(None, steps)
    loop = TrainingLoop(recipe, StepGraph(recipe, timetable), Past.empty(recipe, timetable, {}), placement)
    return search_from(loop, Checkpoint(0, values, None), steps)


def search_from(loop: TrainingLoop, start: Checkpoint, steps: int, failed_rate: float = math.inf) -> RateSearch:
    """On buffers of its own. No rate as high as `failed_rate` is tried."""
    if not isinstance(loop.recipe.step, FitStep):
        raise TypeError("Rates are compared by the loss that they reach, which says little about a step of your own.")
    engine, timetable = loop.spare_engine(), replace(loop.record.timetable, steps=start.step + steps)
    trial = _Trial(engine, loop.placement.compiler_lock, start, timetable)
    try:
        unchanged = trial.losses(0, math.inf)
        if problem := engine.problem():
            raise DataError(problem.message)
        if unchanged is None:
            raise TrainingError("The loss is not finite even before training, so no learning rate can help.")
        # Scaled by the spread too, since a loss of the user's may lie around 0.
        limit = unchanged.max() + (_SPIKE - 1) * max(abs(unchanged.max()), np.ptp(unchanged), 1e-3)
        highest = max((each for each in range(_LOWEST, _HIGHEST + 1) if _rate(each) < failed_rate), default=_LOWEST)
        untrained = _score(unchanged)
        tried = _walk(lambda rung: _score(trial.losses(_rate(rung), limit)), untrained, highest)
    finally:
        engine.rest()
    rates, losses = np.array([_rate(rung) for rung in tried]), np.array(list(tried.values()))
    rate, best_rate = map(_rate, _chosen(tried))
    return RateSearch(rate, best_rate, rates, losses, untrained, steps)


@dataclass(frozen=True)
class _Trial:
    engine: Engine
    compiler_lock: "threading.RLock"
    start: Checkpoint
    timetable: Timetable

    def losses(self, rate: float, limit: float) -> Array | None:
        """None as soon as one is not below the limit."""
        replay = Replay(self.start, [(self.timetable.steps, {"learning_rate": rate})], self.timetable)
        found = []
        for rows in replay.measures(self.engine, self.compiler_lock):
            found.append(rows[:, 0].astype(float))
            if not (np.abs(found[-1]) < math.inf).all() or (found[-1] > limit).any():
                return None
        return np.concatenate(found)


def _rate(rung: int) -> float:
    return float(f"{3 if rung % 2 else 1}e{rung // 2}")


def _score(losses: Array | None) -> float:
    return math.inf if losses is None else float(losses[len(losses) // 2 :].mean())


def _walk(score_at: Callable[[int], float], untrained: float, highest: int) -> dict[int, float]:
    """Down from a usual rate until one is clearly too low, and up from there until one blows up."""
    tried: dict[int, float] = {}
    noise = _NO_CHANGE * abs(untrained)
    for rung in range(min(_USUAL, highest), _LOWEST - 1, -1):
        tried[rung] = score_at(rung)
        gain, best_gain = untrained - tried[rung], untrained - min(tried.values())
        if abs(gain) <= noise or 0 < gain < best_gain / 2:
            break
    if math.isinf(min(tried.values())):
        raise TrainingError(f"The loss blows up at every rate down to {_rate(_LOWEST):g}. Scale the data.")
    for rung in range(max(tried) + 1, highest + 1):
        if math.isinf(max(tried.values())):
            break
        tried[rung] = score_at(rung)
    return dict(sorted(tried.items()))


def _chosen(tried: dict[int, float]) -> tuple[int, int]:
    """The one to use, and the best. Of neighbours that tie, the highest is the first to leave a plateau."""
    # Beyond a blow-up, success is luck.
    from_first_stable = dropwhile(lambda rung: math.isinf(tried[rung]), tried)
    stable = {rung: tried[rung] for rung in takewhile(lambda rung: math.isfinite(tried[rung]), from_first_stable)}
    best = min(stable, key=stable.__getitem__)
    tie = stable[best] + _TIE * abs(stable[best])
    while stable.get(best + 1, math.inf) <= tie:
        best += 1
    # A long run stands less than a short one.
    return best if best + 2 in stable else best - 1, best


def _on_arrays(recipe: Recipe, steps: int) -> Recipe:
    """A source's first batches are kept, so that every trial gets the same. Those of another shape are left out."""
    source = recipe.training
    if source.is_replayable:
        return recipe
    most = min(steps, max(_MOST_BYTES_FROM_SOURCE // sum(each.nbytes for each in source.arrays), 1))
    batches = list(islice(source.survey("find_learning_rate", "give it arrays"), most))
    alike = [each for each in batches if [x.shape[1:] for x in each] == [x.shape[1:] for x in batches[0]]]
    arrays = [np.concatenate(parts) for parts in zip(*alike, strict=True)]
    return replace(recipe, training=InMemory.of(arrays), batch_size=len(source), shuffle=False)
