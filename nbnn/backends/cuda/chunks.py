"""Finds into how many chunks of rows kernels can be cut, so that one block takes a chunk through all of them."""

import math
from collections.abc import Iterable

from nbnn.backends.cuda.routines import chunk_layout
from nbnn.compiler.kernel import Kernel, Storage

_MOST_CHUNKS = 256
# Unlike tiles, chunks each read all of a weight, so beyond this many terms the second-level cache holds them back.
MOST_WORK = 2**22


def waits_by_chunks(kernel: Kernel, most_work: int) -> dict[int, float]:
    """Each number of chunks that the kernel can be cut into, with the time that it then takes."""
    if math.prod(kernel.extents) > most_work:
        return {}
    rows = kernel.outer[0] if kernel.outer else 1
    counts = (count for count in range(1, min(rows, _MOST_CHUNKS) + 1) if rows % count == 0)
    return {count: chunk_layout(kernel, count).waits(kernel) for count in counts}


def stay_apart(uses: Iterable[tuple[Kernel, Storage]], chunks: int) -> bool:
    """Whether, over all these uses of one array, each element is touched by chunks of only one number."""
    if chunks == 1:
        return True
    steps: set[int] = set()
    ends: list[int] = []
    for kernel, storage in uses:
        rows = kernel.outer[0] // chunks
        for each in kernel.body:
            if each.access and each.access.storage is storage:
                if each.row is not None:
                    return False
                ends += each.access.bounds((rows, *kernel.extents[1:]))
                steps.add(each.access.strides[0] * rows)
    return len(steps) == 1 and max(ends) - min(ends) < abs(steps.pop())
