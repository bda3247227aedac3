"""Pooling layers. The bases work for any `rank`."""

from collections.abc import Sequence

from nbnn.graph.node import Node
from nbnn.graph.pooling import average_pool, max_pool
from nbnn.graph.reductions import reduce_max
from nbnn.graph.windows import Padding
from nbnn.layers.spatial import MapLayer
from nbnn.network.arguments import checked_padding, sizes_per_axis


class _WindowPooling(MapLayer):
    pool_size: int | Sequence[int] = 2
    strides: int | Sequence[int] | None = None
    padding: Padding = "valid"
    data_format: str | None = None

    family = "pooling"
    prefix = "pool"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.pool_size = sizes_per_axis(self, "pool_size", self.pool_size, self.rank)
        if self.strides is not None:
            self.strides = sizes_per_axis(self, "strides", self.strides, self.rank)
        self.padding = checked_padding(self, self.padding, self.rank)
        if isinstance(self.padding, tuple):
            widest = [max(width) if isinstance(width, tuple) else width for width in self.padding]
            if any(width >= size for width, size in zip(widest, self.pool_size, strict=True)):
                raise ValueError(f"{type(self).__name__} needs less padding than pool_size, or a window holds no data.")


class MaxPooling(_WindowPooling):
    def transform(self, x: Node) -> Node:
        return max_pool(x, self.pool_size, self.strides, self.padding)


class AveragePooling(_WindowPooling):
    def transform(self, x: Node) -> Node:
        return average_pool(x, self.pool_size, self.strides, self.padding)


class MaxPooling2D(MaxPooling):
    """The largest element of each window, channel by channel."""

    pool_size: int | Sequence[int] = (2, 2)


class AveragePooling2D(AveragePooling):
    """The mean of each window, channel by channel. Padding is not counted."""

    pool_size: int | Sequence[int] = (2, 2)


class _GlobalPooling(MapLayer):
    data_format: str | None = None
    keepdims: bool = False

    family = "pooling"
    prefix = "pool"


class GlobalMaxPooling(_GlobalPooling):
    def transform(self, x: Node) -> Node:
        return reduce_max(x, range(1, x.ndim - 1), self.keepdims)


class GlobalAveragePooling(_GlobalPooling):
    def transform(self, x: Node) -> Node:
        return x.mean(range(1, x.ndim - 1), self.keepdims)


class GlobalMaxPooling2D(GlobalMaxPooling):
    """(batch, height, width, channels) -> (batch, channels). Tied elements share the gradient."""


class GlobalAveragePooling2D(GlobalAveragePooling):
    """(batch, height, width, channels) -> (batch, channels)."""
