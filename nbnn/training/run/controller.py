"""Holds the parts of a run, and keeps them in step with its state machine."""

from __future__ import annotations

import traceback
import weakref
from typing import Any

from nbnn.errors import NbnnError, TrainingError, WorkerError
from nbnn.events import Signal
from nbnn.process.console import Awaited
from nbnn.runtime.store import present_values
from nbnn.training.run.autosave import GraphWriter, Saver
from nbnn.training.run.changes import OUTSIDE_WEIGHTS, Plan
from nbnn.training.run.early_stopping import stopper_for
from nbnn.training.run.edit_guard import EditGuard
from nbnn.training.run.lineage import Account, mark_origin
from nbnn.training.run.output_log import OutputLog
from nbnn.training.run.placement import Placement
from nbnn.training.run.plateau import plateau_for
from nbnn.training.run.prepared_run import PreparedRun
from nbnn.training.run.run_code import Supplied, call_code, fit_arguments, plan_of
from nbnn.training.run.run_thread import RunThread
from nbnn.training.run.scheduler import SCHEDULER, Failure
from nbnn.training.run.states import ACTIVE, State, StateMachine, StopCause
from nbnn.training.run.stored_run import encoded
from nbnn.training.run.training_loop import TrainingLoop


class Controller:
    """The scheduler's lock guards all that it holds. `pause`, `resume` and `stop` take it, and the rest need it."""

    def __init__(self, handle: Any, prepared: PreparedRun, placement: Placement, write_graph: GraphWriter | None):
        """`handle` is what users and callbacks hold. Without `write_graph`, the run is not saved."""
        recipe, past = prepared.recipe, prepared.past
        self.handle = weakref.ref(handle)
        self.changed = Signal()
        """Emitted from any thread, after each step range and each change of state."""
        self.states = StateMachine(prepared.name)
        self.thread = RunThread(self.states)
        self.placement = placement
        self.loop = TrainingLoop(recipe, prepared.graph, past, placement)
        self.output = OutputLog()
        self.saver = Saver(prepared.name, write_graph, self.output.warn)
        self.lineage, self.guard = prepared.lineage, EditGuard(recipe.objective.network)
        self.callbacks = prepared.callbacks.functions
        self.stopper = stopper_for(prepared.callbacks.early_stopping, past.record, past.first_step)
        self.plateau = plateau_for(prepared.callbacks.plateau, past.record)
        self.trained, self.used = frozenset(prepared.graph.trained), frozenset(prepared.graph.parameters)
        self.is_asked_to_stop = False
        """By one of its own callbacks."""
        self.has_lost_workers = False
        """Whether that is why it last failed."""

    @property
    def name(self) -> str:
        return self.states.name

    @property
    def state(self) -> State:
        return self.states.state

    @property
    def step(self) -> int:
        return self.loop.record.step

    def awaited(self) -> Awaited:
        figures = ", ".join(f"{name}={value:.4g}" for name, value in self.loop.record.latest().items())
        return Awaited("run", self.name, self.state, "step", self.step, self.loop.record.total_steps, figures)

    def reads(self, source: object) -> bool:
        recipe = self.loop.recipe
        return recipe.training.reads(source) or recipe.validation.reads(source)

    def announce(self) -> None:
        """Its listeners hear of it once the lock is free."""
        SCHEDULER.note_change(self)

    def take_turn(self) -> None:
        """Called by the scheduler, once no run is ahead of it."""
        values = present_values(self.used)
        if self.loop.recipe.seed is None:
            self.loop.recipe = self.loop.recipe.seeded(values)
            self.lineage.arguments = fit_arguments(self.loop.recipe, self.name)
        if not self.loop.checkpoints.kept:
            self.lineage.begin(values)
        if self.loop.start_from(values):
            self.loop.note({OUTSIDE_WEIGHTS: True}, "Went on from weights that were set meanwhile")
        self.saver.start_clock(self.loop.record.position)
        self.states.start()
        self.announce()

    def pause(self) -> None:
        with self.thread.between_steps():
            if self.state == "running":
                try:
                    self.loop.come_home()
                except WorkerError as error:
                    self.fail(error)
                    return
                self.loop.publish()
                self.save("paused")
                self.announce()
            self.states.pause()

    def resume(self) -> None:
        with SCHEDULER.changing():
            if self.state == "paused":
                self.loop.pace.rest()
                self.announce()
            self.states.resume()

    def stop(self) -> None:
        with self.thread.between_steps():
            if self.thread.activity == "calling back" and SCHEDULER.inside is self:
                # Whoever waits for the run must not go on while its callbacks are still at work.
                self.is_asked_to_stop = True
            elif self.states.is_active:
                self.stop_for("command", "Stopped")

    def stop_for(self, cause: StopCause, description: str) -> None:
        self.loop.note({"stop": True}, description)
        if self._wind_up("stopped"):
            self.states.stop(cause)
            SCHEDULER.remove(self)

    def finish(self) -> None:
        if self._wind_up("finished"):
            self.states.finish()
            SCHEDULER.remove(self)

    def cancel(self, reason: str) -> None:
        """For a queued run."""
        self.loop.rest()
        self.states.stop("another run", reason)
        SCHEDULER.remove(self)

    def fail(self, error: BaseException) -> None:
        ours = isinstance(error, NbnnError)
        text = str(error) if ours else f"At step {self.step:,}, {type(error).__name__}: {error}"
        # The frames of the traceback would keep the device's memory.
        traceback.clear_frames(error.__traceback__)
        self.has_lost_workers = isinstance(error, WorkerError)
        if self.has_lost_workers:
            text += self._fall_back()
        try:
            self.loop.publish()
        except Exception as broken:
            text += f"\nThe weights could not be read back, so the model keeps its earlier ones: {broken}"
        self.loop.close(present_values(self.used))
        self.mark_origin("failed")
        cancelled = SCHEDULER.waiting_for(self)
        SCHEDULER.keep_failure(Failure(self, text, error, cancelled))
        self.states.fail(text)
        SCHEDULER.remove(self)
        for run in cancelled:
            run.cancel(f'Cancelled, because the run "{self.name}" failed.')

    def _fall_back(self) -> str:
        """Go back to the last checkpoint, save it, and say so."""
        self.loop.fall_back()
        self.save("failed")
        self.saver.join()
        path = self.saver.saved_to
        later = f" On another cluster, use nbnn.resume({str(path)!r}, x, y, client=client)." if path else ""
        return (
            f"\nThe model has the weights after step {self.step:,}. "
            f"The run's resume() goes on from there, with the workers that the client has then.{later}"
        )

    def join(self) -> None:
        self.thread.join()
        self.saver.join()

    def lose_thread(self) -> None:
        """In a forked process. Unless the model has the run's weights, the next call that needs them is told."""
        if self.state == "paused" or (self.state == "running" and SCHEDULER.inside is self):
            self.states.stop("command")
        elif self.states.is_active:
            text = "It goes on in the process that this one was forked from.\nCall run.wait() before forking."
            self.states.fail(text)
            self.loop.has_values = False
            SCHEDULER.keep_failure(Failure(self, text, None, []))
        self.thread.forget()
        self.is_asked_to_stop = False

    def save(self, state: State) -> None:
        """Keep its state on disk, if it has lasted long enough."""
        if not self.saver.has_begun:
            return
        self.saver.start_clock(self.loop.record.position)
        # None just after other weights were put in the place of that step's. Then the last file has to do.
        if (past := self.loop.past()) is not None:
            self.saver.save(past, self.particulars(state))

    def particulars(self, state: State) -> dict[str, Any]:
        """What its file says of it, beside its recipe and its past."""
        return {
            "state": state,
            "device": self.placement.name,
            "early_stopping": encoded(self.stopper and self.stopper.rule),
            "plateau": encoded(self.plateau and self.plateau.rule),
            "has_callbacks": bool(self.callbacks),
            "from_seed": self.lineage.is_from_seed,
            "is_fork": self.lineage.forked_at is not None or self.lineage.arguments is None,
        }

    def mark_origin(self, state: State) -> None:
        """Let the next run on these weights know where they came from."""
        if self.step > self.loop.first_step:
            account, left = self.account(state), present_values(self.used)
            repeatable = state != "failed" and account.call.obstacle is None
            mark_origin(account, present_values(self.loop.trained), left, can_be_repeated=repeatable)

    def account(self, state: State) -> Account:
        """Of the run as it is now, and as it is planned to go on if it is active."""
        plan = plan_of(self.loop.log, goes_on=state in ACTIVE)
        if state == "stopped" or (state == "failed" and self.loop.divergence is None):
            plan.setdefault(self.step, {})["stop"] = True
        return self.account_with(plan, self.step, self.loop.record.total_steps)

    def account_with(self, plan: Plan, step: int, total_steps: int) -> Account:
        arguments = self.lineage.arguments
        if arguments is not None and self.placement.cluster is not None and self.lineage.forked_at is None:
            arguments = {**arguments, "client": Supplied("client")}
        call = call_code(arguments, total_steps, self.loop.first_step, plan)
        return self.lineage.account(self.handle, self.name, step, call)

    def _wind_up(self, state: State) -> bool:
        """Hand the weights to the model. If they are not finite, fail instead, and return False."""
        if self.state != "queued":
            try:
                self.loop.wind_up(may_close=SCHEDULER.inside is self)
                self.loop.come_home()
            except TrainingError as error:
                self.fail(error)
                return False
            self.loop.publish()
            self.save(state)
            self.mark_origin(state)
        self.loop.rest()
        return True
