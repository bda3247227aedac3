"""Where a run stands, read without waiting."""

from dataclasses import dataclass
from typing import Any

from nbnn.training.run.controller import Controller
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.run.states import ACTIVE, State


@dataclass(frozen=True)
class Progress:
    """A run at one moment."""

    state: State
    step: int
    total_steps: int
    epoch: int
    """How many have finished."""
    epochs: int
    steps_per_epoch: int
    step_shift: int
    """In a fork with another batch size: how many more steps the earlier epochs took than they would now."""
    examples_per_second: float | None
    seconds_left: float | None
    compiling: bool
    device: str
    device_reason: str
    workers: tuple[str, ...]
    """The addresses of a cluster's workers."""
    exchange_share: float | None
    """The share of the workers' time that goes to exchanging gradients, and to waiting for the slowest."""
    error: str | None
    behind: Any
    """The run that it is queued behind, or None."""
    log: str
    """What its callbacks have printed."""


def progress_of(controller: Controller) -> Progress:
    record, pace, placement = controller.loop.record, controller.loop.pace, controller.placement
    state, choice, timetable = controller.state, placement.choice, record.timetable
    ahead, cluster = SCHEDULER.ahead_of(controller), placement.cluster and placement.cluster.latest
    hint = controller.loop.recipe.training.batches_hint
    is_known = not (timetable.wanted_epochs and record.step >= hint)
    is_open_ended = not (timetable.is_counted or timetable.wanted_epochs or hint)
    return Progress(
        state=state,
        step=record.step,
        total_steps=record.total_steps,
        epoch=record.epoch,
        epochs=1 if is_open_ended else timetable.epochs,
        steps_per_epoch=timetable.training.batches - (not timetable.is_counted) or 1,
        step_shift=timetable.shift,
        examples_per_second=pace.examples_per_second,
        seconds_left=pace.seconds_for(timetable.end - record.position) if state in ACTIVE and is_known else None,
        compiling=state == "running" and (controller.thread.activity == "compiling" or choice is None),
        device=choice.device.description if choice else placement.name,
        device_reason=choice.reason if choice else "not opened yet",
        workers=tuple(cluster.workers) if cluster else (),
        exchange_share=cluster.exchange_share if cluster else None,
        error=controller.states.error,
        behind=ahead[-1].handle() if ahead else None,
        log=controller.output.text,
    )
