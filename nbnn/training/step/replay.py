"""Takes steps again from a checkpoint, to the same bits, without measuring or validating."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nbnn.training.step.checkpoints import Checkpoint
from nbnn.training.step.engine import Engine
from nbnn.training.step.pace import Pace
from nbnn.training.step.timetable import VALIDATION, Pass, Timetable


@dataclass(frozen=True)
class Replay:
    start: Checkpoint
    rates: Sequence[tuple[int, float]]
    """Each rate, with the step at which it ends. The last of those is the goal."""
    timetable: Timetable

    @property
    def step(self) -> int:
        return self.rates[-1][0] if self.rates else self.start.step

    def play(self, engine: Engine, compiler_lock: "threading.RLock") -> Checkpoint:
        """Its tapes are short, so that an interrupt acts soon."""
        timetable, pace = replace(self.timetable, validation=Pass(VALIDATION, 0, 1)), Pace()
        engine.write(self.start)
        position = timetable.position_of(self.start.step)
        for step, rate in self.rates:
            while position < (stop := timetable.position_of(step)):
                if not engine.has_compiled(batch := timetable.batch_at(position)):
                    with compiler_lock:
                        engine.compile(batch)
                began = time.perf_counter()
                played = len(engine.play(timetable, position, min(stop, position + pace.batches), rate))
                pace.note(began, played, 0)
                position += played
        return engine.read(self.step)
