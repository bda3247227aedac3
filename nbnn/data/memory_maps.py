"""Touching a memory map beyond the end of its file kills the process, so its length is looked at first."""

import mmap
from pathlib import Path
from typing import Any

import numpy as np

from nbnn.errors import DataError


def file_map_of(array: Any) -> Any:
    """The `np.memmap` of a file that this is a view of, or None."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def require_whole_file(array: Any) -> None:
    if (mapped := file_map_of(array)) is None:
        return
    if mapped.base.closed:
        raise DataError(f"The memory map of {mapped.filename} was closed. Open the file again.")
    if mapped.base.size() < mapped.offset + mapped.nbytes and not Path(mapped.filename or "").is_block_device():
        raise DataError(
            f"The file {mapped.filename} became shorter while it was mapped, as it does when it is written anew.\n"
            "Open it again. To replace a file that is in use, write to another name and rename that."
        )
