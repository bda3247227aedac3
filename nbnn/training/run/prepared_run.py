"""A run before it is launched: checked and traced, but with no thread, no device and no place in the queue."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nbnn.training.run.callbacks import Callbacks
from nbnn.training.run.changes import ChangeLog, Plan
from nbnn.training.run.early_stopping import stopper_for
from nbnn.training.run.lineage import Lineage
from nbnn.training.run.plateau import plateau_for
from nbnn.training.run.record import Record
from nbnn.training.run.run_code import fit_arguments
from nbnn.training.step.checkpoints import Checkpoint
from nbnn.training.step.programs import StepGraph
from nbnn.training.step.recipe import Recipe
from nbnn.training.step.timetable import Timetable


class Past(NamedTuple):
    """What a run starts with. Only a fork and a resumed run have been anywhere yet."""

    record: Record
    log: ChangeLog
    checkpoints: Sequence[Checkpoint] = ()
    """The last is the present state."""
    first_step: int = 0
    epochs_called_back: int = 0

    @classmethod
    def empty(cls, recipe: Recipe, timetable: Timetable, plan: Plan) -> Past:
        return cls(Record(recipe.step.measures, timetable), ChangeLog(recipe.step.hyperparameters, plan))


@dataclass(frozen=True)
class PreparedRun:
    name: str
    recipe: Recipe
    past: Past
    callbacks: Callbacks
    graph: StepGraph
    lineage: Lineage

    @classmethod
    def of(cls, name: str, recipe: Recipe, past: Past, callbacks: Callbacks) -> PreparedRun:
        """Mistakes in the layers, the loss and the callbacks' rules show here."""
        graph = StepGraph(recipe, past.record.timetable)
        stopper_for(callbacks.early_stopping, past.record, past.first_step)
        if plateau_for(callbacks.plateau, past.record) and recipe.step.has_schedule:
            raise ValueError("ReduceLROnPlateau would end the optimizer's schedule. Give that a number as its rate.")
        return cls(name, recipe, past, callbacks, graph, Lineage(recipe, fit_arguments(recipe, name)))
