"""Parts that stand side by side in one model, and the tensors that pass between them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from nbnn.network.tensor import Call
from nbnn.views.graph.parts import Part


class Row:
    """In graph order. A run of neighbours can be folded without closing a cycle."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = list(parts)
        self.calls: list[list[Call]] = [part.calls() for part in parts]

    @cached_property
    def sources(self) -> list[list[int]]:
        """For each part, the places of those that it reads. What comes from outside has the place -1."""
        places = {call: place for place, calls in enumerate(self.calls) for call in calls}
        read = ([places.get(x.call, -1) for call in calls for x in call.inputs] for calls in self.calls)
        return [[source for source in each if source != place] for place, each in enumerate(read)]

    @cached_property
    def crossing(self) -> list[int]:
        """For each place, how many earlier parts are still needed there or later."""
        last_use = {source: place for place, each in enumerate(self.sources) for source in each}
        steps = [0] * (len(self.parts) + 1)
        for source, place in last_use.items():
            steps[source + 1] += 1
            steps[place + 1] -= 1
        return list(accumulate(steps))
