"""Names the files of saved runs, and deletes old ones of runs that have finished."""

import re
import secrets
import time
from contextlib import suppress
from pathlib import Path

from nbnn.formats.atomic import is_protected
from nbnn.formats.native.run_file import SUFFIX, peek_run

MOST_FILES, MOST_BYTES = 20, 2**31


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


def prune(newest: Path) -> list[Path]:
    """Delete the oldest files of finished runs beside `newest` that are beyond the limits, and return their paths.

    A file counts only if it holds a run that was saved under that very name, so renaming one keeps it for good.
    """
    finished = []
    for path in newest.parent.glob(f"*{SUFFIX}"):
        with suppress(OSError):
            document = peek_run(path) if path.is_file() and not (path.is_symlink() or is_protected(path)) else None
            if document and (document.get("file_name"), document.get("state")) == (path.name, "finished"):
                finished.append((path.stat().st_mtime, path.stat().st_size, path))
    deleted, count, size = [], len(finished), sum(each[1] for each in finished)
    for _, length, path in sorted(finished):
        if path != newest and (count > MOST_FILES or size > MOST_BYTES):
            with suppress(OSError):
                path.unlink()
                deleted.append(path)
            count, size = count - 1, size - length
    return deleted
