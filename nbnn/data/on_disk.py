"""Data of which some arrays stay on disk: large memory maps, and data sets that are read by slicing."""

import math
from collections.abc import Iterator

from nbnn.data import lazy_rows, row_orders
from nbnn.data.batches import Parts, Signature
from nbnn.data.in_memory import InMemory
from nbnn.graph.node import Array

_LEAST_SAMPLED_ROWS = 256


class OnDisk(InMemory):
    """Its large arrays are `LazyRows`, so all that takes rows by number is as in memory."""

    is_resident = False

    @staticmethod
    def takes(given: Parts, signature: Signature) -> bool:
        return signature.has_rows and (lazy_rows.holds_large(given.x) or lazy_rows.holds_large(given.y))

    def parts(self, batch_size: int | None = None) -> Iterator[list[Array]]:
        slices = lazy_rows.slices_of(self.arrays, batch_size or 1) if len(self.arrays[0]) else [slice(0)]
        return ([each[rows] for each in self.arrays] for rows in slices)

    def survey(self, purpose: str = "", remedy: str = "", most_bytes: float = math.inf) -> Iterator[list[Array]]:
        most = max(most_bytes / lazy_rows.row_bytes(self.arrays), _LEAST_SAMPLED_ROWS)
        return self.read(self.rows if most >= len(self) else row_orders.spread(self.rows, int(most)))
