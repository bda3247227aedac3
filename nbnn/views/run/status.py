"""What a run's view says about it, besides the curves."""

from nbnn.api.run import Run, runs
from nbnn.training.job import ACTIVE
from nbnn.views.messages import OtherRun, RunStatus

_LONGEST_LOG = 4000


def other_active_runs(run: Run) -> list[Run]:
    return [other for other in runs() if other is not run and other.state in ACTIVE]


def key_of(run: Run) -> str:
    """Two runs may have one name."""
    return str(id(run))


def status_of(run: Run, others: list[Run]) -> RunStatus:
    progress = run.progress()
    return RunStatus(
        name=run.name,
        state=progress.state,
        compiling=progress.compiling,
        step=progress.step,
        total_steps=progress.total_steps,
        steps_per_epoch=progress.steps_per_epoch,
        epochs=progress.epochs,
        examples_per_second=progress.examples_per_second,
        seconds_left=progress.seconds_left,
        device=progress.device,
        device_reason=progress.device_reason,
        error=progress.error,
        log=progress.log[-_LONGEST_LOG:],
        behind=None if progress.behind is None else progress.behind.name,
        others=[OtherRun(key=key_of(other), name=other.name, state=other.state) for other in others],
    )
