"""An engine for runs in which some data comes block by block."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nbnn.backends.device import Buffer, Device, Executable, StopFlag
from nbnn.backends.host import HostBuffer
from nbnn.data.row_orders import EpochOrders
from nbnn.data.sources import Source
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.lengths import Lengths, padded_array
from nbnn.graph.node import Array, Node
from nbnn.graph.program import Program
from nbnn.runtime.cache import BoundedCache
from nbnn.training.objective.whole_sets import Tally
from nbnn.training.step.checkpoints import Checkpoint
from nbnn.training.step.engine import Engine
from nbnn.training.step.feeds import Block, Feed, RowFeed, SourceFeed
from nbnn.training.step.programs import LOG_ROWS, MOST_KINDS, Counters, StepGraph
from nbnn.training.step.recipe import Recipe
from nbnn.training.step.step import Hyperparameters
from nbnn.training.step.timetable import TRAINING, VALIDATION, Batch, Timetable

# In seconds. A wait for data looks at the stop flag this often, and a range lasts at most the other.
_GLANCE, _LONGEST_RANGE = 0.005, 0.15
_KEPT_BYTES = 2**25


def source_feeds(recipe: Recipe) -> dict[bool, SourceFeed]:
    """By side."""
    sides = ((TRAINING, recipe.training), (VALIDATION, recipe.validation))
    return {side: SourceFeed(each, recipe.step, training=side) for side, each in sides if isinstance(each, Source)}


class _Fed(NamedTuple):
    executable: Executable
    blocks: dict[Node, Buffer]
    lengths: Sequence[tuple[Buffer, Array]] = ()
    """What a program for several lengths has to be told."""


class FedEngine(Engine):
    """A range ends with its pass. All of a validation from a source takes one position, so its length may vary."""

    def __init__(
        self,
        device: Device,
        recipe: Recipe,
        graph: StepGraph,
        data: Mapping[Node, Buffer] | None,
        sources: Mapping[bool, SourceFeed],
        compiler_lock: threading.RLock,
    ) -> None:
        super().__init__(device, recipe, graph, data)
        self._feeds: dict[bool, Feed] = dict(sources)
        self._sources, self._compiler_lock = sources, compiler_lock
        self._programs: BoundedCache[_Fed] = BoundedCache(MOST_KINDS)
        self._padded_programs: BoundedCache[tuple[_Fed, Lengths] | None] = BoundedCache(MOST_KINDS)
        self._recent: deque[list[Array]] = deque()
        """The latest batches that a source has given to train on."""
        self._recent_bytes, self.is_starved = 0, False
        self._trained_on: Tally | None = None
        """Of the epoch's batches before those. None if it began in another engine, and they cannot be read again."""
        self._begin_validation()

    def has_compiled(self, batch: Batch) -> bool:
        if batch.training not in self._graph.fed:
            return super().has_compiled(batch)
        return self._programs.find(batch) is not None

    def compile(self, batch: Batch) -> None:
        if batch.training not in self._graph.fed:
            super().compile(batch)
        else:
            self._program(batch)

    def _program(self, batch: Batch) -> _Fed:
        def compiled() -> _Fed:
            return self._padded(batch) or self._compiled(self._graph.program(batch), self._graph.forward(batch).block)

        return self._programs.get(batch, compiled)

    def _compiled(self, program: Program, block: Sequence[Node]) -> _Fed:
        blocks = self._zeros(block)
        return _Fed(self._device.compile(program, self.store.buffers | self._buffers | blocks), blocks)

    def _padded(self, batch: Batch) -> _Fed | None:
        """The program that the batch shares with those of near lengths, if the step allows one."""
        if not self._device.compiles or self._device.is_remote or (found := self._graph.padding_for(batch)) is None:
            return None
        padded, given = found

        def compiled() -> tuple[_Fed, Lengths] | None:
            if (made := self._graph.padded_program(batch, padded)) is None:
                return None
            program, block, lengths = made
            self._buffers |= self._zeros(lengths.variables)
            return self._compiled(program, block), lengths

        shared = self._padded_programs.get((batch.training, batch.rows, padded, *(x for _, x in batch.form)), compiled)
        if shared is None or (values := shared[1].values_at(given)) is None:
            return None
        buffers = (self._buffers[node] for node in shared[1].variables)
        return shared[0]._replace(lengths=list(zip(buffers, values, strict=True)))

    def _zeros(self, variables: Sequence[Node]) -> dict[Node, Buffer]:
        return {node: self._device.zeros(node.shape, node.dtype) for node in variables}

    def upcoming(self, timetable: Timetable, position: int) -> Batch | None:
        batch = super().upcoming(timetable, position)
        if batch is None or batch.training not in self._sources:
            return batch
        block = self._sources[batch.training].block
        return block.batch if block else None

    def rest(self) -> None:
        for feed in self._feeds.values():
            feed.rest()

    def write(self, checkpoint: Checkpoint) -> None:
        super().write(checkpoint)
        self._abandon_validation()

    def _abandon_validation(self) -> None:
        """The weights are about to change."""
        if (feed := self._sources.get(VALIDATION)) and feed.taken and not feed.has_ended:
            feed.rest()
            feed.begin_again()
        self._begin_validation()

    def play(
        self,
        timetable: Timetable,
        start: int,
        stop: int,
        hyperparameters: Hyperparameters,
        flag: StopFlag | None = None,
    ) -> Array:
        end, training = timetable.end_of_pass(start)
        if training:
            self._abandon_validation()
        if training not in self._graph.fed:
            rows = super().play(timetable, start, min(stop, end), hyperparameters, flag)
            first, through = _place_of(timetable, start)[1], timetable.validation
            return self._counted(rows, through.sizes(first, first + len(rows)))
        deadline = time.perf_counter() + _LONGEST_RANGE

        def goes_on() -> bool:
            return not (flag and flag.is_set()) and time.perf_counter() < deadline

        self._set(hyperparameters)
        if not training and training in self._sources:
            return self._validate(timetable.step_at(start), goes_on, flag)
        if training:
            self.store.mark_changed(self._graph.trained)
        sizes: list[int] = []
        feed, most = self._feed(timetable, training), min(min(stop, end) - start, LOG_ROWS)
        feed.wanted = math.inf if timetable.wanted_epochs else timetable.steps - timetable.step_at(start)
        judged = self._sources.get(training) if self._recipe.step.measures.whole_columns(training) else None
        if judged and self._trained_on is None and (offset := _place_of(timetable, start)[1]):
            judged.repeat()
            if judged.repeated == offset:
                self._begin_epoch()
        while len(sizes) < most and goes_on():
            if feed.has_ended:
                if sizes or not timetable.is_counted:
                    break
                self._sources[training].begin_again()
            position = start + len(sizes)
            try:
                block = feed.fetch(*_place_of(timetable, position), _GLANCE)
            except Exception:
                # The steps so far belong in the history. The next range meets the same error.
                if sizes:
                    break
                self.is_starved = True
                raise
            if block is None:
                continue
            if judged and judged.repeated:
                self._keep(block, count := min(block.batches, judged.repeated))
                feed.advance(count)
                continue
            if not self.has_compiled(block.batch):
                break
            counters = Counters(len(sizes), timetable.step_at(position), 0, _place_of(timetable, position)[1])
            played = self._play_block(block, most - len(sizes), counters, flag)
            feed.advance(played)
            sizes += [block.batch.rows] * played
            if judged and played:
                if not _place_of(timetable, position)[1]:
                    self._begin_epoch()
                self._keep(block, played)
        return self._counted(self._buffers[self._graph.log].read()[: len(sizes)], sizes)

    def judge(self, training: bool, compiler_lock: threading.RLock) -> list[float]:
        """No source is read again for it, so batches that are too many to keep are judged as they drop out."""
        if training not in self._sources:
            return super().judge(training, compiler_lock)
        if self._trained_on is None:
            return [np.nan] * len(self._recipe.step.measures.whole_columns(training))
        self._drop_down_to(0)
        return self._trained_on.values()

    def probe(self, scalars: Sequence[Node], timetable: Timetable, step: int) -> Array:
        if TRAINING not in self._graph.fed:
            return super().probe(scalars, timetable, step)
        position, feed = timetable.position_of(step), self._feed(timetable, TRAINING)
        while (block := feed.fetch(*_place_of(timetable, position), _GLANCE)) is None:
            pass
        blocks = self._zeros(self._graph.forward(block.batch).block)
        _fill(blocks, block, 1)
        self._buffers[self._graph.counters].write(np.array(Counters(step=step), INT32))
        return self._values_of(scalars, blocks)

    def _feed(self, timetable: Timetable, training: bool) -> Feed:
        if training not in self._feeds:
            recipe = self._recipe
            side = (recipe.training, timetable.training) if training else (recipe.validation, timetable.validation)
            orders = recipe.orders if training else EpochOrders(recipe.validation.rows, 0, False)
            self._feeds[training] = RowFeed(*side, orders)
        return self._feeds[training]

    def _play_block(self, block: Block, most: int, counters: Counters, flag: StopFlag | None) -> int:
        executable, blocks, lengths = self._program(block.batch)
        for buffer, values in lengths:
            buffer.write(values)
        count = _fill(blocks, block, most)
        self._buffers[self._graph.counters].write(np.array(counters, INT32))
        return self._device.run([(executable, count)], flag)

    def _counted(self, rows: Array, sizes: Sequence[int] | Array) -> Array:
        """With the column that a record has for the rows of a source's batches."""
        return rows if self._recipe.training.is_replayable else np.column_stack([rows, np.array(sizes, FLOAT32)])

    def _begin_epoch(self) -> None:
        self._trained_on, self._recent, self._recent_bytes = self._tally(TRAINING, self._compiler_lock), deque(), 0

    def _keep(self, block: Block, batches: int) -> None:
        if self._trained_on is not None:
            arrays = [array[: batches * block.batch.rows] for array in block.arrays]
            self._drop_down_to(_KEPT_BYTES)
            self._recent.append(arrays)
            self._recent_bytes += sum(array.nbytes for array in arrays)

    def _drop_down_to(self, most_bytes: int) -> None:
        while self._recent_bytes > most_bytes and self._trained_on is not None:
            self._trained_on.add(oldest := self._recent.popleft())
            self._recent_bytes -= sum(array.nbytes for array in oldest)

    def _begin_validation(self) -> None:
        self._sums, self._rows = np.zeros(self._recipe.step.measures.width), 0
        self._validated = self._tally(VALIDATION, self._compiler_lock)

    def _validate(self, step: int, goes_on: Callable[[], bool], flag: StopFlag | None) -> Array:
        """One row once the pass has ended, and until then none."""
        feed, measures = self._sources[VALIDATION], self._recipe.step.measures
        if feed.has_ended and not self._rows:
            feed.begin_again()
        while goes_on() and not feed.has_ended:
            if (block := feed.fetch(0, 0, _GLANCE)) is None:
                continue
            if not self.has_compiled(block.batch):
                break
            played = self._play_block(block, LOG_ROWS, Counters(step=step, validation_batch=feed.taken), flag)
            feed.advance(played)
            self._sums += self._buffers[self._graph.log].read()[:played].sum(0, dtype=float) * block.batch.rows
            self._rows += played * block.batch.rows
            if played:
                self._validated.add([array[: played * block.batch.rows] for array in block.arrays])
        if not (feed.has_ended and self._rows):
            return self._counted(np.empty((0, measures.width), FLOAT32), [])
        means = self._sums / self._rows
        means[measures.whole_columns(VALIDATION)] = self._validated.values()
        self._begin_validation()
        return self._counted(means[None].astype(FLOAT32), [1])


def _place_of(timetable: Timetable, position: int) -> tuple[int, int]:
    """The epoch, and the batch within its pass."""
    epoch, offset = divmod(position, timetable.period)
    steps = timetable.steps_in(epoch)
    return epoch, offset - steps * (offset >= steps)


def _fill(buffers: Mapping[Node, Buffer], block: Block, most: int) -> int:
    """With as many batches as fit, whose number it returns."""
    size = block.batch.rows
    rows = min(next(iter(buffers)).shape[0], len(block.arrays[0]), most * size)
    for buffer, array in zip(buffers.values(), block.arrays, strict=True):
        part = padded_array(array[:rows], (rows, *buffer.shape[1:]))
        if isinstance(buffer, HostBuffer):
            buffer.array[:rows] = part
        else:
            padded = np.empty(buffer.shape, buffer.dtype)
            padded[:rows] = part
            buffer.write(padded)
    return rows // size
