"""The commands that change a run's length, take it back to an earlier step, or find its best one.

A replay holds no lock and changes nothing, so an interrupt during one leaves the run as it was.
"""

from pathlib import Path

from nbnn.errors import TrainingError
from nbnn.runtime.store import assign_values, present_values
from nbnn.training.run.autosave import GraphWriter, Saver
from nbnn.training.run.best import BestEpoch
from nbnn.training.run.callbacks import Mode
from nbnn.training.run.controller import Controller
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.run.worker import launch
from nbnn.training.settings import checked_count
from nbnn.training.step.checkpoints import Checkpoint, all_finite
from nbnn.training.step.recipe import steps_for
from nbnn.training.step.replay import Replay


def set_rate(run: Controller, rate: float) -> None:
    with run.thread.between_steps():
        if rate != run.loop.log.after(run.step)["learning_rate"]:
            # The loss of a worker undoes all since the last checkpoint. A callback is called again, but nobody else.
            if run.placement.cluster is not None and SCHEDULER.inside is not run:
                run.loop.keep_checkpoint()
            run.loop.set_hyperparameter("learning_rate", rate)
            run.announce()


def extend(run: Controller, epochs: int | None, steps: int | None) -> None:
    with run.thread.between_steps():
        if run.state == "failed":
            raise TrainingError(f'The run "{run.name}" failed, and cannot be extended. Rewind it, or fit() again.')
        if ended := not run.states.is_active:
            SCHEDULER.refuse_in_callback("restart a run")
            run.guard.require_same_layers(run.name, "be extended")
        timetable = run.loop.record.timetable
        end = steps_for(
            epochs, steps, timetable.training.batches, after=run.step if ended else run.loop.record.total_steps
        )
        run.loop.end_at(end, None if timetable.is_counted else _epochs_after_extending(run, epochs, steps, ended))
        run.announce()
        if ended:
            launch(run)
        go_on_after_rewind(run)


def _epochs_after_extending(run: Controller, epochs: int | None, steps: int | None, ended: bool) -> int | None:
    """While the length of an epoch is unknown, epochs and steps do not add up."""
    wanted = run.loop.record.timetable.wanted_epochs
    if steps is None and wanted:
        return (0 if ended else wanted) + (epochs or 1)
    if steps is not None and (ended or not wanted):
        return None
    raise TrainingError(
        f'The run "{run.name}" has not been through its source yet, so the steps of an epoch are unknown.\n'
        f"Use extend({'epochs' if wanted else 'steps'}=...)."
    )


def go_on_after_rewind(run: Controller) -> None:
    with SCHEDULER.changing():
        if run.states.is_held_by_rewind:
            run.resume()


def replace_previous(run: Controller) -> None:
    if not (ahead := SCHEDULER.ahead_of(run)):
        raise TrainingError(f'The run "{run.name}" is {run.state}, and no longer queued behind another.')
    previous = ahead[-1]
    with previous.thread.between_steps():
        if run.state != "queued":
            raise TrainingError(f'The run "{previous.name}" has ended meanwhile, and its weights were kept.')
        if previous.states.is_active:
            had_begun = previous.state != "queued"
            previous.stop_for("another run", "Replaced by a later run")
            if had_begun:
                assign_values(previous.loop.first_values)


def rewind(run: Controller, step: int) -> None:
    SCHEDULER.refuse_in_callback("rewind a run")
    # A run that has lost its workers stands at a checkpoint, and so do its sources.
    if not (run.state == "failed" and run.has_lost_workers and step == run.step):
        run.loop.require_replayable(run.name, "it cannot be rewound")
    was_running = run.state == "running"
    while True:
        with run.thread.between_steps():
            _require_rewindable(run)
            generation, replay = run.loop.generation, way_to(run, step)
        state = finite_state(run, replay)
        with run.thread.between_steps():
            # After another rewind, the same step may have other weights.
            if generation == run.loop.generation:
                _require_rewindable(run)
                _go_back(run, state, goes_on=was_running and run.state == "finished")
                return


def retry(run: Controller, step: int, rate: float) -> None:
    run.loop.require_replayable(run.name, "it cannot be rewound")
    was_running = run.state == "running"
    run.pause()
    try:
        rewind(run, step)
    except BaseException:
        if was_running and run.state == "paused":
            run.resume()
        raise
    with run.thread.between_steps():
        # One of them may be what made it diverge.
        run.loop.log.drop_planned_after(step, "learning_rate")
    set_rate(run, rate)
    run.resume()


