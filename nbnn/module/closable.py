"""The base of objects that hold a device's memory until they are closed."""

from abc import ABC, abstractmethod
from typing import Self

from nbnn.errors import NbnnError


class ClosedError(NbnnError, RuntimeError):
    """An object was used after it was closed."""


class Closable(ABC):
    @abstractmethod
    def close(self) -> None:
        """Give its memory up. A second call does nothing."""

    def _closed_error(self) -> ClosedError:
        return ClosedError(f"This {type(self).__name__} was closed or disposed. Make a new one from the model.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
