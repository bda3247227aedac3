"""Layers that turn, zoom and shift images in training."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY

from nbnn.graph import ops
from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.build_context import building
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Node, Operand
from nbnn.layers.image.augmentation import Factor, Varying
from nbnn.network.arguments import number, one_of

_MARK = "warp"


class Warp(Varying):
    """A subclass has the fields `fill_mode`, `interpolation` and `fill_value`, and draws the matrices."""

    _: KW_ONLY
    invariant_targets: bool = False
    """As for `RandomFlip`."""

    def __post_init__(self) -> None:
        self.fill_mode: str
        self.interpolation: str
        self.fill_value: float
        super().__post_init__()
        one_of(self, "fill_mode", self.fill_mode, ("reflect", "wrap", "constant", "nearest"))
        one_of(self, "interpolation", self.interpolation, ("nearest", "bilinear"))
        self.fill_value = number(self, "fill_value", self.fill_value)

    def entries(self, x: Node) -> Sequence[Operand]:
        """The two rows of a matrix for each image. From (down, across, 1) of a new pixel, it gives its old place.

        Places count from the centre, in shares of the height and the width, so they serve any resolution.
        """
        raise NotImplementedError

    def transform(self, x: Node) -> Node:
        if not self.training:
            return x
        matrices = ops.stack([ops.broadcast_to(ops.constant(each), x.shape[:1]) for each in self.entries(x)], 1)
        y = self.warped(x, matrices, self.interpolation)
        return ops.custom_gradient(y, [(y, lambda dy: dy), (matrices, lambda dy: matrices * 0)], _MARK)

    def warped(self, x: Node, matrices: Node, interpolation: str) -> Node:
        """For a map of (batch, height, width, channels)."""
        batch, height, width, channels = x.shape
        down, across = ((ops.arange(size) + 0.5) / size - 0.5 for size in (height, width))
        taps = []
        for start, size in ((0, height), (3, width)):
            a, b, shift = (matrices[:, start + column, None, None] for column in range(3))
            taps.append(self._taps((a * down[:, None] + b * across + shift + 0.5) * size, size, interpolation))
        pixels, first = ops.reshape(x, (batch * height * width, channels)), ops.arange(batch)[:, None, None] * height
        parts = []
        for row, row_inside, row_share in taps[0]:
            for column, column_inside, column_share in taps[1]:
                part = ops.take(pixels, (first + row) * width + column, from_end=False)
                if self.fill_mode == "constant":
                    part = ops.where((row_inside & column_inside)[..., None], part, self.fill_value)
                parts.append(part if interpolation == "nearest" else part * (row_share * column_share)[..., None])
        return sum(parts[1:], parts[0])

    def _taps(self, places: Node, size: int, interpolation: str) -> list[tuple[Node, Node, Node]]:
        """Along one axis: each pixel to read, whether it lay in the image, and its share."""
        places = places if interpolation == "nearest" else places - 0.5
        below = ops.floor(places)
        taps = []
        for step, share in enumerate([1 - (places - below), places - below][: 1 if interpolation == "nearest" else 2]):
            with building(wraps=True):  # It cannot, which spares a check.
                wanted = below.astype(INT32) + step
            read = wanted % size if self.fill_mode == "wrap" else wanted
            if self.fill_mode == "reflect":
                read = ops.minimum(wanted % (2 * size), 2 * size - 1 - wanted % (2 * size))
            taps.append((ops.clip(read, 0, size - 1), (wanted >= 0) & (wanted < size), share))
        return taps


def matrices_of(node: Node) -> Node | None:
    """If the node is a batch of warped images."""
    is_warp = isinstance(node.primitive, CustomGradient) and node.primitive.name == _MARK
    return node.inputs[2] if is_warp else None


class RandomRotation(Warp):
    """In training, turns each image anticlockwise by a share of a full turn: within ±`factor`, or between a pair."""

    factor: Factor
    fill_mode: str = "reflect"
    interpolation: str = "bilinear"
    seed: int | None = None
    fill_value: float = 0.0
    data_format: str | None = None

    prefix = "rotation"

    def entries(self, x: Node) -> Sequence[Operand]:
        angle = self._drawn(x, self.factor) * (2 * math.pi)
        cos, sin, aspect = ops.cos(angle), ops.sin(angle), x.shape[2] / x.shape[1]
        return cos, sin * aspect, 0.0, -sin / aspect, cos, 0.0


class RandomZoom(Warp):
    """In training, shows 1 + a share of each image's height and width: within ±a factor, or between a pair.

    So a positive share zooms out. Without `width_factor`, the width changes as the height does.
    """

    height_factor: Factor
    width_factor: Factor | None = None
    fill_mode: str = "reflect"
    interpolation: str = "bilinear"
    seed: int | None = None
    fill_value: float = 0.0
    data_format: str | None = None

    prefix = "zoom"

    def entries(self, x: Node) -> Sequence[Operand]:
        down = 1 + self._drawn(x, self.height_factor)
        across = down if self.width_factor is None else 1 + self._drawn(x, self.width_factor)
        return down, 0.0, 0.0, 0.0, across, 0.0


class RandomTranslation(Warp):
    """In training, shifts each image down and right by a share of its size: within ±a factor, or between a pair."""

    height_factor: Factor
    width_factor: Factor
    fill_mode: str = "reflect"
    interpolation: str = "bilinear"
    seed: int | None = None
    fill_value: float = 0.0
    data_format: str | None = None

    prefix = "translation"

    def entries(self, x: Node) -> Sequence[Operand]:
        return 1.0, 0.0, -self._drawn(x, self.height_factor), 0.0, 1.0, -self._drawn(x, self.width_factor)
