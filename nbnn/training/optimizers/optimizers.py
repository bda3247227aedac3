"""The optimizers, `nbnn.optimizers`. Each holds settings only: its update is a pure function of nodes."""

import copy
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Any, Self

from nbnn.graph.dtype import FLOAT32
from nbnn.graph.elementwise import clip, maximum, sign, sqrt
from nbnn.graph.functions import expm1
from nbnn.graph.node import Node, full
from nbnn.training.optimizers.schedules import Schedule
from nbnn.training.settings import checked_count, checked_number

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "Signum"]


@dataclass(frozen=True)
class Optimizer(ABC):
    """Gradients are accumulated, multiplied by `rescale_grad` and clipped, and then get `weight_decay` * w added."""

    learning_rate: float | Schedule
    _: KW_ONLY
    weight_decay: float | None = None
    clipvalue: float | None = None
    rescale_grad: float = 1.0
    decay_as_mxnet: bool = False
    clipnorm: float | None = None
    """The largest norm of each parameter's gradient."""
    global_clipnorm: float | None = None
    """The largest norm of all gradients together."""
    gradient_accumulation_steps: int | None = None
    """It updates once in so many steps, from the mean of their gradients."""
    use_ema: bool = False
    """Whether the model gets a moving average of the weights that training goes through."""
    ema_momentum: float = 0.99
    ema_overwrite_frequency: int | None = None
    """After so many updates, training goes on from the average."""
    rate_factors: Mapping[str, float] | None = field(default=None, hash=False)
    """By the name of a layer, a nested model or a parameter, what its learning rate is multiplied by."""
    no_weight_decay: Sequence[str] = field(default=(), hash=False)
    """The `var_names` of `exclude_from_weight_decay`."""

    def __post_init__(self) -> None:
        if not isinstance(self.learning_rate, Schedule):
            checked_number("learning_rate", self.learning_rate)
        checked_number("rescale_grad", self.rescale_grad)
        checked_number("weight_decay", self.weight_decay or 0)
        clips = [name for name in ("clipvalue", "clipnorm", "global_clipnorm") if getattr(self, name) is not None]
        if clips[1:]:
            raise ValueError(f"Give {clips[0]} or {clips[1]}, not both.")
        if clips and not checked_number(clips[0], getattr(self, clips[0])):
            raise ValueError(f"{clips[0]}=0 would zero every gradient. Pass None for no clipping.")
        for name in ("gradient_accumulation_steps", "ema_overwrite_frequency"):
            if getattr(self, name) is not None:
                checked_count(name, getattr(self, name))
        _check_flag("use_ema", self.use_ema)
        checked_number("ema_momentum", self.ema_momentum, below=1)
        object.__setattr__(self, "rate_factors", _checked_factors(self.rate_factors))
        object.__setattr__(self, "no_weight_decay", _checked_patterns(self.no_weight_decay))

    def exclude_from_weight_decay(self, var_list: None = None, var_names: Iterable[str] = ()) -> None:
        """In later runs, spare the parameters in whose name one of these regular expressions is found.

        Their names in Keras, such as "kernel" and "embeddings", count too.
        """
        if var_list is not None:
            raise TypeError(
                'Give the parameters by name, as in exclude_from_weight_decay(var_names=["bias", "gamma"]).'
            )
        object.__setattr__(self, "no_weight_decay", _checked_patterns(var_names))

    @property
    @abstractmethod
    def state_count(self) -> int:
        """How many arrays it keeps for each parameter. They have the parameter's shape, and start at 0."""

    @abstractmethod
    def update(self, weight: Node, gradient: Node, state: Sequence[Node], rate: Node, number: Node) -> list[Node]:
        """The new weight, followed by the new state. Steps are numbered from 1, and the gradient is the raw one."""

    def _with(self, **settings: Any) -> Self:
        """Unlike `dataclasses.replace`, it needs nothing of a subclass's constructor."""
        twin = copy.copy(self)
        for name, value in settings.items():
            object.__setattr__(twin, name, value)
        twin.__post_init__()
        return twin

    def _prepared(self, gradient: Node, weight: Node | None = None) -> Node:
        """Rescaled and clipped, and with the decay of any `weight`."""
        gradient = self._rescaled(gradient)
        if self.decay_as_mxnet and isinstance(self, Adam | RMSprop):
            return self._clipped(self._decayed(gradient, weight))
        return self._decayed(self._clipped(gradient), weight)

    def _rescaled(self, gradient: Node) -> Node:
        return gradient if self.rescale_grad == 1 else gradient * self.rescale_grad

    def _clipped(self, gradient: Node) -> Node:
        return gradient if self.clipvalue is None else clip(gradient, -self.clipvalue, self.clipvalue)

    def _decayed(self, gradient: Node, weight: Node | None) -> Node:
        return gradient + weight * self.weight_decay if self.weight_decay and weight is not None else gradient


