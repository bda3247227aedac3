"""Data that becomes an array only a few rows at a time."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from nbnn.graph.node import Array


class RowStore(ABC):
    """Any thread may read it, and its rows never change."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def __getitem__(self, rows: Any) -> Array: ...


def is_sparse(given: Any) -> bool:
    """A matrix or an array of SciPy's."""
    return hasattr(given, "tocsr")


class SparseRows(RowStore):
    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix.tocsr(copy=True)
        self._matrix.sum_duplicates()  # Or reading would, in place, on several threads.
        self.shape, self.dtype = matrix.shape, matrix.dtype

    def __getitem__(self, rows: Any) -> Array:
        return np.asarray(self._matrix[rows].toarray())
