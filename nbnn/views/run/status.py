"""What a run's view says about it, besides the curves."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from nbnn.api.run import Run
from nbnn.training.optimizers import optimizers
from nbnn.training.run.changes import Change
from nbnn.views.files.folders import shortened
from nbnn.views.others import Work, listed
from nbnn.views.run.messages import Choices, Mark, RunStatus
from nbnn.views.wording import counted

_LONGEST_LOG = 4000
_MOST_CHANGES = 40


def latest_changes(changes: Sequence[Change]) -> list[Mark]:
    """One mark for each step. A callback may make a change in every epoch, and each message must stay small."""
    by_step = groupby(changes[-_MOST_CHANGES:], key=lambda change: change.step)
    return [Mark(step=step, text=" · ".join(change.description for change in group)) for step, group in by_step]


def status_of(run: Run, others: list[Work]) -> RunStatus:
    progress, changes, divergence = run.progress(), run.changes, run.divergence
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
        workers=list(progress.workers),
        exchange_share=progress.exchange_share,
        has_lost_workers=progress.state == "failed" and run._controller.has_lost_workers,
        split=None if run.split is None else str(run.split),
        error=progress.error and _without_advice(progress.error),
        log=progress.log[-_LONGEST_LOG:],
        behind=None if progress.behind is None else progress.behind.name,
        others=listed(others),
        generation=run.generation,
        learning_rate=f"{run.learning_rate:.4g}",
        changes=latest_changes(changes),
        change_count=len(changes),
        best_step=run.best_step,
        early_stopping=_stopping_rule(run),
        diverged_at=divergence.step if divergence and progress.state == "failed" else None,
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


def _without_advice(error: str) -> str:
    """A button stands for the call that the error names."""
    return "\n".join(line for line in error.splitlines() if "run.retry()" not in line)
