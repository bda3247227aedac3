"""A parameter: an array that a layer owns."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph.node import FLOAT, Array, Node, variable
from nbnn.graph.shapes import Shape
from nbnn.layers.initializers import Initializer

# Gradients change learned parameters, and layers change their own state. Private state is in no file or listing.
Kind = Literal["learned", "state", "private"]


class Keeper(Protocol):
    """Whoever may be training parameters in the background."""

    def settle(self, parameters: Collection["Parameter"], *, write: bool) -> None:
        """Return once the parameters may be read, or written."""


@dataclass(eq=False)
class Parameter:
    """Users and files see `shape`. Graphs compute with `node` and `value`, whose axes are in `order`.

    A parameter that acts on a flattened map has `features`: an axis of `shape`, and where in `value` each position
    along it lies.
    """

    shape: Shape
    initializer: Initializer
    kind: Kind
    order: tuple[int, ...]
    features: tuple[int, Array] | None = None
    value: Array | None = field(default=None, repr=False)
    """None until first needed. Replaced, and never changed in place, so holding it is as good as a copy."""
    keeper: Keeper | None = None
    given_name: str | None = None
    """Its name in files, where that is not its layer's name and its role, as in some imported graphs."""
    lr_mult: float = 1.0
    wd_mult: float | None = None
    """Factors on the learning rate and the weight decay, which an imported graph may set."""
    node: Node = field(init=False)

    def __post_init__(self) -> None:
        self.node = variable([self.shape[axis] for axis in self.order], name="parameter")

    def to_public(self, value: Array) -> Array:
        """A new array in the layout of files."""
        public = value.transpose(np.argsort(self.order))
        if self.features is None:
            return public.copy(order="C")
        axis, places = self.features
        return np.ascontiguousarray(public.take(places, axis))

    def from_public(self, public: Array) -> Array:
        """A new float32 array in the layout of `node`."""
        if self.features is not None:
            axis, places = self.features
            public = public.take(np.argsort(places), axis)
        return public.transpose(self.order).astype(FLOAT, order="C")

    def draw(self, random: np.random.Generator) -> None:
        values = np.asarray(self.initializer(self.shape, random))
        if values.shape not in (self.shape, ()):
            raise ShapeError(f"The initializer {self.initializer!r} gave {values.shape} when asked for {self.shape}.")
        self.value = self.from_public(np.broadcast_to(values, self.shape))


def settle(parameters: Iterable[Parameter], *, write: bool) -> None:
    """Wait for every run that trains any of the parameters."""
    chosen = set(parameters)
    for keeper in {parameter.keeper for parameter in chosen}:
        if keeper is not None:
            keeper.settle(chosen, write=write)
