"""Refuses what cannot fit in memory. Left to itself, the system would grant it, and later kill the process."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from nbnn.cgroups import groups_for
from nbnn.context import Setting
from nbnn.errors import DeviceError

STEP_BYTES = 1 << 13
"""A generous guess at what one turn takes, of a loop that is written out in the graph."""

# Asking the system takes a fraction of a millisecond, which only large allocations can spare.
_ALWAYS_FITS = 1 << 26
# By the version of cgroups: the files of the limit and the use, and the entries for the file cache.
_ACCOUNTS = {
    2: ("memory.max", "memory.current", ("active_file", "inactive_file")),
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
}


@dataclass
class _Ration:
    limit: int
    used: int = 0


_ration: ContextVar[_Ration | None] = ContextVar("ration", default=None)
requests = 0
"""How often `require_room` has been asked, on any thread."""


def rationed(nbytes: int) -> AbstractContextManager[object]:
    """While a file is read: all that `require_room` is asked for inside may add up to this much."""
    return Setting(_ration, _Ration(nbytes))


def require_room(nbytes: int, what: str) -> None:
    """Raise DeviceError unless `nbytes` more would fit. `what` is a noun phrase: 'the parameters of "model"'."""
    global requests
    requests += 1
    if ration := _ration.get():
        ration.used += nbytes
        if ration.used > ration.limit:
            raise DeviceError(
                f"{what} would bring the memory for its layers' tables to {_in_words(ration.used)}, and a file may "
                f"ask for {_in_words(ration.limit)}."
            )
    if nbytes > _ALWAYS_FITS and nbytes > (room := free_bytes()):
        raise DeviceError(
            f"There is not enough memory for {what}: about {_in_words(nbytes)} is needed, and {_in_words(room)} is "
            "free.\nUse smaller layers, inputs or batches, or free some memory."
        )


def free_bytes() -> int:
    """What this process can still get, swap included."""
    import psutil

    return max(0, min([int(psutil.virtual_memory().available + psutil.swap_memory().free), *_room_in_cgroups()]))


def _room_in_cgroups() -> Iterator[int]:
    """The file cache gives way, so it counts as free."""
    for version, group in groups_for("memory"):
        limit, used, cached = _ACCOUNTS[version]
        # A group may be hidden from a container, or have "max" as its limit.
        with suppress(OSError, ValueError):
            room = int((group / limit).read_text()) - int((group / used).read_text())
            yield room + _cached_bytes(group, cached)


def _cached_bytes(group: Path, entries: tuple[str, ...]) -> int:
    with suppress(OSError):
        counts = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
        return sum(int(counts.get(entry, 0)) for entry in entries)
    return 0


def _in_words(nbytes: int) -> str:
    if nbytes > sys.maxsize:
        return f"2^{nbytes.bit_length() - 1} bytes"
    return f"{nbytes / 1e6:,.0f} MB" if nbytes < 1e9 else f"{nbytes / 1e9:,.1f} GB"
