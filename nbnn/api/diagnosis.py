"""Works out how a run is going, and the way out if it has gone wrong. It does nothing until it is asked."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nbnn.api.rate_search import STEPS, RateSearch, search_from
from nbnn.backends.reference import evaluate
from nbnn.errors import TrainingError
from nbnn.graph.node import Array, Node
from nbnn.network.layer import Layer
from nbnn.process.locks import new_lock
from nbnn.training.objective.constant_guess import ConstantGuess, constant_guess, penalties_in
from nbnn.training.run import steering
from nbnn.training.run.controller import Controller
from nbnn.training.run.safe_step import safe_step
from nbnn.training.run.verdict import Evidence, Verdict, verdict_on
from nbnn.training.step.fit_step import FitStep

# The mean of an epoch lags, so a run of fewer is judged by parts, of at least so many steps.
_FEWEST_EPOCHS, _MOST_PARTS, _SHORTEST_PART = 4, 8, 10
_SPENT_RATE = 0.05
_BLIND_DIVISOR = 10
_BLOW_UPS = ("diverged", "blown_up")


@dataclass(frozen=True)
class Divergence:
    step: int
    """The first whose loss or weights were not finite, counted from 1."""
    layer: Layer | None
    """None if the fault lies in the loss."""
    layer_name: str | None
    _diagnosis: Diagnosis = field(repr=False)

    @property
    def suggested_rate(self) -> float:
        """The one that `retry` takes by itself. The first use tries rates on copies."""
        return self._diagnosis.suggested_rate()


class Diagnosis:
    def __init__(self, run: Controller) -> None:
        self._run, self._loop = run, run.loop
        self._searching = new_lock()
        self._searched: tuple[object, RateSearch] | None = None

    @property
    def _descends_one_loss(self) -> bool:
        """A step of the user's may be a game, such as a GAN's, whose losses need not fall."""
        return isinstance(self._loop.recipe.step, FitStep)

    @cached_property
    def constant_guess(self) -> ConstantGuess | None:
        recipe = self._loop.recipe
        if not (self._descends_one_loss and self._run.guard.has_same_layers()):
            return None
        return constant_guess(recipe.objective, recipe.training, recipe.validation)

    @property
    def divergence(self) -> Divergence | None:
        found = self._loop.divergence
        return None if found is None else Divergence(found.step, found.layer, found.layer_name, self)

    def verdict(self) -> Verdict | None:
        loop, state = self._loop, self._run.state
        if state == "failed" and (found := loop.divergence) is not None:
            verdict: Verdict | None = Verdict("diverged", f"It diverged at step {found.step:,}.", "retry")
        elif state == "failed" or not self._descends_one_loss or (evidence := self._evidence()) is None:
            return None
        else:
            verdict = self._despite_penalties(evidence)
        can_retry = loop.recipe.training.is_replayable and self._descends_one_loss
        return replace(verdict, remedy=None) if verdict and verdict.remedy == "retry" and not can_retry else verdict

    def _despite_penalties(self, evidence: Evidence) -> Verdict | None:
        """Penalties on weights can keep the loss of a good model above the constant guess."""
        verdict = verdict_on(evidence)
        if verdict is None or verdict.kind != "no_better" or not self._penalties:
            return verdict
        # Only once the loss is at rest does the penalty of the last weights stand for that of the last epoch.
        if not evidence.has_ended or verdict.remedy == "extend":
            return None
        with self._run.thread.between_steps():
            weights = {each.node: value for each, value in self._loop.latest_values().items()}
        penalty = sum(float(each.mean()) for each in evaluate(self._penalties, weights))
        bare = verdict_on(evidence._replace(levels=evidence.levels - penalty, val_losses=evidence.val_losses - penalty))
        return verdict if bare and bare.is_broken else None

    @cached_property
    def _penalties(self) -> list[Node] | None:
        return penalties_in(self._loop.recipe.objective)

    def _evidence(self) -> Evidence | None:
        loop, has_ended = self._loop, not self._run.states.is_active
        record, step = loop.record, loop.log.weights_step(loop.record.step)
        with record.lock:
            if not 0 < step <= record.step:
                return None
            is_restored, first_loss, epochs = step < record.step, record.first_loss, record.curves(record.step)
            count = int(np.searchsorted(epochs["epoch_step"], step, "right"))
            start = int(epochs["epoch_step"][count - 1]) if count >= _FEWEST_EPOCHS else 0
            steps = record.curves(start, record.epoch).step_loss[: step - start].astype(float)
        losses, val_losses = (epochs.by_epoch.get(name, np.empty(0))[:count] for name in ("loss", "val_loss"))
        levels = np.concatenate([losses, _parts(steps, 1) if len(steps) >= _SHORTEST_PART else []]) if start else None
        best = None if is_restored else loop.best.so_far()
        rate, earlier_rate = loop.learning_rate(step), loop.learning_rate(step // 2)
        is_repeatable = loop.recipe.training.is_replayable or count > 1
        return Evidence(
            first_loss=first_loss,
            levels=_parts(steps, _MOST_PARTS) if levels is None else levels,
            losses=losses,
            val_losses=val_losses,
            val_rows=len(loop.recipe.validation),
            guess=self.constant_guess,
            step=step,
            total_steps=record.total_steps,
            has_ended=has_ended,
            is_from_seed=self._run.lineage.is_from_seed,
            best_epoch=best.epoch if best and best.epoch <= count else None,
            can_go_on=is_repeatable and not is_restored and rate > _SPENT_RATE * earlier_rate,
        )

    def safe_step(self) -> int:
        """Where to try again from: before the loss blew up, at the start if nothing was learnt, or else here."""
        loop, verdict = self._loop, self.verdict()
        if verdict is None or not verdict.is_broken:
            return loop.record.step
        if verdict.kind not in _BLOW_UPS:
            return loop.first_step
        guess = self.constant_guess
        return max(safe_step(loop.curves().step_loss, guess and guess.loss), loop.first_step)

    def rate_search(self, step: int | None, steps: int = STEPS) -> RateSearch:
        run, loop = self._run, self._loop
        loop.require_replayable(run.name, "no rates can be tried from its steps")
        run.guard.require_same_layers(run.name, "try rates")
        step = self.safe_step() if step is None else step
        failed_rate = self._failed_rate(step)
        with run.thread.between_steps():
            key, replay = (loop.generation, step, steps, failed_rate), steering.way_to(run, step)
        with self._searching:
            if self._searched is None or self._searched[0] != key:
                self._searched = key, search_from(loop, steering.finite_state(run, replay), steps, failed_rate)
            return self._searched[1]

    def suggested_rate(self, step: int | None = None) -> float:
        loop, verdict = self._loop, self.verdict()
        if not (loop.recipe.training.is_replayable and self._descends_one_loss):
            return float(f"{loop.learning_rate(max(loop.record.step - 1, 0)) / _BLIND_DIVISOR:.3g}")
        search = self.rate_search(step)
        is_old = math.isclose(search.rate, loop.learning_rate(loop.record.step), rel_tol=0.3)
        if verdict and verdict.kind in ("no_better", "stalled") and (is_old or not search.helps):
            raise TrainingError(
                f"The rate is not the cause: none from {search.rates[0]:g} to {search.rates[-1]:g} does much better.\n"
                "Check that the targets belong to their rows, scale the inputs, or try a larger model."
            )
        return search.rate

    def _failed_rate(self, step: int) -> float:
        """The highest since that step, if the loss has blown up."""
        loop, verdict = self._loop, self.verdict()
        if verdict is None or verdict.kind not in _BLOW_UPS:
            return math.inf
        value_of, start = loop.recipe.step.value_of, loop.recipe.optimizer_start
        ranges = loop.log.between(step, loop.record.step)
        rates = (value_of("learning_rate", each["learning_rate"], max(end - 1 - start, 0)) for end, each in ranges)
        return max(rates, default=0) or math.inf


def _parts(losses: Array, most: int) -> Array:
    return np.array([part.mean() for part in np.array_split(losses, min(max(len(losses) // _SHORTEST_PART, 1), most))])
