"""A graph as a reader hands it over."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from nbnn.graph.node import Array, topological
from nbnn.graph.shapes import Shape
from nbnn.network.parameter import Kind
from nbnn.trees import leaves


@dataclass(frozen=True)
class Ref:
    """Stands for an input, one of the graph's values, or a result of a step."""

    key: Hashable


@dataclass(eq=False)
class Stored:
    """An array that becomes a parameter of this name."""

    name: str
    array: Array
    kind: Kind = "learned"
    frozen: bool = False
    rearranged_from: "Stored | None" = None

    @property
    def original(self) -> "Stored":
        return self.rearranged_from or self

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    def with_array(self, array: Array) -> "Stored":
        """The same weight, in the layout of a built-in layer."""
        return replace(self, array=array, rearranged_from=self.original)

    def transposed(self, axes: Sequence[int] | None = None) -> "Stored":
        return self.with_array(self.array.transpose(axes))


class SourceInput(NamedTuple):
    name: str
    shape: Sequence[int | str | None]
    """With the first axis. Free sizes of one name are equal."""
    dtype: str = "float32"
    channels_first: bool = False


class SourceOutput(NamedTuple):
    value: Any
    name: str | None = None


@dataclass(eq=False)
class Step:
    """One use of an operator. `outputs` has a key for each result, or is one text that is the key of their tuple."""

    op: str
    arguments: Sequence[Any] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[Hashable] | str = ()
    name: str = ""
    """That of its layer. The picture folds the layers whose names agree up to a dot."""
    refusal: str | None = None
    """Why it cannot be imported, where the reader knows that already."""

    @property
    def read(self) -> list[Hashable]:
        return keys_in((self.arguments, dict(self.attributes)))

    @property
    def written(self) -> list[Hashable]:
        return [self.outputs] if isinstance(self.outputs, str) else [key for key in self.outputs if key is not None]


def keys_in(tree: Any) -> list[Hashable]:
    return [leaf.key for _, leaf in leaves(tree) if isinstance(leaf, Ref)]


@dataclass
class SourceGraph:
    inputs: Sequence[SourceInput]
    values: Mapping[Any, Any]
    """By key: weights, as `Stored`, and constants."""
    steps: Sequence[Step]
    outputs: Sequence[SourceOutput]

    def needed_steps(self) -> list[Step]:
        """Those that an output depends on, each after the ones that it reads."""
        makers = {key: step for step in self.steps for key in step.written}

        def makers_of(keys: Sequence[Hashable]) -> list[Step]:
            return [makers[key] for key in keys if key in makers]

        return topological(makers_of(keys_in([y.value for y in self.outputs])), lambda step: makers_of(step.read))
