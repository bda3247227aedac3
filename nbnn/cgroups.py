"""The control groups whose limits bind this process, on Linux."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def groups_for(controller: str) -> Iterator[tuple[int, Path]]:
    """The version and the folder of each. A limit may be set on any group above the process's own.

    A container may hide some of the folders.
    """
    lines = []
    with suppress(OSError):
        lines = _MEMBERSHIP.read_text().splitlines()
    for _, controllers, name in (line.split(":", 2) for line in lines):
        # Version 2 has one tree for all controllers, and names none.
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from ((1 if controllers else 2, _ROOT / controllers / each) for each in (own, *own.parents))