def _checked_factors(given: Any) -> dict[str, float] | None:
    if given is None:
        return None
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise TypeError(f'rate_factors are numbers by name, such as {{"backbone": 0.1}}, but got {given!r}.')
    return {name: checked_number(f'The rate factor of "{name}"', factor) for name, factor in given.items()}


def _checked_patterns(given: Any) -> tuple[str, ...]:
    patterns = (given,) if isinstance(given, str) else tuple(given)
    for pattern in patterns:
        try:
            re.search(pattern, "")
        except (TypeError, re.error) as error:
            raise ValueError(f"{pattern!r} is no regular expression for the names of parameters: {error}.") from None
    return patterns


def _check_flag(name: str, value: object) -> None:
    """In its place PyTorch takes a number, which would pass for True."""
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, but got {value!r}. The arguments are in Keras's order.")


@dataclass(frozen=True)
class SGD(Optimizer):
    """m = momentum * m - rate * g; w += m."""

    learning_rate: float | Schedule = 0.01
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_number("momentum", self.momentum, below=1)
        _check_flag("nesterov", self.nesterov)

    @property
    def state_count(self) -> int:
        return 1 if self.momentum else 0

    def update(self, weight: Node, gradient: Node, state: Sequence[Node], rate: Node, number: Node) -> list[Node]:
        gradient = self._prepared(gradient)
        descent = self._decayed(gradient, weight) * rate
        if not self.momentum:
            return [weight - descent]
        carried = state[0] * self.momentum
        if not self.nesterov:
            velocity = carried - descent
            return [weight + velocity, velocity]
        updated = weight + carried * self.momentum - descent * (1 + self.momentum)
        return [updated, carried - (self._decayed(gradient, updated) * rate if self.decay_as_mxnet else descent)]


@dataclass(frozen=True)
class Adam(Optimizer):
    """w -= rate * sqrt(1 - beta_2^t) / (1 - beta_1^t) * m / (sqrt(v) + epsilon), for running means of g and g²."""

    learning_rate: float | Schedule = 0.001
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
        return _corrected(rate, number, self.beta_1, self.beta_2)

    def update(self, weight: Node, gradient: Node, state: Sequence[Node], rate: Node, number: Node) -> list[Node]:
        gradient = self._prepared(gradient, weight)
        return self._descend(weight, gradient, state, self.step_size(rate, number))

    def _descend(self, weight: Node, gradient: Node, state: Sequence[Node], step_size: Node) -> list[Node]:
        mean = _running_mean(state[0], gradient, self.beta_1)
        mean_square = _running_mean(state[1], gradient * gradient, self.beta_2)
        return [weight - mean * step_size / (sqrt(mean_square) + self.epsilon), mean, mean_square]


@lru_cache(maxsize=4)
def _corrected(rate: Node, number: Node, beta_1: float, beta_2: float) -> Node:
    """All parameters of a program ask with the same nodes, and get the same."""
    return rate * sqrt(_weight_so_far(beta_2, number)) / _weight_so_far(beta_1, number)


def _running_mean(mean: Node, value: Node, keep: float) -> Node:
    return mean * keep + value * (1 - keep)


