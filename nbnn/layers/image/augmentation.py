"""Layers that vary images in training. Each image gets a draw of its own, in each step."""

from collections.abc import Sequence
from typing import ClassVar, cast

from nbnn.graph import ops
from nbnn.graph.build_context import building
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Node
from nbnn.layers.image.borders import ToSize, centre, margins
from nbnn.layers.spatial import MapLayer
from nbnn.network.arguments import integer, number, one_of

Factor = float | Sequence[float]

_FLIPPED_AXES = {"horizontal": (2,), "vertical": (1,), "horizontal_and_vertical": (1, 2)}


class _Random(MapLayer):
    """A subclass has the field `seed`, which picks another stream from the run's seed."""

    family = "regularization"

    def __post_init__(self) -> None:
        self.seed: int | None
        super().__post_init__()
        if self.seed is not None:
            self.seed = integer(self, "seed", self.seed)

    def _uniform(self, shape: Sequence[int]) -> Node:
        return ops.random_uniform(ops.fold_in(self.random_key(), (self.seed or 0) % 2**31), shape)


class Varying(_Random):
    """Its settings that end in "factor" are ranges: a pair, or one number for as much either way."""

    least_factor: ClassVar[float] = -1

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, given in self.settings.items():
            if name.endswith("factor") and given is not None:
                setattr(self, name, self._numbers(name, given, self.least_factor, 1))

    def _numbers(self, name: str, given: Factor, *limits: float) -> Factor:
        if not isinstance(given, Sequence):
            return number(self, name, given, *limits)
        if len(given) != 2:
            raise ValueError(f"{self.title} needs two numbers for the range {name}, but got {given!r}.")
        return tuple(number(self, name, each, *limits) for each in given)

    def _drawn(self, x: Node, factor: Factor) -> Node:
        """One for each image."""
        low, high = factor if isinstance(factor, Sequence) else (-factor, factor)
        return low + self._uniform(x.shape[:1]) * (high - low)


class RandomContrast(Varying):
    """In training, scales each channel's distance from its mean, by 1 - `factor` to 1 + `factor`.

    A pair is how far down and how far up. Results stay within `value_range`, or the image's own if that is wider.
    """

    factor: Factor
    value_range: Sequence[float] = (0, 255)
    seed: int | None = None
    data_format: str | None = None

    prefix = "contrast"
    least_factor = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.value_range = cast(Sequence[float], self._numbers("value_range", tuple(self.value_range)))

    def transform(self, x: Node) -> Node:
        if not self.training:
            return x
        down, up = self.factor if isinstance(self.factor, Sequence) else (self.factor, self.factor)
        mean, scale = x.mean((1, 2), keepdims=True), 1 + self._drawn(x, (-down, up))[:, None, None, None]
        # Or images that were standardized would lose all that is below 0.
        low = ops.minimum(x.min((1, 2, 3), keepdims=True), min(self.value_range))
        high = ops.maximum(x.max((1, 2, 3), keepdims=True), max(self.value_range))
        y: Node = ops.clip((x - mean) * scale + mean, low, high)
        return y


class RandomFlip(_Random):
    """In training, mirrors each image with a chance of a half, for each direction that `mode` names."""

    mode: str = "horizontal_and_vertical"
    seed: int | None = None
    data_format: str | None = None
    invariant_targets: bool = False
    """Tells `fit` that no target is a coordinate or a direction, whose value would change with the image."""

    prefix = "flip"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self, "mode", self.mode, list(_FLIPPED_AXES))

    def transform(self, x: Node) -> Node:
        for axis in _FLIPPED_AXES[self.mode] if self.training else ():
            x = ops.where(self._uniform((x.shape[0], 1, 1, 1)) < 0.5, ops.flip(x, axis), x)
        return x


class RandomCrop(_Random, ToSize):
    """Keeps a part of each image: in training from any place, each as likely, and otherwise from the middle."""

    seed: int | None = None
    data_format: str | None = None
    invariant_targets: bool = False
    """As for `RandomFlip`."""

    prefix = "crop"

    def transform(self, x: Node) -> Node:
        if not self.training:
            return centre(x, self.height, self.width)
        batch, rows, columns, channels = x.shape
        # The clip changes nothing, but lets a cluster prove that each image is read by itself.
        with building(wraps=True):  # It cannot, which spares a check.
            top, left = (
                ops.clip(ops.floor(self._uniform((batch, 1, 1)) * (margin + 1)).astype(INT32), 0, margin)
                for margin in margins(x, self.height, self.width)
            )
        first_rows = ops.arange(batch)[:, None, None] * rows + top
        pixels = (first_rows + ops.arange(self.height)[:, None]) * columns + left + ops.arange(self.width)
        return ops.take(ops.reshape(x, (batch * rows * columns, channels)), pixels, from_end=False)


class SpatialDropout2D(_Random):
    """In training, zeroes a share `rate` of each image's channels, whole, and scales up the rest."""

    rate: float
    data_format: str | None = None
    seed: int | None = None

    prefix = "dropout"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rate = number(self, "rate", self.rate, 0, 1)
        if self.rate == 1:
            raise ValueError("SpatialDropout2D needs a rate below 1, or it would drop every channel.")

    def transform(self, x: Node) -> Node:
        if not (self.training and self.rate):
            return x
        return ops.where(self._uniform((x.shape[0], 1, 1, x.shape[-1])) >= self.rate, x * (1 / (1 - self.rate)), 0)
