"""Learning rates that change with the step, `nbnn.schedules`. The compiled step computes them itself."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from nbnn.backends.reference import evaluate
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.elementwise import exp, maximum, sin, square, where
from nbnn.graph.node import Node, full
from nbnn.training.settings import MOST_STEPS, checked_count, checked_number

__all__ = ["Cosine", "Factor", "MultiFactor", "OneCycle", "Schedule", "Warmup"]


class Schedule(ABC):
    """Give it to an optimizer as its `learning_rate`."""

    @abstractmethod
    def rate(self, done: Node) -> Node:
        """The rate of the step that follows `done` finished ones, which is an int32 scalar."""

    def __call__(self, done: int) -> float:
        """The rate of the step that follows `done` finished ones."""
        rate = self.rate(full((), checked_count("done", done, least=0), INT32))
        return float(evaluate([rate], {}, np.dtype(np.float64))[0])


def rate_of(learning_rate: float | Schedule, done: Node) -> Node:
    return learning_rate.rate(done) if isinstance(learning_rate, Schedule) else full((), learning_rate)


def _check_steps(name: str, value: int) -> None:
    if checked_count(name, value) > MOST_STEPS:
        raise ValueError(f"{name} can be {MOST_STEPS:,} at most, but got {value:,}.")


def _check_factor(factor: float) -> None:
    if not 0 < checked_number("factor", factor) <= 1:
        raise ValueError(f"factor must be above 0 and at most 1, but got {factor!r}.")


@dataclass(frozen=True)
class Factor(Schedule):
    """Multiplies the rate by `factor` after every `step` steps, down to `final_rate`."""

    learning_rate: float
    step: int
    factor: float
    final_rate: float = 1e-8

    def __post_init__(self) -> None:
        checked_number("learning_rate", self.learning_rate)
        checked_number("final_rate", self.final_rate)
        _check_steps("step", self.step)
        _check_factor(self.factor)

    def rate(self, done: Node) -> Node:
        drops = done // self.step
        lowered = exp(drops * math.log(self.factor)) * self.learning_rate
        return maximum(lowered, min(self.final_rate, self.learning_rate))


@dataclass(frozen=True)
class MultiFactor(Schedule):
    """Multiplies the rate by `factor` after each of the listed `steps`."""

    learning_rate: float
    steps: Sequence[int]
    factor: float

    def __post_init__(self) -> None:
        checked_number("learning_rate", self.learning_rate)
        _check_factor(self.factor)
        steps = tuple(np.ravel(self.steps).tolist())
        for step in steps:
            _check_steps("Each of steps", step)
        if not steps or any(later <= earlier for earlier, later in pairwise(steps)):
            raise ValueError(f"steps must be a list of rising step counts, but got {self.steps!r}.")
        object.__setattr__(self, "steps", steps)

    def rate(self, done: Node) -> Node:
        rate = full((), self.learning_rate)
        for drops, step in enumerate(self.steps, start=1):
            rate = where(done < step, rate, self.learning_rate * self.factor**drops)
        return rate


@dataclass(frozen=True)
class Cosine(Schedule):
    """Falls along half a cosine wave to `final_rate`, which it has reached after `steps` steps and then keeps."""

    learning_rate: float
    steps: int
    final_rate: float = 0.0

    def __post_init__(self) -> None:
        checked_number("learning_rate", self.learning_rate)
        checked_number("final_rate", self.final_rate)
        _check_steps("steps", self.steps)

    def rate(self, done: Node) -> Node:
        # (1 + cos(pi * t)) / 2 as a squared sine, which stays accurate where the rate is nearly 0.
        share = square(sin(maximum(self.steps - done, 0) * (math.pi / 2 / self.steps)))
        return share * (self.learning_rate - self.final_rate) + self.final_rate


@dataclass(frozen=True)
class OneCycle(Schedule):
    """Rises from `learning_rate / div_factor` to `learning_rate` in the share `pct_start` of `steps`, and falls to its
    first value over `final_div_factor`. Both are halves of a cosine wave, as in PyTorch's `OneCycleLR`.
    """

    learning_rate: float
    steps: int
    pct_start: float = 0.3
    div_factor: float = 25.0
    final_div_factor: float = 1e4

    def __post_init__(self) -> None:
        checked_number("learning_rate", self.learning_rate)
        checked_number("pct_start", self.pct_start, below=1)
        _check_steps("steps", self.steps)
        for name in ("div_factor", "final_div_factor"):
            if not checked_number(name, getattr(self, name)):
                raise ValueError(f"{name} divides the rate, so it must be above 0.")

    def rate(self, done: Node) -> Node:
        first, peak, last = self.learning_rate / self.div_factor, self.pct_start * self.steps - 1, self.steps - 1

        def wave(lowest: float, distance: Node, length: float) -> Node:
            return square(sin(distance * (math.pi / 2 / length))) * (self.learning_rate - lowest) + lowest

        falling = wave(first / self.final_div_factor, maximum(last - done, 0), last - peak)
        return where(done.astype(FLOAT32) < peak, wave(first, done, peak), falling) if peak > 0 else falling


@dataclass(frozen=True)
class Warmup(Schedule):
    """Rises in a line from `start_rate` during `steps` steps. Then `learning_rate` begins: a number or a schedule."""

    learning_rate: float | Schedule
    steps: int
    start_rate: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.learning_rate, Schedule):
            checked_number("learning_rate", self.learning_rate)
        checked_number("start_rate", self.start_rate)
        _check_steps("steps", self.steps)

    def rate(self, done: Node) -> Node:
        later = rate_of(self.learning_rate, maximum(done - self.steps, 0))
        rising = (later - self.start_rate) * ((done.astype(FLOAT32) + 1) / self.steps) + self.start_rate
        return where(done < self.steps, rising, later)
