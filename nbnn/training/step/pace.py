"""Measures a run's speed, and sizes its ranges of steps by it. No result depends on either."""

import time

_SHORTEST_RANGE, _LONGEST_RANGE = 0.15, 0.5
# While a cell is busy, each return to Python takes many milliseconds. Longer ranges keep that share small.
_RANGE_PER_GAP = 40
_FASTEST_GROWTH = 8
_MEMORY = 0.75


class Pace:
    def __init__(self, *, is_remote: bool = False) -> None:
        """On a cluster each range takes a round trip."""
        self._shortest = _LONGEST_RANGE if is_remote else _SHORTEST_RANGE
        self.batches = 1
        """How many the next range should hold. The first ones are short, so that the curve starts at once."""
        self._last_end: float | None = None
        self._recent = (0.0, 0.0, 0.0)

    def rest(self) -> None:
        """The time until the next range goes to something else, such as compiling or a pause."""
        self._last_end = None

    def note(self, began: float, batches: int, examples: int) -> None:
        """A range that began at this time of `time.perf_counter` has just ended."""
        now = time.perf_counter()
        gap = 0.0 if self._last_end is None else began - self._last_end
        self._last_end = now
        if batches:
            old_seconds, old_batches, old_examples = (each * _MEMORY for each in self._recent)
            self._recent = (old_seconds + now - began + gap, old_batches + batches, old_examples + examples)
            seconds = min(max(gap * _RANGE_PER_GAP, self._shortest), _LONGEST_RANGE)
            fitting = int(batches * seconds / max(now - began, 1e-6))
            self.batches = max(min(fitting, self.batches * _FASTEST_GROWTH), 1)

    @property
    def examples_per_second(self) -> float | None:
        seconds, _, examples = self._recent
        return examples / seconds if seconds else None

    def seconds_for(self, batches: int) -> float | None:
        seconds, played, _ = self._recent
        return batches * seconds / played if played else None
