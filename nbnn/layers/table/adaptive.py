"""The bases of the layers that learn from data before training, and of those that read text."""

from collections.abc import Iterable, Sequence
from typing import Any

from nbnn.graph.node import Array, Node
from nbnn.network.layer import Layer
from nbnn.network.trace import current_trace, is_tracing


class Adaptive(Layer):
    """One that is not adapted when its model is first fitted adapts to the training rows."""

    @property
    def is_adapted(self) -> bool:
        raise NotImplementedError

    def adapt_to_parts(self, parts: Iterable[Array]) -> None:
        """Each holds some rows of its input."""
        raise NotImplementedError

    @property
    def column_names(self) -> list[str] | None:
        """The columns of a frame that it expects, in order, if it knows them."""
        return None

    def trace(self, inputs: Sequence[Node]) -> list[Node]:
        if is_tracing():
            current_trace().arrivals.get(self, []).extend(inputs)
        return super().trace(inputs)


class Reader(Adaptive):
    """Takes an input of the model directly. Graphs hold no text, so the host first turns the data into numbers."""

    def read(self, given: Any, label: str) -> Array:
        """What its `build` gets for the user's data."""
        raise NotImplementedError
