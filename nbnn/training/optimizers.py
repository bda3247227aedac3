"""The optimizers, `nbnn.optimizers`. Each holds settings only: its update is a pure function of nodes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

from nbnn.graph.elementwise import clip, sqrt
from nbnn.graph.functions import expm1
from nbnn.graph.node import FLOAT, Node, full

__all__ = ["SGD", "Adam", "Optimizer"]


def checked_number(name: str, value: Any, below: float = math.inf) -> float:
    """A number from 0 up to, but not including, `below`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < below:
        limit = "" if below == math.inf else f" and below {below}"
        raise ValueError(f"{name} must be a finite number, at least 0{limit}, but got {value!r}.")
    return float(value)


@dataclass(frozen=True)
class Optimizer(ABC):
    """Gradients are multiplied by `rescale_grad`, then limited to ±`clipvalue`. `weight_decay` is coupled."""

    learning_rate: float
    _: KW_ONLY
    weight_decay: float | None = None
    clipvalue: float | None = None
    rescale_grad: float = 1.0

    def __post_init__(self) -> None:
        checked_number("learning_rate", self.learning_rate)
        checked_number("rescale_grad", self.rescale_grad)
        checked_number("weight_decay", self.weight_decay or 0)
        if self.clipvalue is not None and not checked_number("clipvalue", self.clipvalue):
            raise ValueError("clipvalue=0 would zero every gradient. Pass None for no clipping.")

    @property
    @abstractmethod
    def state_count(self) -> int:
        """How many arrays it keeps for each parameter. They have the parameter's shape, and start at 0."""

    def step_size(self, rate: Node, number: Node) -> Node:
        """The scalar that all updates of one step share. Steps are numbered from 1."""
        return rate

    @abstractmethod
    def update(self, weight: Node, gradient: Node, state: Sequence[Node], step_size: Node) -> list[Node]:
        """The new weight, followed by the new state."""

    def _rescaled(self, gradient: Node) -> Node:
        return gradient if self.rescale_grad == 1 else gradient * self.rescale_grad

    def _clipped(self, gradient: Node) -> Node:
        return gradient if self.clipvalue is None else clip(gradient, -self.clipvalue, self.clipvalue)

    def _decayed(self, gradient: Node, weight: Node) -> Node:
        return gradient + weight * self.weight_decay if self.weight_decay else gradient


@dataclass(frozen=True)
class SGD(Optimizer):
    """m = momentum * m - rate * (g + weight_decay * w); w += m."""

    learning_rate: float = 0.01
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_number("momentum", self.momentum, below=1)

    @property
    def state_count(self) -> int:
        return 1 if self.momentum else 0

    def update(self, weight: Node, gradient: Node, state: Sequence[Node], step_size: Node) -> list[Node]:
        gradient = self._clipped(self._rescaled(gradient))
        descent = self._decayed(gradient, weight) * step_size
        if not self.momentum:
            return [weight - descent]
        carried = state[0] * self.momentum
        if not self.nesterov:
            velocity = carried - descent
            return [weight + velocity, velocity]
        weight = weight + carried * self.momentum - descent * (1 + self.momentum)
        # As in MXNet, the velocity takes its decay from the weight that is already updated.
        return [weight, carried - self._decayed(gradient, weight) * step_size]


@dataclass(frozen=True)
class Adam(Optimizer):
    """w -= rate * sqrt(1 - beta_2**t) / (1 - beta_1**t) * m / (sqrt(v) + epsilon), for running means of g and g²."""

    learning_rate: float = 0.001
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_number("beta_1", self.beta_1, below=1)
        checked_number("beta_2", self.beta_2, below=1)
        checked_number("epsilon", self.epsilon)

    @property
    def state_count(self) -> int:
        return 2

    def step_size(self, rate: Node, number: Node) -> Node:
        return rate * sqrt(_weight_so_far(self.beta_2, number)) / _weight_so_far(self.beta_1, number)

    def update(self, weight: Node, gradient: Node, state: Sequence[Node], step_size: Node) -> list[Node]:
        gradient = self._clipped(self._decayed(self._rescaled(gradient), weight))
        mean = state[0] * self.beta_1 + gradient * (1 - self.beta_1)
        mean_square = state[1] * self.beta_2 + gradient * gradient * (1 - self.beta_2)
        return [weight - mean * step_size / (sqrt(mean_square) + self.epsilon), mean, mean_square]


def _weight_so_far(beta: float, number: Node) -> Node:
    """1 - beta**number, without the cancellation that float32 would suffer in the first steps."""
    return -expm1(number.astype(FLOAT) * math.log(beta)) if beta else full((), 1)


BY_NAME: dict[str, type[SGD | Adam]] = {"adam": Adam, "sgd": SGD}


def get(optimizer: str | Optimizer) -> Optimizer:
    if isinstance(optimizer, Optimizer):
        return optimizer
    if not (isinstance(optimizer, str) and optimizer.lower() in BY_NAME):
        raise ValueError(
            f"There is no optimizer {optimizer!r}. Choose from: {', '.join(BY_NAME)}; "
            "or pass one such as nbnn.optimizers.Adam(0.01)."
        )
    return BY_NAME[optimizer.lower()]()
