"""The keys from which layers sample outside training."""

import zlib
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from weakref import WeakKeyDictionary

from nbnn.network.network import Network

# Outside the networks, so that a copy or a loaded file starts again from its seed.
_CALLS: WeakKeyDictionary[Network, Iterator[int]] = WeakKeyDictionary()


class Draws:
    """A key for each batch of one call. They follow from the seed, and from how many calls have sampled before."""

    def __init__(self, network: Network) -> None:
        self._network = network

    @cached_property
    def _call(self) -> int:
        return next(_CALLS.setdefault(self._network, count()))

    def __iter__(self) -> Iterator[int]:
        for batch in count():
            yield zlib.crc32(f"{self._network.seed} {self._call} {batch}".encode()) >> 1
