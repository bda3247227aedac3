"""A parameter: an array that a layer owns."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal, Protocol

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph.array_copies import in_c_order
from nbnn.graph.dtype import FLOAT32, DType
from nbnn.graph.node import Array, Node, variable
from nbnn.graph.shapes import Shape
from nbnn.memory import require_room
from nbnn.network.initializers import Initializer

# Gradients change learned parameters, and layers change their own state. Private state is in no file or listing.
Kind = Literal["learned", "state", "private"]

_keeper_of = attrgetter("keeper")


class Keeper(Protocol):
    """Whoever may be training parameters in the background."""

    def settle(self, parameters: Collection["Parameter"], *, write: bool) -> None:
        """Return once the parameters may be read, or written."""


class Holder(Protocol):
    """Has newer values of some parameters than the host, because it changes them in a device's memory."""

    def hand_back(self, parameter: "Parameter") -> None:
        """Set the parameter's value, if it is still the holder."""


class Unshared(np.ndarray[Any, Any]):
    """An array that was just read from a file. Nobody else can change it, so a parameter need not copy it."""


class _Value:
    """Fetches a value from its holder only when somebody asks, so that a step of training copies no weights."""

    def __get__(self, parameter: "Parameter | None", owner: object = None) -> Array | None:
        if parameter is None:
            return None
        while not ((latest := parameter.latest) is None or isinstance(latest, np.ndarray)):
            latest.hand_back(parameter)
        return latest

    def __set__(self, parameter: "Parameter", value: Array | None) -> None:
        parameter.latest = None if value is None else np.asarray(value)


@dataclass(eq=False, repr=False)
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
    value: _Value = _Value()
    """None until first needed. Replaced, and never changed in place, so holding it is as good as a copy."""
    keeper: Keeper | None = None
    given_name: str | None = None
    """Its name in files, where that is not its layer's name and its role, as in some imported graphs."""
    lr_mult: float = 1.0
    wd_mult: float | None = None
    """Factors on the learning rate and the weight decay, which an imported graph may set."""
    symbol_names_initializer: bool | None = None
    """None unless it is a variable of an MXNet symbol."""
    limit: float = math.inf
    """Each update by an optimizer ends by clipping it to this size."""
    dtype: DType = FLOAT32
    feature_axis: int | None = None
    """The axis of `shape` that runs along the features of its layer's input."""
    node: Node = field(init=False)

    def __post_init__(self) -> None:
        self.latest: Array | Holder | None
        """The value, or who has it."""
        self.node = variable([self.shape[axis] for axis in self.order], self.dtype, name="parameter")

    def name_in(self, layer_name: str, role: str) -> str:
        """What files and `get_params` call it."""
        return self.given_name or f"{layer_name}_{role}"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "latest": self.value}

    def __repr__(self) -> str:
        return f"<Parameter {self.shape}, {self.kind}>"

    def to_public(self, value: Array, *, may_share: bool = False) -> Array:
        """An array in the layout of files. It is a new one, unless it `may_share` memory with the value."""
        public = value.transpose(np.argsort(self.order))
        if not (may_share and public.flags.c_contiguous and public.dtype == self.dtype):
            public = in_c_order(public, self.dtype)
        if self.features is None:
            return public
        axis, places = self.features
        return public.take(places, axis)

    def from_public(self, public: Array) -> Array:
        """An array of its own in the type and shape of `node`. Its axes may lie in any order in memory."""
        is_unshared, public = isinstance(public, Unshared), np.asarray(public)
        if self.features is not None:
            axis, places = self.features
            public = public.take(np.argsort(places), axis)
        value = public.transpose(self.order)
        # A device copies the value anyway, and can transpose it on the way.
        return value.astype(self.dtype, copy=False) if is_unshared else in_c_order(value, self.dtype)

    def draw(self, random: np.random.Generator, initializer: Initializer | None = None) -> None:
        initializer = initializer or self.initializer
        require_room_to_draw([self], f"a parameter of shape {self.shape}")
        values = np.asarray(initializer(self.shape, random))
        if values.shape not in (self.shape, ()):
            raise ShapeError(f"The initializer {initializer!r} gave {values.shape} when asked for {self.shape}.")
        self.value = self.from_public(np.broadcast_to(values, self.shape))


def require_room_to_draw(parameters: Iterable[Parameter], what: str) -> None:
    """For those that have no value yet. While one is drawn, the initializer's own array exists beside it."""
    sizes = [math.prod(each.shape) * each.dtype.itemsize for each in set(parameters) if each.latest is None]
    require_room(sum(sizes) + max(sizes, default=0), what)


def settle(parameters: Iterable[Parameter], *, write: bool) -> None:
    """Wait for every run that trains any of the parameters."""
    chosen = frozenset(parameters)
    for keeper in set(map(_keeper_of, chosen)):
        if keeper is not None:
            keeper.settle(chosen, write=write)
