"""How parameters get their first values. Shapes are those of files: (out, in, *window)."""

import math
from collections.abc import Callable

import numpy as np

from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape

Initializer = Callable[[Shape, np.random.Generator], Array]

# The standard deviation of a unit normal that is cut off at two deviations.
_TRUNCATED_DEVIATION = 0.87962566103423978


def constant(value: float) -> Initializer:
    return lambda shape, random: np.full(shape, value, np.float32)


def uniform(limit: float) -> Initializer:
    """Uniform between -limit and limit."""
    return lambda shape, random: (random.random(shape, np.float32) * 2 - 1) * limit


def normal(deviation: float) -> Initializer:
    return lambda shape, random: random.standard_normal(shape, np.float32) * deviation


def truncated_normal(deviation: float) -> Initializer:
    """Normal, with values beyond two deviations drawn again."""

    def draw(shape: Shape, random: np.random.Generator) -> Array:
        values = random.standard_normal(shape, np.float32)
        while (outside := abs(values) > 2).any():
            values[outside] = random.standard_normal(int(outside.sum()), np.float32)
        return values * deviation

    return draw


def fans(shape: Shape) -> tuple[int, int]:
    """How many inputs reach an output, and how many outputs an input reaches."""
    if len(shape) < 2:
        return math.prod(shape), math.prod(shape)
    return math.prod(shape[1:]), shape[0] * math.prod(shape[2:])


def _by_fans(variance: Callable[[int, int], float], of_unit_variance: Initializer) -> Initializer:
    return lambda shape, random: of_unit_variance(shape, random) * math.sqrt(variance(*fans(shape)))


_UNIT_UNIFORM, _UNIT_NORMAL = uniform(math.sqrt(3)), truncated_normal(1 / _TRUNCATED_DEVIATION)

zeros = constant(0)
ones = constant(1)
glorot_uniform = _by_fans(lambda fan_in, fan_out: 2 / (fan_in + fan_out), _UNIT_UNIFORM)
glorot_normal = _by_fans(lambda fan_in, fan_out: 2 / (fan_in + fan_out), _UNIT_NORMAL)
he_uniform = _by_fans(lambda fan_in, fan_out: 2 / fan_in, _UNIT_UNIFORM)
he_normal = _by_fans(lambda fan_in, fan_out: 2 / fan_in, _UNIT_NORMAL)
lecun_uniform = _by_fans(lambda fan_in, fan_out: 1 / fan_in, _UNIT_UNIFORM)
lecun_normal = _by_fans(lambda fan_in, fan_out: 1 / fan_in, _UNIT_NORMAL)

_BY_NAME: dict[str, Initializer] = {
    "zeros": zeros,
    "ones": ones,
    "glorot_uniform": glorot_uniform,
    "glorot_normal": glorot_normal,
    "he_uniform": he_uniform,
    "he_normal": he_normal,
    "lecun_uniform": lecun_uniform,
    "lecun_normal": lecun_normal,
    "random_uniform": uniform(0.05),
    "random_normal": normal(0.05),
    "truncated_normal": truncated_normal(0.05),
}


def get(initializer: str | Initializer) -> Initializer:
    if callable(initializer):
        return initializer
    if not isinstance(initializer, str) or initializer not in _BY_NAME:
        raise ValueError(f"Unknown initializer {initializer!r}. Choose from: {', '.join(_BY_NAME)}.")
    return _BY_NAME[initializer]
