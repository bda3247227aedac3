"""The checksum of a `.nbnn` file or a saved run. See docs/formats.md."""

import hashlib
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from nbnn.graph.shapes import Shape

# Below this, handing bytes to another thread takes longer than hashing them.
_LEAST_HANDED_OVER = 1 << 18


class Checksum:
    """Takes the arrays in order of key. Hashing is the slowest part of a save or a load, so it has its own thread."""

    def __init__(self, text: str) -> None:
        self._digest = hashlib.sha256(text.encode())
        self._pool = ThreadPoolExecutor(1, "nbnn checksum")
        self._latest: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def begin(self, key: str, dtype: str, shape: Shape) -> None:
        self.add(f"\0{key}\0{dtype}\0{','.join(map(str, shape))}\0".encode())

    def add(self, piece: bytes | memoryview) -> None:
        """The next bytes of the array that was begun. They must not change before `wait` has returned."""
        if memoryview(piece).nbytes >= _LEAST_HANDED_OVER or (self._latest and not self._latest.done()):
            # A pool takes no work once Python has begun to exit, and a run's last save may come that late.
            with suppress(RuntimeError):
                self._latest = self._pool.submit(self._digest.update, piece)
                return
            self.wait()
        self._digest.update(piece)

    def wait(self) -> None:
        if self._latest:
            self._latest.result()

    def __str__(self) -> str:
        self.wait()
        return f"sha256:{self._digest.hexdigest()}"
