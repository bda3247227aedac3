"""What a run plays: `step(batch, state) -> (assignments, measures)`. `fit_step.py` has the usual one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from nbnn.data.dataset import Check
from nbnn.graph.node import Array, Node
from nbnn.graph.program import Assignment
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter
from nbnn.training.objective.batch_checks import Checker
from nbnn.training.objective.objective import Objective
from nbnn.training.optimizers.schedules import Schedule
from nbnn.training.slots import Slot
from nbnn.trees import leaves

Hyperparameters = Mapping[str, float]


class State(NamedTuple):
    done: Node
    """How many steps were taken since the slots were 0."""
    variables: Mapping[Slot, Node]
    hyperparameters: Mapping[str, Node]
    gradients: dict[Parameter, Node] | None = None
    """When given, the step notes here the gradients that it uses, at the latest while its assignments are listed."""
    start: int = 0
    """How many steps the run had taken when the slots were 0."""


class Measures(Protocol):
    """What a step's measures mean. A run logs the mean of each over its batch."""

    @property
    def names(self) -> list[str]:
        """Of the curves. The first is "loss", and so is the first measure: a run fails unless that is finite."""

    @property
    def width(self) -> int:
        """How many measures a step gives."""

    def whole_columns(self, training: bool) -> list[int]:
        """Those that the objective takes over a whole set, at the end of a pass."""

    def summary(self, means: Array) -> Array:
        """From their means over many rows, (..., width), to (..., names)."""


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """It is traced once for each kind of batch, and holds no state itself.

    The run gives it random numbers, and assigns what layers update themselves, such as running statistics.
    """

    objective: Objective
    """Has the network, and says what a batch holds."""

    feeds_inputs: ClassVar[bool] = True
    """Whether a batch begins with the network's inputs. Otherwise nothing is known of how it uses its rows."""

    @abstractmethod
    def __call__(self, batch: Sequence[Node], state: State) -> tuple[Iterable[Assignment], Sequence[Node]]:
        """The assignments act at once. They are gone through each time that the step is compiled."""

    def validate(self, batch: Sequence[Node], number: Node) -> Sequence[Node]:
        """The same measures, in inference, after that number of steps."""
        return self.objective(batch)

    def samples(self, batch: Sequence[Node], number: Node) -> dict[str, Node]:
        """What it has for the run's view to draw, in inference."""
        return {}

    @property
    def sample_names(self) -> list[str]:
        return []

    def checker(self, source: str) -> Check:
        """Makes a batch of what the user gives. `source` goes before "inputs" and the like in errors."""
        return Checker(self.objective, source)

    def with_optimizer(self, optimizer: Any, rate: float | Schedule | None) -> Self:
        """For a fork. What is None stays as it is."""
        raise TypeError("This run has no optimizer that a fork can replace. Give it changes= instead.")

    @property
    def network(self) -> Network:
        return self.objective.network

    @property
    def measures(self) -> Measures:
        return self.objective

    @cached_property
    def learned(self) -> Sequence[Parameter]:
        """The parameters that it assigns to."""
        return self.network.learned_parameters()

    @property
    def slots(self) -> Sequence[Slot]:
        return ()

    @property
    def hyperparameters(self) -> Hyperparameters:
        """The scalars that may be changed between two steps without compiling, with their first values."""
        return {}

    def value_of(self, hyperparameter: str, setting: float, done: int) -> float:
        """What a setting comes to in the step after `done` steps."""
        return setting

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that make it again, for the run's file and its code."""
        return self.objective.arguments

    @property
    def has_schedule(self) -> bool:
        optimizers = (each for _, each in leaves(self.arguments.get("optimizer")))
        return any(isinstance(getattr(each, "learning_rate", None), Schedule) for each in optimizers)

    def on(self, network: Network) -> Self:
        """The same step for a copy of its network."""
        return replace(self, objective=replace(self.objective, network=network))
