"""Goes through a user's source of batches, pass after pass."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType
from typing import Any

from nbnn.data.batches import Parts, bytes_of, is_indexed, leaves_of, parts_of_batch
from nbnn.data.read_ahead import Prefetcher
from nbnn.errors import DataError
from nbnn.network.network import Network

REITERABLE = "Pass something that can be iterated again: the generator function itself, a list or a DataLoader."


class Source:
    def __init__(self, given: Any, network: Network, name: str = "source") -> None:
        self.given, self.name, self._network = given, name, network
        # An iterator whose own __iter__ is Python may start anew there.
        self.is_one_shot = isinstance(given, Iterator) and not isinstance(type(given).__iter__, FunctionType)
        self.has_one_cursor = isinstance(given, Iterator) or bool(getattr(given, "persistent_workers", False))
        """Whether a new pass would disturb one that is under way."""
        self._opened: Prefetcher[Parts] | None = None
        self._thread: threading.Thread | None = None
        self.hint = 0
        """Of its length. Only a pass tells for sure: a DataLoader with several workers may give more than its len."""
        with suppress(TypeError, NotImplementedError):
            self.hint = len(given)
        datasets = sys.modules.get("torch.utils.data")
        if datasets and isinstance(given, datasets.Dataset) and not isinstance(given, datasets.IterableDataset):
            raise DataError("A PyTorch Dataset gives single examples. Pass DataLoader(dataset, batch_size=32).")

    def start(self, skipped: int = 0) -> Prefetcher[Parts]:
        """A pass. One that was only looked into goes on."""
        opened, self._opened = self._opened, None
        if opened is not None and skipped:
            opened.close()
        if opened is None or skipped:
            make = partial(_read, self.given, self._network, skipped)
            opened = Prefetcher(make, self._thread if self.has_one_cursor else None)
            self._thread = opened.thread
        return opened

    def first(self, count: int = 1, seconds: float | None = None) -> list[Parts]:
        """The first batch, and up to `count` of them if they come in time. The next pass still has them."""
        reader = self._opened = self.start()
        while not reader.ready():
            if reader.is_spent:
                raise self.emptiness()
            reader.wait(0.1)
        reader.wait(seconds, count)
        return reader.ready(count)

    def whole_pass(self, most: int | None = None) -> Iterator[Parts]:
        reader = self.start()
        try:
            yield from islice(reader, most)
        finally:
            reader.close()

    def survey(self, most: int | None, purpose: str, remedy: str) -> Iterator[Parts]:
        """A pass before training."""
        if self.is_one_shot:
            raise DataError(
                f"{purpose} takes a pass of its own, but the {self.name} is an iterator, which gives its batches only "
                f"once.\n{REITERABLE} Or {remedy}."
            )
        return self.whole_pass(most)

    def close(self) -> None:
        opened, self._opened = self._opened, None
        if opened is not None:
            opened.close()

    def emptiness(self) -> DataError:
        return DataError(f"The {self.name} gave no batches. An iterator gives its batches only once.\n{REITERABLE}")


def _read(given: Any, network: Network, skipped: int) -> Iterator[tuple[Parts, int]]:
    source = given if isinstance(given, Iterable) or is_indexed(given) else given()
    batches = source if isinstance(source, Iterable) else map(source.__getitem__, range(len(source)))
    every = (parts_of_batch(batch, network) for batch in batches)
    for parts in islice((each for each in every if any(map(len, leaves_of(each)))), skipped, None):
        yield parts, bytes_of(parts)
    if hasattr(source, "on_epoch_end"):
        source.on_epoch_end()
