"""The step of `fit`: one optimizer descends the gradient of the objective's loss."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nbnn.graph.autodiff import gradients
from nbnn.graph.node import Node, full
from nbnn.graph.program import Assignment
from nbnn.network.parameter import Parameter
from nbnn.training.optimizers.updates import Gradients, Update
from nbnn.training.slots import Slot
from nbnn.training.step.step import Hyperparameters, State, Step


@dataclass(frozen=True, eq=False)
class FitStep(Step):
    update: Update

    def __call__(self, batch: Sequence[Node], state: State) -> tuple[Iterable[Assignment], Sequence[Node]]:
        measures, learned, rate = self.objective(batch), self.learned, state.hyperparameters["learning_rate"]

        def assignments() -> list[Assignment]:
            return self.update(gradients_of(measures[0], learned), state.variables, state.done, rate)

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


def gradients_of(losses: Node, parameters: Sequence[Parameter]) -> Gradients:
    """Of the mean of the losses."""
    slopes = gradients([(losses, full(losses.shape, 1 / losses.size))], [each.node for each in parameters])
    return dict(zip(parameters, slopes, strict=True))


@dataclass(frozen=True)
class _Deferred:
    """Leaves the backward pass to the run's thread, so that `fit` returns sooner."""

    build: Callable[[], list[Assignment]]

    def __iter__(self) -> Iterator[Assignment]:
        return iter(self.build())
