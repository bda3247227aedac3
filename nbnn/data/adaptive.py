"""The bases of the layers that see data on the host: to encode it, to learn from it before training, or as text."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, ClassVar

from nbnn.data import frames
from nbnn.data.batches import Parts, Signature
from nbnn.data.kinds import open_dataset
from nbnn.data.lazy_rows import converted
from nbnn.graph.node import Array, Node
from nbnn.network.layer import Layer
from nbnn.network.trace import current_trace, is_tracing


class Encoding(Layer):
    """May see its input on the host, before that is rounded to float32."""

    needs_vocabulary: ClassVar[bool] = False
    """Whether it cannot compute before it has adapted, and then must have seen all rows."""

    @property
    def encodes(self) -> bool:
        """Whether `encoded` must see what reaches it straight from an input."""
        return False

    def encoded(self, values: Array, label: str) -> Array | None:
        """Numbers that stand for these in a float32 input, if rounding would lose what it needs. It checks them too."""
        return None


class Adaptive(Encoding):
    """One that is not adapted when its model is first fitted adapts to the training rows."""

    @property
    def is_adapted(self) -> bool:
        raise NotImplementedError

    def adapt(self, data: Any) -> None:
        """Learn from all rows of an array, a frame, data on disk or a source of batches."""
        dataset, label = open_dataset(Parts(data), Signature()), "the data to adapt to"
        names = self._columns_to_adapt_to(dataset.first.x) if frames.is_frame(dataset.first.x) else None

        def values(parts: Parts) -> list[Array]:
            x = frames.selected(parts.x, names, label) if names and frames.is_frame(parts.x) else parts.x
            return [converted(x, partial(self.values_in, label=label))]

        self.adapt_to_parts(part for (part,) in dataset.checked(values).parts())
        self._note_columns(names)

    def _columns_to_adapt_to(self, frame: Any) -> list[str] | None:
        return None

    def _note_columns(self, names: list[str] | None) -> None:
        """Those that it has just adapted to."""

    def values_in(self, given: Any, label: str) -> Array:
        """Checked, and as exact as they were given."""
        raise NotImplementedError

    def adapt_to_parts(self, parts: Iterable[Array]) -> None:
        """Each holds some rows of its input."""
        raise NotImplementedError

    def minds_rounding(self, values: Array) -> bool:
        """Whether these columns would be of little use to it as float32."""
        return False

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

    @property
    def unread_columns(self) -> list[str]:
        """Those of `column_names` that a frame may lack."""
        return []

    @property
    def notes(self) -> list[str]:
        """What a run should say about how it reads the data."""
        return []

    @property
    def reading(self) -> object:
        """Equal for two layers of one class whose `read` gives the same."""
        return self.settings

    def read(self, given: Any, label: str) -> Array:
        """What its `build` gets for the user's data."""
        raise NotImplementedError
