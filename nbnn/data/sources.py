"""A user's source of batches, which is gone through pass after pass."""

import math
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, GeneratorType
from typing import Any, NamedTuple, NoReturn, Self

from nbnn.data.batches import Parts, Signature, bytes_of, is_indexed, leaves_of, parts_of_batch
from nbnn.data.dataset import Check, Dataset
from nbnn.data.read_ahead import Backlog, Prefetcher
from nbnn.data.snapshots import Snapshot
from nbnn.errors import DataError, ShapeError
from nbnn.graph.node import Array

REITERABLE = "Pass something that can be iterated again: the generator function itself, a list or a DataLoader."

_MOST_COPIED_BYTES = 2**30
_HEAD_START = 0.25  # In seconds.

# By the identity of an iterator, what was read from it ahead of need. The next to read it gets that first.
_BACKLOGS: dict[int, tuple[Backlog[Parts], Any]] = {}


class RunLength(NamedTuple):
    epochs: Any = None
    steps: Any = None


class Source(Dataset):
    """That of a run is read while other cells go on, so it is a snapshot of what the user gave."""

    is_resident = is_replayable = False
    _check: Check

    def __init__(self, given: Any, signature: Signature, name: str, run: RunLength | None) -> None:
        self.passes, self.name = Passes(given, signature, name, is_kept=run is not None), name
        epochs, steps = (each if isinstance(each, int) else None for each in run or RunLength())
        if self.passes.is_one_shot and (epochs or 1) > 1:
            raise DataError(
                f"The {name} is an iterator, which gives its batches only once, but epochs={epochs}.\n{REITERABLE}"
            )
        # Only a pass tells for sure: a DataLoader with several workers may give more than its len.
        with suppress(TypeError, NotImplementedError):
            self.batches_hint = len(given)
        self._most = steps
        super().__init__(self.passes.first())
        if run is not None and isinstance(given, GeneratorType):
            # It cannot be copied, but a short one can be read before the next cell rebinds its variables.
            self.passes.read_on(steps or sys.maxsize, _HEAD_START)

    def checked(self, check: Check) -> Self:
        return self._with(_check=check, arrays=self._in_batch(0, check, self.first))

    def parts(self, batch_size: int | None = None, most: int | None = None) -> Iterator[list[Array]]:
        reader, number = self.passes.start(), -1
        try:
            reader.allow(most or math.inf)
            for number, parts in enumerate(islice(reader, most)):
                yield self._in_batch(number, self._check, parts)
        finally:
            reader.close()
        if number < 0:
            raise self.passes.emptiness()

    def _in_batch(self, number: int, check: Check, parts: Parts) -> list[Array]:
        try:
            return check(parts)
        except (DataError, ShapeError) as error:
            raise type(error)(f"In batch {number} of the {self.name}: {error}") from None

    def survey(self, purpose: str, remedy: str, most_bytes: float = math.inf) -> Iterator[list[Array]]:
        if self.passes.is_one_shot:
            raise DataError(
                f"{purpose} takes a pass of its own, but the {self.name} is an iterator, which gives its batches only "
                f"once.\n{REITERABLE} Or {remedy}."
            )
        return self.parts(most=self._most)

    def split(self, share: float, *, shuffle: bool) -> NoReturn:
        raise ValueError("validation_split needs arrays. For a source of batches, give validation_data.")

    def reads(self, given: Any) -> bool:
        return self.passes.given is given


def has_one_cursor(given: Any) -> bool:
    """Whether a new pass would disturb one that is under way."""
    return isinstance(given, Iterator) or getattr(given, "__dict__", {}).get("persistent_workers") is True


class Passes:
    """Reads a source, on a thread for each pass."""

    def __init__(self, given: Any, signature: Signature, name: str, *, is_kept: bool) -> None:
        self.given, self._name, snapshot = given, name, Snapshot(most_bytes=_MOST_COPIED_BYTES)
        self._read = partial(_read, snapshot.source(given) if is_kept else given, snapshot.require_unchanged, signature)
        start = type(given).__iter__ if isinstance(given, Iterator) else None
        # An iterator whose own __iter__ is Python may start anew there, or when it has ended.
        self.is_one_shot = start is not None and not isinstance(start, FunctionType)
        self.goes_on = self.is_one_shot or (start is not None and _returns_self(start))
        """Whether a pass begins where the last one was left."""
        self._opened: Prefetcher[Parts] | None = None
        self._thread: threading.Thread | None = None

    def start(self, skipped: int = 0) -> Prefetcher[Parts]:
        """A pass. One that was only looked into goes on. From an iterator it reads only what is then allowed."""
        opened, self._opened = self._opened, None
        if opened is not None and not opened.is_relieved and (self.goes_on or not skipped):
            return opened
        if opened is not None:
            opened.close()
        if self.goes_on:
            return Prefetcher(partial(self._read, 0), None, _backlog_of(self.given), allowed=1)
        opened = Prefetcher(partial(self._read, skipped), self._thread if has_one_cursor(self.given) else None)
        self._thread = opened.thread
        return opened

    def first(self) -> Parts:
        """The next pass still has it."""
        reader = self._opened = self.start()
        while not reader.ready():
            if reader.is_spent:
                raise self.emptiness()
            reader.wait(0.1)
        return reader.ready()[0]

    def read_on(self, count: int, seconds: float) -> None:
        assert self._opened is not None
        self._opened.allow(count)
        self._opened.wait(seconds, count)

    def close(self) -> None:
        opened, self._opened = self._opened, None
        if opened is not None:
            opened.close()

    def emptiness(self) -> DataError:
        return DataError(f"The {self._name} gave no batches. An iterator gives its batches only once.\n{REITERABLE}")


def _returns_self(method: Any) -> bool:
    return bool(method.__code__.co_code == (lambda self: self).__code__.co_code)


def _backlog_of(iterator: Any) -> Backlog[Parts]:
    for key, (backlog, _) in list(_BACKLOGS.items()):
        if not (backlog.items or (backlog.thread and backlog.thread.is_alive())):
            _BACKLOGS.pop(key, None)
    if (key := id(iterator)) not in _BACKLOGS:
        keeper = iterator  # One that allows no weak reference is kept, so that no other gets its identity.
        with suppress(TypeError):
            keeper = weakref.finalize(iterator, _BACKLOGS.pop, key, None)
        _BACKLOGS[key] = (Backlog(), keeper)
    return _BACKLOGS[key][0]


def _read(given: Any, check: Callable[..., None], signature: Signature, skipped: int) -> Iterator[tuple[Parts, int]]:
    check()
    source = given if isinstance(given, Iterable) or is_indexed(given) else given()
    batches = source if isinstance(source, Iterable) else map(source.__getitem__, range(len(source)))
    every = (parts_of_batch(batch, signature) for batch in batches)
    for parts in islice((each for each in every if any(map(len, leaves_of(each)))), skipped, None):
        check(by_others=False)
        yield parts, bytes_of(parts)
        check()
    if hasattr(source, "on_epoch_end"):
        source.on_epoch_end()
    check(by_others=False)
