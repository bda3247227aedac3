"""What a run's view says about it, besides the curves."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from nbnn.api.run import Run, runs
from nbnn.training.optimizers import optimizers
from nbnn.training.run.changes import Change
from nbnn.training.run.states import ACTIVE
from nbnn.views.files.folders import shortened
from nbnn.views.run.messages import Choices, Diverged, Mark, OtherRun, RunStatus
from nbnn.views.wording import counted

_LONGEST_LOG = 4000
_MOST_CHANGES = 40


def other_active_runs(run: Run) -> list[Run]:
    return [other for other in runs() if other is not run and other.state in ACTIVE]


def key_of(run: Run) -> str:
    """Two runs may have one name."""
    return str(id(run))


def latest_changes(changes: Sequence[Change]) -> list[Mark]:
    """One mark for each step. A callback may make a change in every epoch, and each message must stay small."""
    by_step = groupby(changes[-_MOST_CHANGES:], key=lambda change: change.step)
    return [Mark(step=step, text=" · ".join(change.description for change in group)) for step, group in by_step]


def status_of(run: Run, others: list[Run]) -> RunStatus:
    progress, changes = run.progress(), run.changes
    return RunStatus(
        name=run.name,
        state=progress.state,
        compiling=progress.compiling,
        step=progress.step,
        total_steps=progress.total_steps,
        steps_per_epoch=progress.steps_per_epoch,
        step_shift=progress.step_shift,
        epochs=progress.epochs,
        examples_per_second=progress.examples_per_second,
        seconds_left=progress.seconds_left,
        device=progress.device,
        device_reason=progress.device_reason,
        split=None if run.split is None else str(run.split),
        error=progress.error,
        log=progress.log[-_LONGEST_LOG:],
        behind=None if progress.behind is None else progress.behind.name,
        others=[OtherRun(key=key_of(other), name=other.name, state=other.state) for other in others],
        generation=run.generation,
        learning_rate=f"{run.learning_rate:.4g}",
        changes=latest_changes(changes),
        change_count=len(changes),
        best_step=run.best_step,
        early_stopping=_stopping_rule(run),
        diverged=_diverged(run),
        first_step=run.first_step,
        saved_to=None if run.saved_to is None else str(shortened(Path(run.saved_to))),
    )


def choices_of(run: Run) -> Choices:
    """The measures that a run can stop early on, with those of the validation first."""
    monitors = sorted(run._loop.record.epoch_names, key=lambda name: not name.startswith("val_"))
    outputs = [head.name for head in run._loop.recipe.objective.heads]
    return Choices(monitors=monitors, optimizers=list(optimizers.BY_NAME), outputs=outputs)


def _stopping_rule(run: Run) -> str | None:
    if (rule := run.early_stopping) is None:
        return None
    then = ", and restores the best weights" if rule.restore_best_weights else ""
    return f"Stops once {rule.monitor} has not improved for {counted(rule.patience, 'epoch')}{then}."


def _diverged(run: Run) -> Diverged | None:
    if (divergence := run.divergence) is None or run.state != "failed":
        return None
    safe = run._diagnosis.safe_step()
    return Diverged(step=divergence.step, safe_step=safe, suggested_rate=f"{divergence.suggested_rate:.3g}")
