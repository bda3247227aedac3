"""Names the files of saved runs, and keeps their folder from growing without bound."""

import re
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from nbnn.formats.native.run_file import SUFFIX, peek_run

MOST_FILES, MOST_BYTES = 20, 2**31
# An unfinished run whose file is newer than this may be going on in another process.
_SECONDS_IN_USE = 3600


def new_file_name(run_name: str) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "-", run_name)[:40].strip("-") or "run"
    return f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}{SUFFIX}"


def latest_files(folder: Path) -> list[Path]:
    """The newest file of each run. Those of runs that were cut off come first, and within that the newest."""
    latest: dict[str, tuple[bool, Path]] = {}
    for path in sorted(folder.glob(f"*{SUFFIX}"), key=lambda each: each.stat().st_mtime_ns, reverse=True):
        if document := peek_run(path):
            # A resumed run saves to a new file, which supersedes the one that it came from.
            run = repr([document.get(key) for key in ("name", "model_seed", "seed", "data")])
            latest.setdefault(run, (document.get("state") not in ("running", "paused"), path))
    return [path for _, path in sorted(latest.values(), key=lambda each: each[0])]


def tidy(folder: Path, in_use: Collection[Path]) -> None:
    """Delete the oldest files beyond the limits, those of finished runs first.

    A file counts only if it holds a run that was saved under that very name, so renaming one keeps it for good.
    """
    saved, now = [], time.time()
    for path in folder.iterdir():
        with suppress(OSError):
            status = path.lstat()
            is_old = now - status.st_mtime > _SECONDS_IN_USE
            document = peek_run(path) if path.suffix == SUFFIX and path.is_file() and not path.is_symlink() else None
            if document and document.get("file_name") == path.name:
                state = document.get("state")
                may_go = path not in in_use and (is_old or state in ("finished", "stopped"))
                saved.append((state != "finished", status.st_mtime, status.st_size, may_go, path))
    count, size = len(saved), sum(each[2] for each in saved)
    for _, _, length, may_go, path in sorted(saved):
        if may_go and (count > MOST_FILES or size > MOST_BYTES):
            path.unlink(missing_ok=True)
            count, size = count - 1, size - length
