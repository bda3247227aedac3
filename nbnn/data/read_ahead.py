"""Reads ahead on a thread of its own, up to a number of bytes."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")

MOST_BYTES, _MOST_ITEMS = 2**26, 1024


class Backlog(Generic[T]):
    """What has been read, and not taken yet. One reader after another may add to it."""

    def __init__(self) -> None:
        self.items: deque[tuple[T, int]] = deque()
        self.changed, self.bytes = threading.Condition(), 0
        self.has_ended, self.allowed = False, math.inf
        self.wanted = 1
        """Fewer items wake nobody."""
        self.error: BaseException | None = None
        self.thread: threading.Thread | None = None
        self.is_closed = False

    @property
    def is_full(self) -> bool:
        return self.bytes >= MOST_BYTES or len(self.items) >= min(_MOST_ITEMS, self.allowed)

    def close(self, thread: threading.Thread) -> None:
        with self.changed:
            self.is_closed |= thread is self.thread
            self.changed.notify_all()

    def fill(self, make: Callable[[], Iterable[tuple[T, int]]], after: threading.Thread | None) -> None:
        error = None
        try:
            if after is not None:
                after.join()
            if not self._has_room():
                return
            for item in make():
                with self.changed:
                    self.items.append(item)
                    self.bytes += item[1]
                    if len(self.items) >= self.wanted or self.is_full:
                        self.changed.notify_all()
                if not self._has_room():
                    return
        except BaseException as raised:
            error = raised
        with self.changed:
            self.has_ended, self.error = True, error
            self.changed.notify_all()

    def _has_room(self) -> bool:
        """Waits for it, unless this thread is to end."""

        def is_over() -> bool:
            return self.is_closed or self.has_ended or self.thread is not threading.current_thread()

        with self.changed:
            self.changed.wait_for(lambda: is_over() or not self.is_full)
            return not is_over()


class Prefetcher(Generic[T]):
    """`make` gives items, each with its bytes. It begins once the thread `after` has ended. One thread takes them."""

    def __init__(
        self,
        make: Callable[[], Iterable[tuple[T, int]]],
        after: threading.Thread | None = None,
        backlog: Backlog[T] | None = None,
        allowed: float = math.inf,
    ) -> None:
        self._queue = queue = Backlog[T]() if backlog is None else backlog
        # A daemon, so that a source that blocks cannot keep Python from exiting.
        arguments = (make, queue.thread or after)
        self.thread = threading.Thread(target=queue.fill, args=arguments, name="nbnn reading", daemon=True)
        with queue.changed:
            queue.thread, queue.is_closed, queue.allowed = self.thread, False, allowed
            if not queue.items:
                queue.has_ended, queue.error = False, None
            queue.changed.notify_all()
        self.thread.start()
        self.close = weakref.finalize(self, queue.close, self.thread)

    def __len__(self) -> int:
        return len(self._queue.items)

    @property
    def is_relieved(self) -> bool:
        """Whether another reader has taken over its backlog."""
        return self._queue.thread is not self.thread

    @property
    def is_spent(self) -> bool:
        """Whether all items have been taken, and no error is left to raise."""
        queue = self._queue
        return queue.has_ended and not queue.items and queue.error is None

    def allow(self, count: float) -> None:
        """From now on no more items are read than make up so many, with those that wait."""
        with self._queue.changed:
            self._queue.allowed = count
            self._queue.changed.notify_all()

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
            queue.allowed -= count
            queue.changed.notify_all()

    def __iter__(self) -> Iterator[T]:
        while not self.is_spent:
            self.wait(0.1)
            for item in self.ready():
                self.drop(1)
                yield item
