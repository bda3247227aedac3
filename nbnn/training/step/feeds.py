"""Hands a run its batches in blocks, where its data does not lie on the device."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from nbnn.data import batches
from nbnn.data.dataset import Dataset
from nbnn.data.lazy_rows import row_bytes
from nbnn.data.read_ahead import Prefetcher
from nbnn.data.row_orders import EpochOrders
from nbnn.data.sources import REITERABLE, Source
from nbnn.errors import DataError, ShapeError
from nbnn.graph.node import Array
from nbnn.network.trace import STRUCTURE
from nbnn.training.step.step import Step
from nbnn.training.step.timetable import Batch, Pass

_BLOCK_BYTES, _MOST_BATCHES = 2**21, 256


def batches_in_block(rows: int, bytes_a_row: int) -> int:
    return min(max(_BLOCK_BYTES // (rows * bytes_a_row), 1), _MOST_BATCHES)


class Block(NamedTuple):
    """Batches of one kind, one after another."""

    batch: Batch
    arrays: list[Array]

    @property
    def batches(self) -> int:
        return len(self.arrays[0]) // self.batch.rows

    def after(self, count: int) -> Block | None:
        rest = Block(self.batch, [array[count * self.batch.rows :] for array in self.arrays])
        return rest if rest.batches else None


class Feed(ABC):
    """One thread at a time uses it."""

    def __init__(self) -> None:
        self.block: Block | None = None
        """What comes next, if it has been fetched."""
        self.wanted = math.inf
        """How many more batches the run can take. An iterator is read no further, since others may want them."""

    @property
    def has_ended(self) -> bool:
        """Whether the present pass has no more batches, where the timetable cannot tell."""
        return False

    @abstractmethod
    def fetch(self, epoch: int, offset: int, seconds: float) -> Block | None:
        """The batches from that one of that epoch on, unless they take longer to come."""

    def advance(self, count: int) -> None:
        assert self.block is not None
        self.block = self.block.after(count)

    @abstractmethod
    def rest(self) -> None:
        """Stop reading ahead, until the next `fetch`."""


class RowFeed(Feed):
    """Reads the rows of arrays, in the order that they would have on the device. It can go to any batch."""

    def __init__(self, data: Dataset, through: Pass, orders: EpochOrders) -> None:
        super().__init__()
        self._blocks, self._batches = partial(_blocks_from, data, through, orders), through.batches
        self._reader: Prefetcher[Block] | None = None
        self._place, self._counts_epochs = 0, through.training

    def fetch(self, epoch: int, offset: int, seconds: float) -> Block | None:
        place = epoch * self._batches + offset
        if self._reader is None or (place != self._place if self._counts_epochs else offset != self._offset):
            self.rest()
            self._reader, self._place = Prefetcher(partial(self._blocks, epoch, offset)), place
        if self.block is None:
            self._reader.wait(seconds)
            for block in self._reader.ready():
                self.block = block
                self._reader.drop(1)
        return self.block

    @property
    def _offset(self) -> int:
        return self._place % self._batches

    def advance(self, count: int) -> None:
        super().advance(count)
        self._place += count

    def rest(self) -> None:
        if self._reader is not None:
            self._reader.close()
        self._reader = self.block = None


def _blocks_from(
    data: Dataset, through: Pass, orders: EpochOrders, epoch: int, offset: int
) -> Iterator[tuple[Block, int]]:
    most = batches_in_block(through.size, row_bytes(data.arrays)) * through.size
    start, full = offset * through.size, through.rows // through.size * through.size
    for rows in orders.starting_at(epoch):
        while start < through.rows:
            stop = min(start + most, full) if start < full else through.rows
            chosen, batch = rows[start:stop], Batch(through.training, min(through.size, stop - start))
            for arrays in _read(data, chosen, batch.rows):
                yield Block(batch, arrays), sum(array.nbytes for array in arrays)
            start = stop
        start = 0


def _read(data: Dataset, rows: Array, size: int) -> Iterator[list[Array]]:
    """The batches before a bad row are still given, so that the run fails at the step that reads it."""
    try:
        yield [array[rows] for array in data.arrays]
    except DataError:
        for start in range(0, len(rows), size):
            yield [array[rows[start : start + size]] for array in data.arrays]


class SourceFeed(Feed):
    """Takes a source's batches as they come, and begins a pass only when its first batch is needed."""

    def __init__(self, source: Source, step: Step, *, training: bool) -> None:
        super().__init__()
        self._passes, self._name, self._training = source.passes, source.name, training
        self.is_one_shot = source.passes.is_one_shot
        self._checker = step.checker("" if training else "validation ")
        self._reader: Prefetcher[batches.Parts] | None = None
        self.taken = 0
        """How many batches of the present pass have been played."""
        self.repeated = 0
        """How many of those that come next were played already."""

    @property
    def has_ended(self) -> bool:
        return self.block is None and self._reader is not None and self._reader.is_spent

    def skip(self, count: int) -> None:
        """Those that a resumed run had taken of its pass. An iterator stands where the user has put it."""
        self.taken = 0 if self._passes.goes_on else count

    def repeat(self) -> None:
        """Give the batches that were played in this pass again, which a new pass would read only to skip them."""
        if self.taken and not (self._passes.goes_on or self.has_ended):
            self.rest()
            self.taken, self.repeated = 0, self.repeated + self.taken

    def begin_again(self) -> None:
        if not self.taken:
            raise self._passes.emptiness()
        if self.is_one_shot:
            raise DataError(
                f"The {self._name} is an iterator, and has given all of its {self.taken:,} batches, but the run "
                f"needs more.\n{REITERABLE}"
            )
        self._reader, self.taken, self.repeated = None, 0, 0

    def fetch(self, epoch: int, offset: int, seconds: float) -> Block | None:
        if self._reader is None or self._reader.is_relieved:
            self._reader, self.block = self._passes.start(self.taken), None
        if self._passes.goes_on:
            self._reader.allow(self.wanted)
        if self.block is None:
            # A quick source fills a block meanwhile, and so spares a round trip for each batch.
            self._reader.wait(0 if len(self._reader) else seconds, _MOST_BATCHES)
            if ready := self._reader.ready(_MOST_BATCHES):
                self.block = self._joined(ready)
        return self.block

    def _joined(self, ready: list[batches.Parts]) -> Block:
        form = batches.form_of(ready[0])
        alike = [ready[0], *takewhile(lambda each: batches.form_of(each) == form, ready[1:])]
        alike = alike[: batches_in_block(1, batches.bytes_of(ready[0]) or 1)]
        with STRUCTURE:
            try:
                arrays = self._checker(batches.joined(alike))
            except (DataError, ShapeError):
                alike = alike[:1]
                try:
                    arrays = self._checker(alike[0])
                except (DataError, ShapeError) as error:
                    raise DataError(f"In batch {self.taken} of the {self._name}: {error}") from None
        form = tuple((array.shape[1:], array.dtype) for array in arrays)
        return Block(Batch(self._training, len(arrays[0]) // len(alike), form), list(map(np.asarray, arrays)))

    def advance(self, count: int) -> None:
        super().advance(count)
        assert self._reader is not None
        self._reader.drop(count)
        self.taken, self.wanted = self.taken + count, self.wanted - count
        self.repeated = max(self.repeated - count, 0)

    def rest(self) -> None:
        """The next pass skips the batches that this one has given. An iterator could not give the others again."""
        if self._passes.goes_on:
            self.block = None
        elif not self.has_ended:
            self._passes.close()
            if self._reader is not None:
                self._reader.close()
            self._reader = self.block = None