def best_state(run: Controller, monitor: str | None, mode: Mode) -> Checkpoint:
    loop, usual = run.loop, monitor is None and mode == "auto"
    follower = loop.best if usual else BestEpoch(loop.record, loop.first_step, monitor, mode)
    with run.thread.between_steps():
        if (step := follower.step) is None:
            raise TrainingError(f'The run "{run.name}" has no best epoch yet. snapshot() gives its latest step.')
        replay = way_to(run, step)
    return finite_state(run, replay)


def restore_best(run: Controller) -> None:
    SCHEDULER.refuse_in_callback("restore the best weights")
    loop = run.loop
    while True:
        with run.thread.between_steps():
            _require_restorable(run)
            generation = loop.generation
        best = best_state(run, None, "auto")
        with run.thread.between_steps():
            if (generation, best.step) == (loop.generation, loop.best.step) and not run.states.is_active:
                _require_restorable(run)
                if not loop.has(best.values):
                    loop.restore(best)
                    loop.publish()
                    run.mark_origin(run.state)
                    run.announce()
                return
        # Only now, so that a run without a best epoch goes on. A better one may have ended meanwhile.
        run.stop()


def save(run: Controller, path: Path, write_graph: GraphWriter) -> None:
    """A queued run has no weights of its own until its turn comes."""
    SCHEDULER.wait(SCHEDULER.ahead_of(run).__contains__, None)
    run.guard.require_same_layers(run.name, "be saved")
    with run.thread.between_steps():
        replay, particulars = way_to(run, run.step), run.particulars(run.state)
        past = run.loop.past_to(replay.start._replace(step=replay.step))
    past = past._replace(checkpoints=[*past.checkpoints[:-1], finite_state(run, replay)])
    saver = Saver(run.name, write_graph, run.output.warn)
    saver.begin(run.loop.recipe)
    # Without the name of an automatic save, it is never deleted to make room.
    saver.write(path, past, particulars | {"file_name": None})


def way_to(run: Controller, step: int) -> Replay:
    first = run.loop.first_step
    if not first <= checked_count("step", step, least=0) <= run.step:
        before = " Earlier ones belong to its parent." if step < first else ""
        raise ValueError(f'The run "{run.name}" has the steps {first:,} to {run.step:,}, but got {step:,}.{before}')
    if not run.loop.checkpoints.kept:
        raise TrainingError(f'The run "{run.name}" has not begun, so it has no weights of its own yet.')
    return run.loop.way_to(int(step))


def finite_state(run: Controller, replay: Replay) -> Checkpoint:
    state = run.loop.reach(replay, run.name)
    if not all_finite(state.values, run.trained):
        raise TrainingError(f"The weights were no longer finite after step {state.step:,}. Choose an earlier one.")
    return state


def _require_restorable(run: Controller) -> None:
    if run.state == "failed":
        raise TrainingError(f'The run "{run.name}" failed. rewind(run.best_step) goes back to its best weights.')
    _require_rewindable(run)


def _require_rewindable(run: Controller) -> None:
    if run.state == "queued" or not run.loop.has_values:
        raise TrainingError(f'The run "{run.name}" is {run.state}, and has no step to go back to now.')
    if run.states.is_active:
        return
    run.guard.require_same_layers(run.name, "be rewound")
    others = SCHEDULER.in_conflict_with(run)
    if others or not run.loop.has(present_values(run.used)):
        what = f'The run "{others[0].name}" is using' if others else "Something else has changed"
        raise TrainingError(
            f'{what} the weights since the run "{run.name}" ended, so it cannot be rewound.\n'
            "fork(step) goes on from any of its steps, with a copy of the model."
        )


def _go_back(run: Controller, state: Checkpoint, *, goes_on: bool) -> None:
    run.loop.go_back(state)
    run.loop.publish()
    run.announce()
    if not run.states.is_active:
        SCHEDULER.take_failure(run)
        launch(run)
        run.saver.start_clock(run.loop.record.position)
        run.states.start()
        if not goes_on:
            run.states.pause(by_rewind=True)
