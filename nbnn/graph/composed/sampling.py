"""Random numbers that are made from uniform ones."""

import math
from collections.abc import Sequence

from nbnn.graph.elementwise import log, sqrt
from nbnn.graph.node import Node
from nbnn.graph.random import fold_in, uniform


def random_normal(key: Node, shape: Sequence[int]) -> Node:
    """Floats with mean 0 and variance 1. None is beyond 5.8, as one in 100 million would be."""
    # Box and Muller's method. The numbers are negative, to stay apart from the keys that users fold in.
    radial, angular = (uniform(fold_in(key, number), shape) for number in (-1, -2))
    # The sine takes each of its values once in this half turn.
    return sqrt(abs(2 * log(1 - radial))) * _central_sin((angular - (0.5 - 2.0**-25)) * math.pi)


def _central_sin(x: Node) -> Node:
    """Between -pi/2 and pi/2 the series will do, and is quicker than `sin`."""
    squared = x * x
    series = squared * (1 / math.factorial(13))
    for power in (11, 9, 7, 5, 3):
        series = (series + (-1) ** (power // 2) / math.factorial(power)) * squared
    return x + x * series
