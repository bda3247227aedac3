"""Reads ahead on a thread of its own, up to a number of bytes."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")

MOST_BYTES, _MOST_ITEMS = 2**26, 1024


class _Queue(Generic[T]):
    def __init__(self) -> None:
        self.items: deque[tuple[T, int]] = deque()
        self.changed, self.bytes = threading.Condition(), 0
        self.has_ended = self.is_closed = False
        self.wanted = 1
        """Fewer items wake nobody."""
        self.error: BaseException | None = None

    @property
    def is_full(self) -> bool:
        return self.bytes >= MOST_BYTES or len(self.items) >= _MOST_ITEMS

    def close(self) -> None:
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()

    def fill(self, make: Callable[[], Iterable[tuple[T, int]]], after: threading.Thread | None) -> None:
        try:
            if after is not None:
                after.join()
            for item in make():
                with self.changed:
                    self.items.append(item)
                    self.bytes += item[1]
                    if len(self.items) >= self.wanted or self.is_full:
                        self.changed.notify_all()
                    self.changed.wait_for(lambda: self.is_closed or not self.is_full)
                    if self.is_closed:
                        return
        except BaseException as error:
            self.error = error
        finally:
            with self.changed:
                self.has_ended = True
                self.changed.notify_all()


class Prefetcher(Generic[T]):
    """`make` gives items, each with its bytes. It begins once the thread `after` has ended. One thread takes them."""

    def __init__(self, make: Callable[[], Iterable[tuple[T, int]]], after: threading.Thread | None = None) -> None:
        self._queue: _Queue[T] = _Queue()
        # A daemon, so that a source that blocks cannot keep Python from exiting.
        self.thread = threading.Thread(target=self._queue.fill, args=(make, after), name="nbnn reading", daemon=True)
        self.thread.start()
        self.close = weakref.finalize(self, self._queue.close)

    def __len__(self) -> int:
        return len(self._queue.items)

    @property
    def is_spent(self) -> bool:
        """Whether all items have been taken, and no error is left to raise."""
        queue = self._queue
        return queue.has_ended and not queue.items and queue.error is None

    def wait(self, seconds: float | None, count: int = 1) -> None:
        """Until so many items are ready, or no more can be."""
        queue = self._queue
        with queue.changed:
            queue.wanted = count
            queue.changed.wait_for(lambda: len(queue.items) >= count or queue.has_ended or queue.is_full, seconds)

    def ready(self, most: int = 1) -> list[T]:
        """The next items, which stay. An error of `make` is raised once all that came before it have been taken."""
        queue = self._queue
        with queue.changed:
            if not queue.items and queue.error is not None:
                raise queue.error
            return [item for item, _ in islice(queue.items, most)]

    def drop(self, count: int) -> None:
        queue = self._queue
        with queue.changed:
            queue.bytes -= sum(queue.items.popleft()[1] for _ in range(count))
            queue.changed.notify_all()

    def __iter__(self) -> Iterator[T]:
        while not self.is_spent:
            self.wait(0.1)
            for item in self.ready():
                self.drop(1)
                yield item
