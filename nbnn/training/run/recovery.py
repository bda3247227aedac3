"""After a run has diverged: finds its last good weights, the layer at fault, and what to advise."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbnn.network.layer import Layer
from nbnn.training.run.changes import ChangeLog
from nbnn.training.step import divergence
from nbnn.training.step.checkpoints import Checkpoint, all_finite
from nbnn.training.step.engine import Engine
from nbnn.training.step.programs import StepGraph
from nbnn.training.step.recipe import Recipe
from nbnn.training.step.replay import Replay
from nbnn.training.step.timetable import Timetable


@dataclass(frozen=True)
class Recovery:
    """It replays steps on the run's own engine, whose state is lost anyway."""

    recipe: Recipe
    graph: StepGraph
    engine: Engine
    timetable: Timetable
    log: ChangeLog
    compiler_lock: "threading.RLock"

    def last_finite(self, kept: Sequence[Checkpoint], step: int) -> Checkpoint:
        """The latest state up to `step` with finite weights, or else the one that training last started from."""
        first, *later = kept[max((place for place, each in enumerate(kept) if each.is_jump), default=0) :]
        good = next((each for each in reversed(later) if each.step <= step and self._is_finite(each)), first)
        # Weights that no loss depends on, such as running statistics, may have been lost long before.
        tried, bad = step, step + 1
        while good.step < tried and self._is_finite(good) and self.recipe.training.is_replayable:
            state = self._replayed(good, tried)
            good, bad = (state, bad) if self._is_finite(state) else (good, tried)
            tried = (good.step + bad) // 2
        return good

    def culprit(self, good: Checkpoint, *, is_bad_itself: bool) -> Layer | None:
        """`is_bad_itself` says that the loss of these very weights was not finite."""
        network, timetable, engine = self.recipe.objective.network, self.timetable, self.engine
        if not self._is_finite(good):
            return divergence.with_bad_weights(network, good.values)[0]
        after = good if is_bad_itself else self._replayed(good, good.step + 1)
        suspect = after if self._is_finite(after) else good
        engine.write(suspect)
        forward = self.graph.forward(timetable.batch_at(timetable.position_of(suspect.step)))
        layer = divergence.first_bad_output(engine, forward, timetable, suspect.step)
        if layer is None and suspect is not after:
            layer = divergence.first_bad_gradient(engine, forward, timetable, suspect.step)
            return divergence.with_bad_weights(network, after.values)[0] if layer is None else layer
        return layer

    def remedy(self, good: Checkpoint) -> str:
        """Weights that are not finite even after going back were so from the start."""
        named, values = self.recipe.objective.network.named_parameters(), good.values
        if broken := [f'"{name}"' for name, each in named.items() if not np.isfinite(values[each.parameter]).all()]:
            others = f" and {len(broken) - 1} more" if broken[1:] else ""
            return f"Before the run, {broken[0]}{others} already held NaN or infinity. Load other weights, or reset()."
        if not self.recipe.training.is_replayable:
            return "Lower the learning rate, or scale the data, and fit again."
        return "Lower the learning rate, or scale the data. run.retry() goes back, finds a rate and goes on."

    def _is_finite(self, state: Checkpoint) -> bool:
        return all_finite(state.values, self.graph.trained)

    def _replayed(self, start: Checkpoint, step: int) -> Checkpoint:
        replay = Replay(start, self.log.between(start.step, step), self.timetable)
        return replay.play(self.engine, self.compiler_lock)
