"""The tables of a weight file: its arrays, their ranges, and how they differ from another file's."""

import math
import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.mxnet.checkpoint import bare_name
from nbnn.formats.native.nbnn_file import is_parameter_key
from nbnn.formats.weights.array_file import BITS, ArrayFile
from nbnn.formats.weights.params_layout import Record
from nbnn.server.messages import ArrayRow, Difference, Differences, Listed, Measured, Spread

Item = TypeVar("Item")
Row = TypeVar("Row")

_SECONDS_A_BATCH = 0.25


def version_of(path: Path) -> str:
    status = path.stat()
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"


def opened(path: Path, version: str) -> ArrayFile:
    if version_of(path) != version:
        raise FormatError(f"{path} has changed since it was opened. Reload it.")
    return _scanned(path, version)


@lru_cache(maxsize=8)
def _scanned(path: Path, _version: str) -> ArrayFile:
    return ArrayFile(path)


def listed(path: Path) -> Listed:
    version = version_of(path)
    file = opened(path, version)
    rows = [_row(name, record) for name, record in file.records.items()]
    return Listed(kind="listed", version=version, bytes=path.stat().st_size, holds_model=file.holds_model, arrays=rows)


def measured(file: ArrayFile, first: int) -> Measured:
    records = list(file.records.values())[first:]
    return Measured(kind="measured", spreads=_batch(records, lambda record: _spread(file, record)))


def differences(file: ArrayFile, other: ArrayFile, first: int) -> Differences:
    """Arrays are paired by name, or else by that name without `arg:` or `aux:`.

    What only a whole model holds, such as the state of its dropout, is left out beside a file of weights.
    """
    unpaired = {bare_name(name): name for name in other.records if name not in file.records}
    pairs: dict[str, str | None] = {
        name: name if name in other.records else unpaired.pop(bare_name(name), None) for name in file.records
    }
    paired = set(pairs.values())
    names = [*pairs, *(name for name in other.records if name not in paired)]
    if file.holds_model != other.holds_model:
        names = [name for name in names if is_parameter_key(name) or pairs.get(name)]

    def compare(name: str) -> Difference:
        if name not in pairs:
            return _nothing_compared(name, "only in the other file")
        if (theirs := pairs[name]) is None:
            return _nothing_compared(name, "only in this file")
        return _difference(name, file, other, other.records[theirs])

    return Differences(kind="differences", total=len(names), rows=_batch(names[first:], compare))


def _batch(items: Iterable[Item], work: Callable[[Item], Row]) -> list[Row]:
    """At least one. A large file fills its table bit by bit, and is read no further once its tab is closed."""
    rows, deadline = [], time.monotonic() + _SECONDS_A_BATCH
    for item in items:
        rows.append(work(item))
        if time.monotonic() > deadline:
            break
    return rows


def _row(name: str, record: Record | None) -> ArrayRow:
    if record is None:
        return ArrayRow(name=name, shape=None, dtype="", storage="dense", size=0, bytes=0)
    return ArrayRow(
        name=name,
        shape=list(record.shape),
        dtype=record.blocks[0].dtype,
        storage=record.storage,
        size=8 * record.blocks[0].nbytes if record.blocks[0].dtype == BITS else math.prod(record.shape),
        bytes=sum(block.nbytes for block in record.blocks),
    )


def _spread(file: ArrayFile, record: Record | None) -> Spread:
    spread = Spread(low=None, high=None, nans=0, infinities=0, remark=None)
    if record is None:
        return spread
    ends = [0.0] if math.prod(record.blocks[0].shape) < math.prod(record.shape) else []
    try:
        for piece in file.stored_pieces(record):
            low, high = float(piece.min()), float(piece.max())
            if math.isfinite(low) and math.isfinite(high):
                ends += [low, high]
                continue
            spread["nans"] += int(np.isnan(piece).sum())
            spread["infinities"] += int(np.isinf(piece).sum())
            if (finite := piece[np.isfinite(piece)]).size:
                ends += [float(finite.min()), float(finite.max())]
    except FormatError as error:
        spread["remark"] = str(error)
    spread["low"], spread["high"] = min(ends, default=None), max(ends, default=None)
    return spread


def _nothing_compared(name: str, remark: str | None) -> Difference:
    return Difference(name=name, remark=remark, size=0, changed=0, sign_flips=0, largest=None, relative=None)


def _difference(name: str, file: ArrayFile, other: ArrayFile, theirs: Record | None) -> Difference:
    mine = file.records[name]
    if mine is None or theirs is None:
        return _nothing_compared(name, "holds no array")
    if mine.shape != theirs.shape:
        return _nothing_compared(name, f"{mine.shape} here, {theirs.shape} in the other file")
    if (mine.blocks[0].dtype == BITS) != (theirs.blocks[0].dtype == BITS):
        return _nothing_compared(name, "read as packed bits in one file only, by the symbol beside it")
    row, largest, moved, length = _nothing_compared(name, None), 0.0, 0.0, 0.0
    try:
        for here, there in zip(file.pieces(mine), other.pieces(theirs), strict=True):
            row["size"] += here.size
            row["changed"] += int(np.count_nonzero((here != there) & ~(np.isnan(here) & np.isnan(there))))
            # A binary layer takes zero for +1.
            row["sign_flips"] += int(np.count_nonzero(((here < 0) & (there >= 0)) | ((here >= 0) & (there < 0))))
            finite = np.isfinite(here) & np.isfinite(there)
            before = here[finite].astype(np.float64)
            with np.errstate(over="ignore"):
                gap = np.abs(there[finite] - before)
                largest = max(largest, float(gap.max(initial=0)))
                moved, length = moved + float(np.square(gap).sum()), length + float(np.square(before).sum())
    except FormatError as error:
        return _nothing_compared(name, str(error))
    relative = math.sqrt(moved / length) if length else math.nan
    row["largest"], row["relative"] = (each if math.isfinite(each) else None for each in (largest, relative))
    return row
