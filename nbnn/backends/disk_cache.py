"""Compiled code on disk, shared by one user's processes. Any fault of the folder or of a file is only a miss.

Each entry is a file that is renamed into place, so there is no lock, and none for a killed process to leave.
"""

import hashlib
import os
import re
import secrets
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from nbnn import settings
from nbnn.graph.shapes import ceil_div

MOST_BYTES = 2**28
_BLOCK, _CHECKSUM_BYTES = 4096, 32
_OURS = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{8})?")
# Opening a pipe would wait for a writer.
_FLAGS = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK"))


def read(key: str) -> bytes | None:
    """`key` is 32 hexadecimal digits."""
    if (folder := _folder()) is None:
        return None
    path = f"{folder}{os.sep}{key}"
    with suppress(OSError), open(path, "rb", buffering=0, opener=_open) as file:
        found = os.fstat(file.fileno())
        if _is_private(found) and stat.S_ISREG(found.st_mode) and found.st_size <= MOST_BYTES:
            stored = file.readall()
            if stored[:_CHECKSUM_BYTES] == _checksum(key, contents := stored[_CHECKSUM_BYTES:]):
                with suppress(OSError):
                    os.utime(path)
                return contents
    return None


def write(entries: Mapping[str, bytes]) -> None:
    if (folder := _folder()) is None:
        return
    with suppress(OSError):
        Path(folder).mkdir(0o700, parents=True, exist_ok=True)
        blocks = sum(ceil_div(_CHECKSUM_BYTES + len(each), _BLOCK) for each in entries.values())
        if _is_private(Path(folder).stat()) and blocks * _BLOCK <= MOST_BYTES // 8:
            _make_room(Path(folder), blocks)
            for key, contents in entries.items():
                _replace(Path(folder, key), _checksum(key, contents) + contents)


def _folder() -> str | None:
    folder = settings.cache_folder
    return None if folder is None else f"{os.path.expanduser(folder)}{os.sep}kernels"  # noqa: PTH111


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | _FLAGS, 0o600)


def _is_private(found: os.stat_result) -> bool:
    """The entries are machine code, so nobody else may have had a hand in them. Windows guards the user's folders."""
    return not hasattr(os, "geteuid") or (found.st_uid == os.geteuid() and not found.st_mode & 0o022)


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _replace(path: Path, stored: bytes) -> None:
    """Nothing is flushed. What a power cut tears fails its checksum."""
    temporary = path.with_suffix(f".{secrets.token_hex(4)}")
    try:
        with open(temporary, "xb", opener=_open) as file:
            file.write(stored)
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def _make_room(folder: Path, blocks: int) -> None:
    """Listing the folder is slow. So all processes add a byte to one file for each block, and list it now and then."""
    with open(folder / "tally", "ab", buffering=0, opener=_open) as tally:
        tally.write(bytes(blocks))
        if tally.tell() * _BLOCK <= MOST_BYTES // 8:
            return
        tally.truncate(blocks)
    entries = []
    for path in (folder / name for name in os.listdir(folder) if _OURS.fullmatch(name)):  # noqa: PTH208
        with suppress(OSError):
            found = path.lstat()
            entries.append((found.st_mtime_ns, ceil_div(found.st_size, _BLOCK) * _BLOCK, path))
    room = MOST_BYTES - MOST_BYTES // 8
    for _, size, path in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            with suppress(OSError):
                path.unlink()
