"""A run: training that goes on in the background, and can be watched and steered."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

from nbnn import display
from nbnn.api.diagnosis import Diagnosis, Divergence
from nbnn.api.explanations.rows import Explanation, explain_row
from nbnn.api.forks import prepare_fork
from nbnn.api.rate_search import STEPS, RateSearch
from nbnn.api.report import Report, report_on
from nbnn.api.runnable import AnyModel
from nbnn.data.splits import Split
from nbnn.display import Displayable
from nbnn.errors import TrainingError
from nbnn.formats.atomic import FilePath
from nbnn.network.copies import clone_network
from nbnn.network.parameter import Parameter
from nbnn.offers.expressions import notes_arguments
from nbnn.runtime.store import Values, present_values
from nbnn.training.objective.constant_guess import ConstantGuess
from nbnn.training.optimizers.optimizers import Optimizer
from nbnn.training.run import steering, worker
from nbnn.training.run.callbacks import EarlyStopping, Mode, Rule
from nbnn.training.run.changes import Change
from nbnn.training.run.controller import Controller
from nbnn.training.run.early_stopping import stopper_for
from nbnn.training.run.health_watch import Watch
from nbnn.training.run.history import History
from nbnn.training.run.placement import Placement
from nbnn.training.run.prepared_run import PreparedRun
from nbnn.training.run.progress import Progress, progress_of
from nbnn.training.run.run_code import code_of
from nbnn.training.run.samples import Sampler, Samples
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.run.states import ACTIVE, State
from nbnn.training.run.verdict import Verdict
from nbnn.training.settings import checked_count, checked_number
from nbnn.training.step.health import Health

Callback = Callable[["Run"], object] | Rule


class Run(Displayable):
    """What `fit` returns. Its commands may come from any thread, and act between two steps."""

    def __init__(
        self, model: AnyModel, prepared: PreparedRun, placement: Placement | None = None, *, saves: bool = True
    ):
        self.model = model
        self.parent: Run | None = None
        """For a fork, the run that it branched from."""
        self.forks: list[Run] = []
        """Those that branched from it, oldest first."""
        self._as_wired = cast(AnyModel, prepared.recipe.objective.network)
        write_graph = self._as_wired._config_with if saves else None
        placement = placement or Placement(model.device)
        # The backward pass is the work of two forward ones.
        placement.multiply_adds = partial(self._as_wired._multiply_adds, 3 * prepared.recipe.batch_size)
        self._controller = Controller(self, prepared, placement, write_graph)
        self._loop, self._watch = self._controller.loop, Watch(prepared.recipe)
        self._diagnosis = Diagnosis(self._controller)
        self._sampler = Sampler(self._controller)
        self.changed = self._controller.changed
        for note in prepared.recipe.notes:
            self._controller.output.warn(f"{note}\n")

    def launch(self) -> Self:
        display.report_run(self)
        with SCHEDULER.changing():
            worker.launch(self._controller)
        return self

    @property
    def name(self) -> str:
        """What views and errors call it."""
        return self._controller.name

    @name.setter
    def name(self, name: str) -> None:
        self._controller.states.name = str(name)

    @property
    def seed(self) -> int | None:
        """It decides the order of the rows and the dropout. Unless it was given, this waits for the run's turn."""
        if self._loop.recipe.seed is None:
            SCHEDULER.wait(SCHEDULER.ahead_of(self._controller).__contains__, None)
        return self._loop.recipe.seed

    @property
    def optimizer(self) -> Optimizer | dict[str, Optimizer] | None:
        """With the settings that it was given. A `train_step` may have several, by name."""
        return self._loop.recipe.step.arguments.get("optimizer")

    @property
    def state(self) -> State:
        """One of queued, running, paused, finished, stopped and failed."""
        return self._controller.state

    @property
    def step(self) -> int:
        """How many steps it has taken."""
        return self._loop.record.step

    @property
    def first_step(self) -> int:
        """For a fork, the step at which it left its parent."""
        return self._loop.first_step

    @property
    def total_steps(self) -> int:
        """For a source without a length, it grows until the first pass has ended."""
        return self._loop.record.total_steps

    @property
    def best_step(self) -> int | None:
        """The end of the epoch with the lowest val_loss so far, or else with the lowest loss. It does not wait."""
        return self._loop.best.step

    @property
    def weights_step(self) -> int:
        """The step whose weights it has: `step`, unless it has just restored those of an earlier one."""
        return self._loop.log.weights_step(self.step)

    @property
    def generation(self) -> int:
        """Rises with each rewind, after which the history has to be read anew."""
        return self._loop.generation

    @property
    def changes(self) -> list[Change]:
        """The commands that have affected its result, in order. It does not wait."""
        log = self._loop.log
        return [*log.inherited, *log.made]

    @property
    def divergence(self) -> Divergence | None:
        """Where it stopped being finite, if that is why it failed."""
        return self._diagnosis.divergence

    @property
    def constant_guess(self) -> ConstantGuess | None:
        """The `loss` and `val_loss` of a model that ignores its inputs. None where they cannot be known."""
        return self._diagnosis.constant_guess

    def verdict(self) -> Verdict | None:
        """How it is going, without waiting. None where its losses prove nothing."""
        return self._diagnosis.verdict()

    @property
    def saved_to(self) -> Path | None:
        """The file that `nbnn.resume` takes, once the run has lasted long enough to be saved."""
        return self._controller.saver.saved_to

    @property
    def split(self) -> Split | None:
        """How `validation_split` chose: `kind`, `training_rows`, `validation_rows` and `gap`. None without one."""
        return self._loop.recipe.split

    def progress(self) -> Progress:
        """Where it stands, without waiting."""
        return progress_of(self._controller)

    def curves(self, start: int = 0, first_epoch: int = 0) -> History:
        """The history so far, without waiting. Steps begin at `start`, and epochs at `first_epoch`."""
        return self._loop.curves(start, first_epoch)

    @property
    def learning_rate(self) -> float:
        """That of the next step. Setting it takes effect from that step, and ends a schedule."""
        return self._loop.learning_rate(self.step)

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        steering.set_rate(self._controller, checked_number("learning_rate", value))

    def pause(self) -> None:
        """Hold after the present step. The model then has that step's weights."""
        self._controller.pause()

    def resume(self) -> None:
        """Go on after a pause. After the loss of a cluster's worker, go on with the workers that are there now."""
        if self.state == "failed" and self._controller.has_lost_workers:
            self.rewind(self.step)
        self._controller.resume()

    def stop(self) -> None:
        """End after the present step, keeping the weights."""
        self._controller.stop()

    def extend(self, epochs: int | None = None, *, steps: int | None = None) -> Self:
        """Train on, with the same optimizer state and order of data. A run that has ended goes on from its step."""
        steering.extend(self._controller, epochs, steps)
        return self

    def replace_previous(self) -> None:
        """Stop the run that this one is queued behind, and start from the weights that that one started from."""
        steering.replace_previous(self._controller)

    @property
    def early_stopping(self) -> EarlyStopping | None:
        """The present rule for stopping early, or None."""
        stopper = self._controller.stopper
        return None if stopper is None else stopper.rule

    def stop_early(
        self,
        monitor: str | None = "val_loss",
        patience: int = 3,
        *,
        min_delta: float = 0.0,
        mode: Mode = "auto",
        restore_best_weights: bool = True,
    ) -> Self:
        """Stop once `monitor` has not improved for `patience` epochs, those so far included. None drops the rule."""
        rule = None if monitor is None else EarlyStopping(monitor, min_delta, patience, mode, restore_best_weights)
        stopper = stopper_for(rule, self._loop.record, self.first_step)
        with self._controller.thread.between_steps():
            self._controller.stopper = stopper
            self._controller.announce()
        return self

    def wait(self) -> Self:
        """Return once it has ended. If it failed and no call has said so yet, raise TrainingError."""
        SCHEDULER.refuse_in_callback("wait for a run")
        steering.go_on_after_rewind(self._controller)
        SCHEDULER.wait(self._is_own, "wait for the end")
        return self

    def join(self) -> None:
        """Wait for its threads, which may still be compiling or saving after it has ended."""
        self._controller.join()

    def _is_own(self, controller: object) -> bool:
        return controller is self._controller

    def __await__(self) -> Generator[Any, None, Self]:
        return self._ended().__await__()

    async def _ended(self) -> Self:
        SCHEDULER.refuse_in_callback("wait for a run")
        steering.go_on_after_rewind(self._controller)
        await SCHEDULER.until_ended(self._controller)
        return self

    @property
    def history(self) -> History:
        """Waits for the run. "loss", "val_loss" and the metrics are by epoch, and "step_loss" is by step."""
        SCHEDULER.wait(self._is_own, None)
        return self.curves()

    def snapshot(self) -> AnyModel:
        """An independent model with the weights of the latest step, and the history so far as its `history`."""
        self._controller.guard.require_unedited(self.name, "give a snapshot")
        with self._controller.thread.between_steps():
            values, history = self._loop.latest_values(), self.curves()
        return self._model_with(values, history)

    def best(self, monitor: str | None = None, *, mode: Mode = "auto") -> AnyModel:
        """An independent model with the weights of the best epoch so far: by default by val_loss, or else by loss."""
        self._controller.guard.require_unedited(self.name, "give its best weights")
        state = steering.best_state(self._controller, monitor, mode)
        return self._model_with(state.values, self._loop.curves(until=state.step))

    def _model_with(self, values: Values, history: History) -> AnyModel:
        model = clone_network(self._as_wired, values)
        model.history = history
        return model

    def restore_best(self) -> Self:
        """Stop, and give the model the weights of `best_step`. Unlike a rewind, it keeps the history."""
        steering.restore_best(self._controller)
        return self

    def rewind(self, step: int) -> Self:
        """Go back to the state after `step` steps, and forget what followed. Only a running run then goes on."""
        steering.rewind(self._controller, step)
        return self

    def retry(self, step: int | None = None, learning_rate: float | None = None) -> Self:
        """Rewind to `step`, and go on from there at another rate: the way out of a divergence.

        By default it goes back to before the trouble began, and takes the rate that `find_learning_rate` finds there.
        """
        step = self._diagnosis.safe_step() if step is None else step
        if learning_rate is None:
            self._loop.require_replayable(self.name, "it cannot be rewound")
            learning_rate = self._diagnosis.suggested_rate(step)
        steering.retry(self._controller, step, checked_number("learning_rate", learning_rate))
        return self

    def find_learning_rate(self, step: int | None = None, *, steps: int = STEPS) -> RateSearch:
        """Try rates on copies of its state after `step` steps: by default the latest, or the one before the trouble."""
        return self._diagnosis.rate_search(step, checked_count("steps", steps))

    @notes_arguments
    def fork(self, step: int | None = None, **settings: Any) -> Run:
        """Start a run from the state after `step` steps, by default the latest. It trains its own copy of the model.

        It takes `learning_rate`, `optimizer`, `batch_size`, `seed`, `changes`, `callbacks` and `name`. `epochs` or
        `steps` count from the fork; without them it ends where this run does.
        """
        model, prepared = prepare_fork(self._controller, self._as_wired, step, settings)
        fork = Run(model, prepared, Placement(model.device, cluster=self._controller.placement.cluster))
        fork.parent = self
        fork.launch()
        with SCHEDULER.changing():
            # The parent keeps them all, so a loop over settings would pile up their checkpoints.
            for earlier in self.forks:
                if earlier.state in ("finished", "stopped") and not earlier._controller.thread.is_started:
                    earlier._loop.shed()
            self.forks.append(fork)
            self._controller.announce()
        return fork

    def save(self, path: FilePath) -> None:
        """Write the run as it is after the present step, for `nbnn.resume`. It does not wait for the end."""
        steering.save(self._controller, Path(path).expanduser(), self._as_wired._config_with)

    def to_code(self) -> str:
        """Python that repeats it bit for bit, with every change that was made by hand or by a callback."""
        controller = self._controller
        with controller.thread.between_steps():
            account, is_active, step = controller.account(self.state), self.state in ACTIVE, self.step
            is_held = is_active or (self._loop.has_values and self._loop.has(present_values(controller.used)))
        note = f"The run was at step {step:,}, so later changes are not in it." if is_active else ""
        if not controller.guard.has_same_layers():
            note = "`model` must be as it was before its layers were edited, frozen or thawed."
        root = self
        while root.parent is not None:
            root = root.parent
        # Going back to the seed would cost the model its weights, unless they are this run's.
        on_a_copy = root is not self or (not is_held and account.first.is_from_seed)
        return code_of(account, self._as_wired, note, self._loop.recipe, root.model, on_a_copy=on_a_copy)

    def report(self, output: str | None = None) -> Report | None:
        """How the latest weights do on the validation rows, or else on some of the training rows.

        It is about one output, by default the first. None if that is neither a classifier nor a regression.
        """
        if not self._loop.recipe.reported_on.is_replayable:
            raise TrainingError("A report needs rows to go back to. Give fit validation_data=(x, y), as arrays.")
        model = self.snapshot()
        model.initialize()
        return report_on(model, self._loop.recipe, self._loop.log.weights_step(len(model.history.step_loss)), output)

    def samples(self) -> Samples:
        """By name, the arrays that its `train_step` gives to `step.show`, with the weights of the latest step."""
        return self._sampler.take()

    def explain(self, row: int, output: str | None = None) -> Explanation:
        """What drives the latest weights' prediction for a row of its `report`: a map, or the columns' shares."""
        model = self.snapshot()
        model.initialize()
        return explain_row(model, self._loop.recipe, row, output)

    def plot(self) -> Any:
        """Its curves so far, as a matplotlib figure."""
        return display.plot_run(self)

    def watch(self) -> Callable[[], None]:
        """Sample its health now and then, until each function that `watch` has returned has been called."""
        return self._watch.start(self._controller)

    def health(self) -> Health | None:
        """The latest sample, without waiting."""
        return self._watch.latest

    def inspect(self) -> Health:
        """Take a sample of its health now, with the weights of the latest step."""
        return self._watch.sample(self._controller)

    def __repr__(self) -> str:
        now = self.progress()
        parts = [f"step {now.step:,} of {now.total_steps:,}", f"epoch {now.epoch} of {now.epochs}"]
        parts += [f"{name} {value:.4g}" for name, value in self._loop.record.latest().items()]
        parts += [str(self.split)] if self.split else []
        if now.behind is not None:
            parts.append(f'behind "{now.behind.name}"')
        if now.error:
            parts.append(now.error.splitlines()[0])
        elif now.state not in ACTIVE and (verdict := self.verdict()) and verdict.kind != "settled":
            parts[-1] += f". {verdict}"
        return f'<Run "{self.name}" {now.state}: {", ".join(parts)}>'


def runs() -> list[Run]:
    """The queued, running and paused runs, oldest first; then the ended ones that something still refers to."""
    return _handles(SCHEDULER.runs())


def runs_using(parameters: Iterable[Parameter]) -> list[Run]:
    """The active ones."""
    return _handles(SCHEDULER.touching(set(parameters)))


def _handles(controllers: Iterable[Controller]) -> list[Run]:
    return [run for each in controllers if (run := each.handle()) is not None]
