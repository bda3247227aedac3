"""Layers that add or remove the borders of a map."""

from collections.abc import Sequence

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.node import Node
from nbnn.graph.sizes import at_least, is_empty
from nbnn.graph.windows import as_pair
from nbnn.layers.spatial import MapLayer
from nbnn.network.arguments import positive_integer, widths_per_axis

Widths = int | Sequence[int | tuple[int, int]]


class ZeroPadding2D(MapLayer):
    """Adds zeros around a map. `padding` is one width, (rows, columns), or ((top, bottom), (left, right))."""

    padding: Widths = (1, 1)
    data_format: str | None = None

    family = "shape"
    prefix = "pad"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.padding = widths_per_axis(self, "padding", self.padding, self.rank)

    def transform(self, x: Node) -> Node:
        return ops.pad(x, [(0, 0), *_pairs(self.padding), (0, 0)])


class Cropping2D(MapLayer):
    """Cuts off a map's borders. `cropping` is one width, (rows, columns), or ((top, bottom), (left, right))."""

    cropping: Widths = (0, 0)
    data_format: str | None = None

    family = "shape"
    prefix = "crop"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.cropping = widths_per_axis(self, "cropping", self.cropping, self.rank)

    def transform(self, x: Node) -> Node:
        pairs = _pairs(self.cropping)
        for axis, pair in enumerate(pairs, start=1):
            if is_empty(x.shape[axis] - sum(pair)):
                raise ShapeError(
                    f"would cut {sum(pair)} from an axis of {x.shape[axis]}, which leaves nothing.\nCrop less.",
                    axis=axis,
                )
        return x[:, *(slice(before, -after or None) for before, after in pairs)]


def _pairs(widths: Widths) -> list[tuple[int, int]]:
    assert isinstance(widths, Sequence)
    return [as_pair(width) for width in widths]


class ToSize(MapLayer):
    """Gives maps of `height` and `width`, whatever the size of those that arrive."""

    height: int
    width: int

    family = "shape"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("height", "width"):
            setattr(self, name, positive_integer(self, name, getattr(self, name)))


class CenterCrop(ToSize):
    """Keeps the middle of a map. Where the margins cannot be equal, those at the bottom and the right are wider."""

    data_format: str | None = None

    prefix = "crop"

    def transform(self, x: Node) -> Node:
        return centre(x, self.height, self.width)


def margins(x: Node, height: int, width: int) -> tuple[int, int]:
    """How many rows and columns a crop of this size leaves out."""
    for axis, length in enumerate((height, width), start=1):
        if is_empty(x.shape[axis] - length + 1):
            raise ShapeError(
                f"cannot crop {length} from an axis of {x.shape[axis]}.\n"
                "Crop less, or put a Resizing or a ZeroPadding2D before it.",
                axis=axis,
            )
    return at_least(x.shape[1] - height, 0), at_least(x.shape[2] - width, 0)


def centre(x: Node, height: int, width: int) -> Node:
    top, left = (margin // 2 for margin in margins(x, height, width))
    # A slice of a free axis might be shorter, for all that its formula tells.
    return ops.broadcast_to(x[:, top : top + height, left : left + width], (x.shape[0], height, width, x.shape[3]))
