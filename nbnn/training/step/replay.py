"""Takes steps again from a checkpoint, to the same bits, without validating."""

import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from nbnn.graph.node import Array
from nbnn.training.step.checkpoints import Checkpoint
from nbnn.training.step.engine import Engine
from nbnn.training.step.pace import Pace
from nbnn.training.step.step import Hyperparameters
from nbnn.training.step.timetable import VALIDATION, Pass, Timetable


@dataclass(frozen=True)
class Replay:
    start: Checkpoint
    ranges: Sequence[tuple[int, Hyperparameters]]
    """The step at which each ends, and its hyperparameters. The last ends at the goal."""
    timetable: Timetable

    @property
    def step(self) -> int:
        return self.ranges[-1][0] if self.ranges else self.start.step

    def play(self, engine: Engine, compiler_lock: "threading.RLock") -> Checkpoint:
        for _ in self.measures(engine, compiler_lock):
            pass
        return engine.checkpoint(self.step)

    def measures(self, engine: Engine, compiler_lock: "threading.RLock") -> Iterator[Array]:
        """A row for each step. It plays a few at a time, so that an interrupt acts soon."""
        timetable, pace = replace(self.timetable, validation=Pass(VALIDATION, 0, 1)), Pace()
        engine.write(self.start)
        position = timetable.position_of(self.start.step)
        for step, hyperparameters in self.ranges:
            while position < (stop := timetable.position_of(step)):
                if not engine.has_compiled(batch := timetable.batch_at(position)):
                    with compiler_lock:
                        engine.compile(batch)
                began = time.perf_counter()
                rows = engine.play(timetable, position, min(stop, position + pace.batches), hyperparameters)
                pace.note(began, len(rows), 0)
                position += len(rows)
                yield rows
