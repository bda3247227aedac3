"""The weights that a form's next try begins from. It replaces none that it could not bring back."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

from nbnn.api.model import Model
from nbnn.api.run import Run
from nbnn.errors import TrainingError
from nbnn.formats.native.python_source import Speller
from nbnn.graph.node import Array
from nbnn.network.copies import clone_network
from nbnn.network.parameter import settle
from nbnn.runtime.store import present_values
from nbnn.training.run.scheduler import SCHEDULER

Source = Literal["fresh", "present", "earlier"]


class StartingWeights:
    def __init__(self, model: Model, tries: Sequence[Run]) -> None:
        self._model, self._tries = model, tries
        self.earlier: dict[str, Array] | None = None
        """The latest that came from outside the form, once a try has taken their place."""
        self._classes = model.class_names
        """Those that the user has set, which `reset` would drop."""
        self._seen: list[weakref.ref[Array]] | None = None
        self._owner: Run | Literal["seed", "earlier", "outside"] = "seed"

    @property
    def owner(self) -> Run | Literal["seed", "earlier", "outside"]:
        """Whose weights the model holds. It is asked after every cell, so it looks at values only once they change."""
        if active := self._model.active_runs():
            return active[-1] if all(run in self._tries for run in active) else "outside"
        values = present_values(self._model.all_parameters())
        if self._seen is None or [id(each()) for each in self._seen] != list(map(id, values.values())):
            self._seen = list(map(weakref.ref, values.values()))
            tries = (run for run in reversed(self._tries) if run._loop.has_values)
            held = (run for run in tries if run._loop.has(present_values(run._controller.used)))
            self._owner = "seed" if self._model._would_draw(values) else next(held, "outside")
        return self._owner

    def have_come_from_outside(self) -> bool:
        """Since this was last asked."""
        before = self._seen
        return self.owner == "outside" and (self._seen is not before or bool(self._model.active_runs()))

    def forget_failures(self) -> None:
        """The form shows those of its tries, so the next use of the weights need not raise them."""
        for run in self._tries:
            SCHEDULER.take_failure(run._controller)

    @contextmanager
    def set_to(self, source: Source) -> Iterator[None]:
        """If the block fails, the model has its weights again."""
        if source != "present":
            self._free_model()
        owner = self.owner
        # Behind an active run, reading the weights would wait.
        is_needed = owner == "outside" or (owner != "seed" and source != "present")
        before = self._model.get_params() if is_needed and not self._model.active_runs() else None
        if source != "present" and not (source == "fresh" and owner == "seed"):
            self._give(self._model, source)
        try:
            yield
        except BaseException:
            if before is not None and source != "present":
                self._model.set_params(before)
            raise
        if owner == "outside" and before is not None:
            self.earlier = before

    def put_back(self, run: Run | None) -> None:
        """Give the model the last weights of a try, or else the earlier ones."""
        self._free_model()
        wanted = self.earlier if run is None else run.snapshot().get_params()
        before = self._model.get_params() if self.owner == "outside" else self.earlier
        self._model.set_params(wanted or {})
        self.earlier = before
        if self.owner == "outside" and wanted is before:
            self._owner = "earlier"

    def copy_with(self, source: Source) -> Model:
        if source == "present":
            active = [run for run in self._model.active_runs() if run.model is self._model]
            return active[0].snapshot() if active else self._model.clone()
        self._give(twin := clone_network(self._model, {}), source)
        return twin

    def code_for(self, source: Source) -> list[str]:
        if source == "fresh":
            return ["model.reset()", *[f"model.class_names = {Speller().value(self._classes)}"] * bool(self._classes)]
        return ["model.set_params(form.earlier_params)"] * (source == "earlier")

    def _give(self, model: Model, source: Source) -> None:
        if source == "earlier":
            model.set_params(self.earlier or {})
        else:
            model.reset()
            model.class_names = self._classes

    def _free_model(self) -> None:
        active = self._model.active_runs()
        if others := [run for run in active if run not in self._tries]:
            raise TrainingError(
                f"{others[0].name} is {others[0].state} on these weights. Stop it, or start from the present weights."
            )
        for run in reversed(active):
            run.stop()
        # The failure of a run whose weights are about to go says nothing about the next one.
        with suppress(TrainingError):
            settle(self._model.all_parameters(), write=True)
