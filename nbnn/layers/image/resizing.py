"""Layers that scale a map's height and width."""

from collections.abc import Sequence

from nbnn.graph.node import Node
from nbnn.graph.sizes import maximum, minimum
from nbnn.graph.windows import per_axis
from nbnn.layers.image.borders import ToSize, centre
from nbnn.layers.image.interpolation import bilinear, nearest, repeated
from nbnn.layers.spatial import MapLayer
from nbnn.network.arguments import one_of, sizes_per_axis

_INTERPOLATIONS = ("nearest", "bilinear")


class UpSampling2D(MapLayer):
    """Multiplies the height and the width by `size`. "bilinear" is PyTorch's with `align_corners=False`."""

    size: int | Sequence[int] = (2, 2)
    data_format: str | None = None
    interpolation: str = "nearest"

    family = "pooling"
    prefix = "upsampling"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.size = sizes_per_axis(self, "size", self.size, self.rank)
        one_of(self, "interpolation", self.interpolation, _INTERPOLATIONS)

    def transform(self, x: Node) -> Node:
        down, across = per_axis(self.size, self.rank)
        if self.interpolation == "nearest":
            return repeated(x, (down, across))
        return bilinear(x, (x.shape[1] * down, x.shape[2] * across))


class Resizing(ToSize):
    """Stretches a map to `height` and `width`. With `crop_to_aspect_ratio`, its largest middle part of that form."""

    interpolation: str = "bilinear"
    crop_to_aspect_ratio: bool = False
    data_format: str | None = None

    family = "pooling"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self, "interpolation", self.interpolation, _INTERPOLATIONS)

    def transform(self, x: Node) -> Node:
        if self.crop_to_aspect_ratio:
            _, rows, columns, _ = x.shape
            fitting_rows, fitting_columns = columns * self.height // self.width, rows * self.width // self.height
            x = centre(x, minimum(rows, maximum(fitting_rows, 1)), minimum(columns, maximum(fitting_columns, 1)))
        return (nearest if self.interpolation == "nearest" else bilinear)(x, (self.height, self.width))
