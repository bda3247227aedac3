"""All that a process needs to train any trial of a sweep. A cluster's workers get it once each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nbnn import display
from nbnn.api.cloning import clone_network
from nbnn.api.fitting import adapted
from nbnn.api.model import Model
from nbnn.api.sweeping.grid import Arguments
from nbnn.graph.node import Array
from nbnn.layers.network import is_as_drawn
from nbnn.layers.parameter import settle
from nbnn.runtime.locks import new_lock
from nbnn.runtime.store import present_values
from nbnn.training.callbacks import Callbacks, checked_callbacks
from nbnn.training.changes import checked_plan
from nbnn.training.course import Past
from nbnn.training.recipe import Recipe
from nbnn.training.scheduler import SCHEDULER

# `build` need not be safe for threads, and only one copy of the data is in the making at a time.
_preparing = new_lock()


class Prepared(NamedTuple):
    """A trial before its first step."""

    model: Model
    recipe: Recipe
    past: Past
    callbacks: Callbacks


@dataclass
class Study:
    name: str
    build: Callable[..., Model]
    trials: list[Arguments]
    x: Any
    y: Any
    seed: int | None
    """For `fit`, and for the models that `build` gives none."""
    split_seed: int | None = None
    """What decides the validation rows: the seed of the first model."""
    _arrays: dict[tuple[bool, int], Array] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arrays": {}}

    def prepare(self, number: int) -> Prepared:
        """Build the trial's model, and let `fit` check its arguments and make its recipe, but take no step."""
        arguments = self.trials[number].of_fit()
        callbacks, changes = checked_callbacks(arguments.pop("callbacks", None)), arguments.pop("changes", None)
        with _preparing, display.unlisted_runs():
            model = self._model(number)
            arguments = {"seed": self.seed} | arguments | {"changes": {0: {"stop": True}}}
            run = model.fit(self.x, self.y, **arguments, callbacks=callbacks.early_stopping)
            run.join()
            forget(run)
            recipe, timetable = run._recipe, run._record.timetable
            self._share_arrays(recipe)
        if run.state == "failed":
            raise ValueError(run.progress().error)
        past = Past.empty(recipe, timetable, checked_plan(changes, 0, timetable.steps))
        return Prepared(model, recipe, past, callbacks)

    def _model(self, number: int) -> Model:
        built = self.build(**self.trials[number].build)
        if not isinstance(built, Model):
            raise TypeError(f"build must return a model, such as nbnn.Sequential([...]), but returned {built!r}.")
        # Layers that were made outside `build` would be trained by all trials at once.
        settle(built.all_parameters(), write=False)
        model = clone_network(built, present_values(built.all_parameters()))
        if not model._seed_was_given:
            if self.split_seed is None and self.seed is None:
                self.seed = model.seed
            model.seed = next(seed for seed in (self.seed, self.split_seed) if seed is not None)
        if self.split_seed is None:
            self.split_seed = model.seed
        if model.seed != self.split_seed:
            self._draw_and_reseed(model, self.split_seed, self.trials[number].fit.get("validation_split"))
        return model

    def _draw_and_reseed(self, model: Model, split_seed: int, validation_split: Any) -> None:
        """Its weights come from its own seed, once vocabularies have set their shapes, and its rows from the other."""
        own_seed, model.seed = model.seed, split_seed
        with adapted(model, self.x, validation_split):
            for parameter in filter(is_as_drawn, model.all_parameters()):
                parameter.value = None
        model.seed = own_seed
        model.initialize()
        model.seed = split_seed

    def _share_arrays(self, recipe: Recipe) -> None:
        """Each `fit` copies the data. Trials whose copies are alike keep one between them."""
        for side, examples in enumerate((recipe.training, recipe.validation)):
            for place, array in enumerate(examples.arrays):
                if not isinstance(array.base, np.memmap):
                    kept = self._arrays.get(key := (bool(side), place), array)
                    alike = kept is array or (kept.dtype == array.dtype and np.array_equal(kept, array))
                    examples.arrays[place] = self._arrays[key] = kept if alike else array


def forget(run: Any) -> None:
    """Take a run that has ended out of `nbnn.runs()`. If it failed, its trial tells."""
    with SCHEDULER.lock:
        SCHEDULER._all = [each for each in SCHEDULER._all if each() is not run]
        SCHEDULER.unreported = [each for each in SCHEDULER.unreported if each.job() is not run]
