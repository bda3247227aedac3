"""The order in which Keras runs the calls of a graph, and lists its layers: by their distance from the outputs."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from nbnn.graph.node import topological

C = TypeVar("C", bound=Hashable)
L = TypeVar("L", bound=Hashable)


def by_depth(
    ends: Iterable[C],
    inputs_of: Callable[[C], Iterable[C]],
    layer_of: Callable[[C], L],
    counts: Callable[[L], bool] = lambda _: True,
) -> tuple[list[C], list[L]]:
    """The calls and the layers, farthest first. A layer that does not `count` adds nothing to a distance."""
    layers: dict[L, int] = {}

    def met(call: C) -> Iterable[C]:
        layers.setdefault(layer_of(call), 0)
        return inputs_of(call)

    calls: dict[C, int] = {}
    for call in reversed(topological(ends, met)):
        layer = layer_of(call)
        # A shared layer lies as far back as any of its calls so far.
        calls[call] = layers[layer] = depth = max(calls.get(call, 0), layers[layer])
        for earlier in inputs_of(call):
            calls[earlier] = max(calls.get(earlier, 0), depth + counts(layer))
    return sorted(calls, key=lambda call: -calls[call]), sorted(layers, key=lambda layer: -layers[layer])
