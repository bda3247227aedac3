"""All that a process needs to train any trial of a sweep. A cluster's workers get it once each."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from nbnn.api.fit_setup import prepare
from nbnn.api.model import Model
from nbnn.data.batches import Parts, Signature, is_source
from nbnn.data.image_folder import ImageFolder
from nbnn.data.kinds import validation_parts
from nbnn.data.lazy_rows import is_lazy
from nbnn.data.snapshots import Snapshot
from nbnn.graph.node import Array
from nbnn.network.copies import clone_network
from nbnn.network.parameter import settle
from nbnn.process.locks import new_lock
from nbnn.runtime.store import present_values
from nbnn.sweeps.grid import Arguments, Settings, require_one_loss
from nbnn.training.run.prepared_run import PreparedRun
from nbnn.training.step.recipe import Recipe

# `build` need not be safe for threads, and only one copy of the data is in the making at a time.
_preparing = new_lock()


class Prepared(NamedTuple):
    """A trial before its first step."""

    model: Model
    run: PreparedRun


@dataclass
class Study:
    name: str
    build: Callable[..., Model]
    trials: list[Arguments]
    x: Any
    y: Any
    seed: int | None
    """For `fit`, and for the models that `build` gives none."""
    snapshot: Snapshot | None = None
    """Of the arguments, in the process that took it."""
    ranking_loss: Settings | None = None
    """What the first trial was compiled with, if trials are ranked by their loss."""
    _arrays: dict[tuple[bool, int], Array] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arrays": {}, "snapshot": None}

    def prepare(self, number: int) -> Prepared:
        """Build the trial's model, and check the arguments of its `fit`."""
        with _preparing:
            if self.snapshot is not None:
                self.snapshot.require_unchanged()
            model = self._model(number)
            arguments = self.trials[number].of_fit(model)
            self._refuse_sources(Signature.of(model), arguments.get("validation_data"))
            own = {"x": self.x, "y": self.y, "seed": self.seed, "name": f"{self.name}, trial {number}"}
            run = prepare(model, model._with_compiled((Model.fit.__kwdefaults__ or {}) | own | arguments))
            if self.ranking_loss is not None and "loss" not in arguments:
                require_one_loss([self.ranking_loss, model._compiled[1]._asdict()])
            model.initialize()
            self._share_arrays(run.recipe)
        # Now, since a later rung starts from other weights.
        return Prepared(model, replace(run, recipe=run.recipe.seeded(present_values(model.all_parameters()))))

    def _model(self, number: int) -> Model:
        built = self.build(**self.trials[number].build)
        if not isinstance(built, Model):
            raise TypeError(f"build must return a model, such as nbnn.Sequential([...]), but returned {built!r}.")
        if type(built).fit is not Model.fit:
            raise TypeError(
                f"{type(built).__name__} overrides fit, which a sweep does not call.\n"
                "Build a model without that override, and give sweep the arguments that it sets."
            )
        # Layers that were made outside `build` would be trained by all trials at once.
        settle(built.all_parameters(), write=False)
        model = clone_network(built, present_values(built.all_parameters()))
        if not model._seed_was_given:
            model.seed = self.seed = model.seed if self.seed is None else self.seed
        return model

    def _refuse_sources(self, signature: Signature, validation_data: Any) -> None:
        # A train_step without targets is validated on inputs alone.
        is_whole = validation_data is None or (self.y is None and not isinstance(validation_data, tuple))
        sides = [
            Parts(self.x, self.y),
            Parts(validation_data) if is_whole else validation_parts(validation_data, signature),
        ]
        alone = (each.x for each in sides if each.y is None and not isinstance(each.x, ImageFolder))
        if any(is_source(x, signature, needs_targets=True) for x in alone):
            raise ValueError("A sweep needs arrays, frames or memory maps: it cannot pause a source of batches.")

    def _share_arrays(self, recipe: Recipe) -> None:
        """Each `fit` copies the data. Trials whose copies are alike keep one between them."""
        for side, examples in enumerate((recipe.training, recipe.validation)):
            for place, array in enumerate(examples.arrays):
                if not is_lazy(array):
                    kept = self._arrays.get(key := (bool(side), place), array)
                    alike = kept is array or (kept.dtype == array.dtype and np.array_equal(kept, array))
                    examples.arrays[place] = self._arrays[key] = kept if alike else array
