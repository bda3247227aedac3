"""The step of `fit`: one optimizer descends the gradient of the objective's loss."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from nbnn.graph.autodiff import gradients
from nbnn.graph.node import Node, full
from nbnn.graph.program import Assignment
from nbnn.network.parameter import Parameter
from nbnn.network.trace import current_trace
from nbnn.training.optimizers import optimizers
from nbnn.training.optimizers.schedules import Schedule
from nbnn.training.optimizers.updates import Gradients, Update
from nbnn.training.slots import Slot
from nbnn.training.step.step import Hyperparameters, State, Step


@dataclass(frozen=True, eq=False)
class FitStep(Step):
    update: Update

    def __call__(self, batch: Sequence[Node], state: State) -> tuple[Iterable[Assignment], Sequence[Node]]:
        update, trace = self.update.on(self.network), current_trace()
        weights = update.weights(self.learned, state.variables)
        trace.updates |= weights
        measures = self.objective(batch)
        trace.updates = {each: value for each, value in trace.updates.items() if each not in weights}

        def assignments() -> list[Assignment]:
            slopes = gradients_of(measures[0], weights)
            if state.gradients is not None:
                state.gradients.update(slopes)
            return update(slopes, state.variables, state.done, state.hyperparameters["learning_rate"])

        return _Deferred(assignments), measures

    @property
    def slots(self) -> Sequence[Slot]:
        return self.update.slots(self.learned)

    @property
    def hyperparameters(self) -> Hyperparameters:
        return {"learning_rate": self.update.first_setting}

    def value_of(self, hyperparameter: str, setting: float, done: int) -> float:
        return self.update.rate_after(done, setting)

    @property
    def arguments(self) -> dict[str, Any]:
        return self.objective.arguments | {"optimizer": self.update.optimizer}

    def with_optimizer(self, optimizer: Any, rate: float | Schedule | None) -> Self:
        chosen = optimizers.get(self.update.optimizer if optimizer is None else optimizer)
        chosen = chosen if rate is None else chosen._with(learning_rate=rate)
        return replace(self, update=replace(self.update, optimizer=chosen))


def gradients_of(losses: Node, weights: Mapping[Parameter, Node]) -> Gradients:
    """Of the mean of the losses."""
    slopes = gradients([(losses, full(losses.shape, 1 / losses.size))], list(weights.values()))
    return dict(zip(weights, slopes, strict=True))


@dataclass(frozen=True)
class _Deferred:
    """Leaves the backward pass to the run's thread, so that `fit` returns sooner."""

    build: Callable[[], list[Assignment]]

    def __iter__(self) -> Iterator[Assignment]:
        return iter(self.build())
