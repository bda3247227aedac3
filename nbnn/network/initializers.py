"""How parameters get their first values, `nbnn.initializers`. Shapes are those of files: (out, in, *window)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape
from nbnn.network.arguments import number, one_of
from nbnn.network.choices import Choices

__all__ = [
    "Constant",
    "Initializer",
    "MSRAPrelu",
    "Normal",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "UnitForgetBias",
    "VarianceScaling",
    "Xavier",
    "describe",
    "get",
]

Initializer = Callable[[Shape, np.random.Generator], Array]

# The standard deviation of a unit normal that is cut off at two deviations.
_TRUNCATED_DEVIATION = 0.87962566103423978


def _check_numbers(initializer: object, *names: str, low: float = 0) -> None:
    """Each becomes a plain float, which JSON can hold."""
    for name in names:
        object.__setattr__(initializer, name, number(initializer, name, getattr(initializer, name), low))


@dataclass(frozen=True)
class Constant:
    """Every element is `value`."""

    value: float = 0.0

    def __post_init__(self) -> None:
        _check_numbers(self, "value", low=-math.inf)

    def __call__(self, shape: Shape, random: np.random.Generator) -> Array:
        return np.full(shape, self.value, np.float32)


@dataclass(frozen=True)
class Uniform:
    """Uniform between -scale and scale."""

    scale: float = 0.07

    def __post_init__(self) -> None:
        _check_numbers(self, "scale")

    def __call__(self, shape: Shape, random: np.random.Generator) -> Array:
        return (random.random(shape, np.float32) * 2 - 1) * self.scale


@dataclass(frozen=True)
class Normal:
    """Normal around 0, with the deviation `sigma`."""

    sigma: float = 0.01

    def __post_init__(self) -> None:
        _check_numbers(self, "sigma")

    def __call__(self, shape: Shape, random: np.random.Generator) -> Array:
        return random.standard_normal(shape, np.float32) * self.sigma


class TruncatedNormal(Normal):
    """Normal, with values beyond two deviations drawn again."""

    def __call__(self, shape: Shape, random: np.random.Generator) -> Array:
        values = random.standard_normal(shape, np.float32)
        while (outside := abs(values) > 2).any():
            values[outside] = random.standard_normal(int(outside.sum()), np.float32)
        return values * self.sigma


def fans(shape: Shape) -> tuple[int, int]:
    """How many inputs reach an output, and how many outputs an input reaches."""
    if len(shape) < 2:
        return math.prod(shape), math.prod(shape)
    return math.prod(shape[1:]), shape[0] * math.prod(shape[2:])


_OF_UNIT_VARIANCE: dict[str, Initializer] = {
    "uniform": Uniform(math.sqrt(3)),
    "truncated_normal": TruncatedNormal(1 / _TRUNCATED_DEVIATION),
    "untruncated_normal": Normal(1),
}


@dataclass(frozen=True)
class VarianceScaling:
    """Has the variance `scale` / fan, as in Keras."""

    scale: float = 1.0
    mode: str = "fan_in"
    distribution: str = "truncated_normal"

    def __post_init__(self) -> None:
        _check_numbers(self, "scale")
        one_of(self, "mode", self.mode, ("fan_in", "fan_out", "fan_avg"))
        one_of(self, "distribution", self.distribution, list(_OF_UNIT_VARIANCE))

    def __call__(self, shape: Shape, random: np.random.Generator) -> Array:
        fan_in, fan_out = fans(shape)
        fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[self.mode]
        return _OF_UNIT_VARIANCE[self.distribution](shape, random) * math.sqrt(self.scale / fan)


@dataclass(frozen=True)
class Xavier:
    """As in MXNet: sqrt(magnitude / fan) is the limit of a uniform draw, or the deviation of a gaussian one."""

    rnd_type: str = "uniform"
    factor_type: str = "avg"
    magnitude: float = 3.0

    def __post_init__(self) -> None:
        one_of(self, "rnd_type", self.rnd_type, ("uniform", "gaussian"))
        one_of(self, "factor_type", self.factor_type, ("avg", "in", "out"))
        _check_numbers(self, "magnitude")

    def __call__(self, shape: Shape, random: np.random.Generator) -> Array:
        share, distribution = (1 / 3, "uniform") if self.rnd_type == "uniform" else (1, "untruncated_normal")
        return VarianceScaling(self.magnitude * share, f"fan_{self.factor_type}", distribution)(shape, random)


@dataclass(frozen=True)
class MSRAPrelu:
    """He's gaussian, for rectifiers that have `slope` below zero."""

    factor_type: str = "avg"
    slope: float = 0.25

    def __post_init__(self) -> None:
        one_of(self, "factor_type", self.factor_type, ("avg", "in", "out"))
        _check_numbers(self, "slope")

    def __call__(self, shape: Shape, random: np.random.Generator) -> Array:
        return Xavier("gaussian", self.factor_type, 2 / (1 + self.slope**2))(shape, random)


@dataclass(frozen=True)
class Orthogonal:
    """`scale` times a matrix of (out, all other axes) whose rows, or columns if those are fewer, are orthonormal."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        _check_numbers(self, "scale")

    def __call__(self, shape: Shape, random: np.random.Generator) -> Array:
        draw = random.standard_normal((math.prod(shape[:1]), math.prod(shape[1:])))
        left, _, right = np.linalg.svd(draw, full_matrices=False)
        values: Array = (left @ right).reshape(shape) * self.scale
        return values


@dataclass(frozen=True)
class UnitForgetBias:
    """For an LSTM's bias: 1 for the forget gate, which is the second of four, and 0 for the others."""

    def __call__(self, shape: Shape, random: np.random.Generator) -> Array:
        return np.repeat(np.array([0, 1, 0, 0], np.float32), math.prod(shape) // 4).reshape(shape)


_CLASSES: dict[str, Callable[..., Initializer]] = {
    kind.__name__: kind
    for kind in (Constant, Uniform, Normal, TruncatedNormal, VarianceScaling, Xavier, MSRAPrelu, Orthogonal)
} | {"UnitForgetBias": UnitForgetBias}

_BY_NAME: dict[str, Initializer] = {
    "zeros": Constant(0),
    "ones": Constant(1),
    "glorot_uniform": VarianceScaling(1, "fan_avg", "uniform"),
    "glorot_normal": VarianceScaling(1, "fan_avg"),
    "he_uniform": VarianceScaling(2, distribution="uniform"),
    "he_normal": VarianceScaling(2),
    "lecun_uniform": VarianceScaling(1, distribution="uniform"),
    "lecun_normal": VarianceScaling(1),
    "random_uniform": Uniform(0.05),
    "random_normal": Normal(0.05),
    "truncated_normal": TruncatedNormal(0.05),
    "orthogonal": Orthogonal(),
    "uniform": Uniform(),
    "normal": Normal(),
    "xavier": Xavier(),
}

_CHOICES = Choices("initializer", _CLASSES, _BY_NAME)


def describe(initializer: object) -> dict[str, Any] | None:
    """The plain settings that `get` makes it from again, or None for a function of the user's."""
    return _CHOICES.describe(initializer)


def get(initializer: str | Mapping[str, Any] | Initializer) -> Initializer:
    """From a name, the result of `describe`, or a function of a shape and a NumPy generator."""
    return _CHOICES.get(initializer)
