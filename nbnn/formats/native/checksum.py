"""The checksum of a `.nbnn` file or a saved run. See docs/formats.md."""

import hashlib
from collections.abc import Callable
from typing import Any

import xxhash

from nbnn.errors import FormatError
from nbnn.graph.shapes import Shape

# It is to find damage, not forgery. SHA-256, which earlier files have, takes several times as long as reading them.
_WRITTEN = "xxh128"
_HASHES: dict[str, Callable[[bytes], Any]] = {_WRITTEN: xxhash.xxh3_128, "sha256": hashlib.sha256}


class Checksum:
    """Takes the arrays in order of key. It is of the same kind as the `stored` one, which it is to be compared with."""

    def __init__(self, text: str, stored: str = _WRITTEN) -> None:
        self._kind = stored.partition(":")[0]
        if self._kind not in _HASHES:
            raise FormatError(f"its checksum is of the kind {self._kind!r:.40}. It is damaged, or from a later nbnn.")
        self._digest = _HASHES[self._kind](text.encode())

    def begin(self, key: str, dtype: str, shape: Shape) -> None:
        self.add(f"\0{key}\0{dtype}\0{','.join(map(str, shape))}\0".encode())

    def add(self, piece: bytes | memoryview) -> None:
        """The next bytes of the array that was begun."""
        self._digest.update(piece)

    def __str__(self) -> str:
        return f"{self._kind}:{self._digest.hexdigest()}"
