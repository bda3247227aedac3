"""The sparse arrays that `.params` files hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class RowSparseArray:
    """An array that is zero but for some rows: row `indices[i]` is `data[i]`."""

    data: NDArray[Any]
    indices: NDArray[np.int64]
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if self.indices.ndim != 1 or self.indices.dtype.kind not in "iu":
            raise ValueError(f"row numbers must be a vector of integers, not {self.indices.dtype} {self.indices.shape}")
        if not self.shape or self.data.shape != (len(self.indices), *self.shape[1:]):
            raise ValueError(f"values of shape {self.data.shape} are not {len(self.indices)} rows of {self.shape}")
        _check_range(self.indices, self.shape[0], "row")
        if len(np.unique(self.indices)) != len(self.indices):
            raise ValueError("a row is stored twice")

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def toarray(self) -> NDArray[Any]:
        dense = np.zeros(self.shape, self.dtype)
        dense[self.indices] = self.data
        return dense


def csr_array(data: NDArray[Any], indptr: NDArray[Any], indices: NDArray[Any], shape: tuple[int, ...]) -> Any:
    """Wrap the parts in SciPy's CSR array, checking them first: SciPy's routines trust their indices."""
    if indptr[0] != 0 or indptr[-1] != len(data) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"the row offsets do not rise from 0 to {len(data)}, the number of values")
    _check_range(indices, shape[1], "column")
    try:
        import scipy.sparse
    except ImportError as error:
        raise ImportError("Reading a CSR array needs SciPy. Install it with: pip install 'nbnn[sparse]'") from error
    if data.dtype == np.float16:
        data = data.astype(np.float32)  # SciPy has no half-precision routines.
    return scipy.sparse.csr_array((data, indices, indptr), shape=shape)


def _check_range(indices: NDArray[Any], size: int, axis_name: str) -> None:
    outside = indices[(indices < 0) | (indices >= size)]
    if outside.size:
        raise ValueError(f"{axis_name} {outside[0]} is out of range for {size} {axis_name}s")
