"""Replaces a file in one step, so that a crash leaves the old contents or the new, never a part."""

import errno
import os
import re
import secrets
import shutil
import socket
import stat
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]

_TEMPORARY = re.compile(r"\.nbnn-(?P<host>[0-9a-f]{8})-(?P<process>[0-9]{1,9})-[0-9a-f]{8}\.tmp")
_SET_ASIDE = ".nbnn-old"
_SECONDS_UNTIL_ABANDONED = 24 * 3600
_IS_WINDOWS = sys.platform == "win32"
# Windows would take a colon for a hidden stream of another file, and "nul" for a device.
_RESERVED_ON_WINDOWS = re.compile(r'[<>:"|?*\x00-\x1f]|^(con|prn|aux|nul|com[1-9]|lpt[1-9])$', re.IGNORECASE)
_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0)


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` if the block ends without an error."""
    target = writable_target(path)
    _remove_abandoned(target.parent)
    temporary = target.with_name(f".nbnn-{_host()}-{os.getpid()}-{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("xb") as file:
            # Before any data goes in, so that a private file is never readable by others. Some drives have no modes.
            with suppress(OSError):
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        replace_patiently(temporary, target)
    except BaseException as error:
        _remove(temporary)
        # A full disk names no file.
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    _flush_folder(target.parent)


def write_pair(head: FilePath, contents: bytes, body: FilePath, write_body: Callable[[BinaryIO], None]) -> None:
    """Replace two files that only go together. After a crash, a new one never lies beside an old one.

    No system renames two files at once. So the old pair steps aside, and stays there until the new head is in place.
    """
    head_target, body_target = writable_target(head), writable_target(body)
    if head_target.exists() and head_target.read_bytes() == contents:
        with atomic_write(body) as file:
            write_body(file)
        return
    aside = {each: each.with_name(each.name + _SET_ASIDE) for each in (body_target, head_target)}
    moved: list[Path] = []
    try:
        with atomic_write(head) as head_file, atomic_write(body) as body_file:
            head_file.write(contents)
            write_body(body_file)
            for file in (head_file, body_file):  # A full disk must show before anything moves.
                file.flush()
                os.fsync(file.fileno())
            for target in filter(Path.exists, aside) if head_target.exists() else ():
                _remove(aside[target])
                moved.append(target)
                replace_patiently(target, aside[target])
                _flush_folder(target.parent)
    except BaseException:
        is_replaced = head_target in moved and head_target.exists() and aside[head_target].exists()
        if moved and not is_replaced:
            if body_target not in moved:
                _remove(body_target)
            with suppress(OSError):  # The old head returns only to the old body.
                for target in (each for each in moved if aside[each].exists()):
                    replace_patiently(aside[target], target)
        raise
    for old in aside.values():
        _remove(old)


def writable_target(path: FilePath) -> Path:
    """The file that a write to `path` would replace. Raises if it may not."""
    if _IS_WINDOWS and (reserved := _RESERVED_ON_WINDOWS.search(Path(path).name)):
        raise OSError(errno.EINVAL, f"Windows does not allow {reserved[0]!r} in the name of a file", os.fspath(path))
    # Renaming onto a link would replace the link and leave the real file stale.
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        kind = IsADirectoryError if target.is_dir() else OSError
        raise kind(f"Cannot write {path}: it exists and is not a regular file.")
    if target.exists() and is_protected(target):
        raise PermissionError(errno.EACCES, "The file is write-protected, and was left as it is", os.fspath(path))
    return target


def is_protected(path: Path) -> bool:
    """Renaming and deleting ask only the folder, and `access` lets root do anything."""
    return not (path.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH) and os.access(path, os.W_OK))


def replace_patiently(temporary: Path, target: Path) -> None:
    """Windows refuses while either file is open, as a reader or a virus scanner may have it for a moment."""
    for pause in _PAUSES if _IS_WINDOWS else ():
        with suppress(PermissionError):
            temporary.replace(target)
            return
        time.sleep(pause)
    temporary.replace(target)


def _remove(temporary: Path) -> None:
    with suppress(OSError):
        temporary.unlink()


def _host() -> str:
    """The same for all processes that see each other's ids. A folder may be shared by machines or containers."""
    namespace = Path("/proc/self/ns/pid")
    name = f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else ''}"
    return f"{zlib.crc32(os.fsencode(name)):08x}"


def _remove_abandoned(folder: Path) -> None:
    """A process that is killed cannot remove its temporary file, so the next write to that folder does."""
    with suppress(OSError):
        for found in filter(None, map(_TEMPORARY.fullmatch, os.listdir(folder))):  # noqa: PTH208
            import psutil

            has_ended = found["host"] == _host() and not psutil.pid_exists(int(found["process"]))
            if has_ended or time.time() - (folder / found[0]).lstat().st_mtime > _SECONDS_UNTIL_ABANDONED:
                _remove(folder / found[0])


def _flush_folder(folder: Path) -> None:
    """Make the rename survive a power cut, on the systems that can open a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