def _weight_so_far(beta: float, number: Node) -> Node:
    """1 - beta**number, without the cancellation that float32 would suffer in the first steps."""
    return -expm1(number.astype(FLOAT32) * math.log(beta)) if beta else full((), 1)


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam whose decay bypasses the running means: w -= rate * weight_decay * w, before Adam's step."""

    # By position, Keras has the decay second, and PyTorch the betas.
    _: KW_ONLY
    weight_decay: float | None = 0.004
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8

    def update(self, weight: Node, gradient: Node, state: Sequence[Node], rate: Node, number: Node) -> list[Node]:
        shrunk = weight - weight * (rate * self.weight_decay) if self.weight_decay else weight
        return self._descend(shrunk, self._prepared(gradient), state, self.step_size(rate, number))


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """d = momentum * d - rate * g / sqrt(v + epsilon); w += d, for the running mean v of g².

    `centered` takes the variance of g for v.
    """

    learning_rate: float | Schedule = 0.001
    rho: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-8
    centered: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_number("rho", self.rho, below=1)
        checked_number("momentum", self.momentum, below=1)
        checked_number("epsilon", self.epsilon)
        _check_flag("centered", self.centered)

    @property
    def state_count(self) -> int:
        return 1 + bool(self.centered) + bool(self.momentum)

    def update(self, weight: Node, gradient: Node, state: Sequence[Node], rate: Node, number: Node) -> list[Node]:
        gradient = self._prepared(gradient, weight)
        spread = _running_mean(state[0], gradient * gradient, self.rho)
        kept = [spread]
        if self.centered:
            kept.append(mean := _running_mean(state[1], gradient, self.rho))
            # Rounding can take the variance of a steady gradient below 0.
            spread = maximum(spread - mean * mean, 0)
        descent = gradient * rate / sqrt(spread + self.epsilon)
        if not self.momentum:
            return [weight - descent, *kept]
        velocity = state[-1] * self.momentum - descent
        return [weight + velocity, *kept, velocity]


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """w -= rate * g / sqrt(v + epsilon), where v is `initial_accumulator_value` plus all g²."""

    learning_rate: float | Schedule = 0.01
    initial_accumulator_value: float = 0.0
    epsilon: float = 1e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_number("initial_accumulator_value", self.initial_accumulator_value)
        checked_number("epsilon", self.epsilon)

    @property
    def state_count(self) -> int:
        return 1

    def update(self, weight: Node, gradient: Node, state: Sequence[Node], rate: Node, number: Node) -> list[Node]:
        inside, outside = (None, weight) if self.decay_as_mxnet else (weight, None)
        gradient = self._prepared(gradient, inside)
        total = state[0] + gradient * gradient
        scaled = gradient / sqrt(total + (self.initial_accumulator_value + self.epsilon))
        return [weight - self._decayed(scaled, outside) * rate, total]


@dataclass(frozen=True)
class Signum(Optimizer):
    """w = (1 - rate * wd_lh) * w - rate * sign(m), for the running mean m of g."""

    learning_rate: float | Schedule = 0.01
    momentum: float = 0.9
    wd_lh: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_number("momentum", self.momentum, below=1)
        checked_number("wd_lh", self.wd_lh)

    @property
    def state_count(self) -> int:
        return 1 if self.momentum else 0

    def update(self, weight: Node, gradient: Node, state: Sequence[Node], rate: Node, number: Node) -> list[Node]:
        if self.decay_as_mxnet and not self.momentum:
            return [weight - (sign(self._prepared(gradient)) + weight * (self.wd_lh + (self.weight_decay or 0))) * rate]
        gradient = self._prepared(gradient, weight)
        mean = _running_mean(state[0], gradient, self.momentum) if self.momentum else gradient
        return [weight - (sign(mean) + weight * self.wd_lh) * rate, mean][: 1 + self.state_count]


BY_NAME: dict[str, Callable[..., Optimizer]] = {
    kind.__name__.lower(): kind for kind in (Adam, SGD, AdamW, RMSprop, Adagrad, Signum)
}


def get(optimizer: str | Optimizer) -> Optimizer:
    """A copy of an optimizer, which `exclude_from_weight_decay` may change later, or one by name."""
    if isinstance(optimizer, Optimizer):
        return copy.copy(optimizer)
    if isinstance(optimizer, Mapping):
        raise TypeError(
            "Several optimizers need a train_step: see docs/own-steps.md. For rates alone, use rate_factors=."
        )
    if not isinstance(optimizer, str) or optimizer.lower() not in BY_NAME:
        raise ValueError(
            f"There is no optimizer {optimizer!r}. Choose from: {', '.join(BY_NAME)}; "
            "or pass one such as nbnn.optimizers.Adam(0.01)."
        )
    return BY_NAME[optimizer.lower()]()
