"""A kernel that works on a stack of matrices of attention scores, with a row for each query."""

from typing import NamedTuple

from nbnn.compiler.kernel import Access, Kernel


class Part(NamedTuple):
    kernel: Kernel
    axes: tuple[int, ...]
    """Those of the stack, which come first, then that of the queries and that of the keys. The others are features."""

    @property
    def stack(self) -> tuple[int, ...]:
        return self.kernel.outer[: len(self.axes) - 2]

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(self.kernel.extents[axis] for axis in self.axes)

    @property
    def sums_queries(self) -> bool:
        return self.axes[-2] >= len(self.kernel.outer)

    @property
    def folds_keys(self) -> bool:
        return self.axes[-1] >= len(self.kernel.outer)

    def along_matrix(self, access: Access) -> Access:
        """With a stride for each of `axes`, so that the accesses of different parts compare."""
        return access._replace(strides=tuple(access.strides[axis] for axis in self.axes))

    def moves_along_features(self, access: Access) -> bool:
        return any(stride for axis, stride in enumerate(access.strides) if axis not in self.axes)
