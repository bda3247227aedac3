"""The server's end of `nbnn.mailbox_files`."""

import hashlib
import json
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import psutil

from nbnn import mailbox_files
from nbnn.formats.native.run_file import peek_run
from nbnn.mailbox_files import KernelReport, Mirror, Order, RunReport, SavedStill
from nbnn.server.messages import LastSave, ListedRun, Overview

_DISMISSED, _PATHS = "dismissed.jsonl", "paths.jsonl"
_MOST_ENDED_IN_DEAD_KERNELS = 10
_SECONDS_KEPT = 14 * 24 * 3600


class Mailboxes:
    """Those of the kernels of one served folder. They outlast the server, so a run that died with it is still shown."""

    def __init__(self, runtime: Path, root: Path) -> None:
        self._root = root
        self.folder = runtime / f"nbnn-{hashlib.sha256(bytes(root)).hexdigest()[:16]}"
        self.folder.mkdir(mailbox_files.PRIVATE_FOLDER, parents=True, exist_ok=True)
        self.folder.chmod(mailbox_files.PRIVATE_FOLDER)

    def overview(self, notebooks: Mapping[str, str] | None = None) -> Overview:
        """`notebooks` has the present path of each kernel's notebook, by the kernel's id.

        It also deletes the mailboxes of dead kernels, once they are old or hold nothing of use.
        """
        overview = Overview(runs=[], stills={})
        for mailbox in self.folder.glob("*"):
            try:
                self._add(mailbox, overview, notebooks or {})
            except (OSError, ValueError, KeyError, TypeError):
                # It may be just beginning, or going, or come from another version of nbnn, or from a power cut.
                with suppress(OSError):
                    if _is_old(mailbox):
                        shutil.rmtree(mailbox)
        overview["runs"].sort(key=lambda run: -run["report"]["began"])
        for run in _outdated(overview["runs"]):
            overview["runs"].remove(run)
            with suppress(OSError, ValueError):
                self.dismiss(run["mailbox"], run["report"]["key"])
        return overview

    def send(self, mailbox: str, order: Order) -> None:
        mailbox_files.append_private(self.folder / mailbox / mailbox_files.ORDERS, order)

    def dismiss(self, mailbox: str, key: str) -> None:
        folder = self.folder / mailbox
        for run in _report_in(folder)["runs"]:
            if run["key"] == key:
                mailbox_files.append_private(folder / _DISMISSED, _ending_of(run))

    def still(self, mailbox: str, view: str) -> SavedStill | None:
        """None if there is none, as for an instant when it is replaced."""
        for path in sorted((self.folder / mailbox).glob(f"{view}.*{mailbox_files.STILL_SUFFIX}"), key=_edition)[-1:]:
            with suppress(FileNotFoundError):
                return cast(SavedStill, json.loads(path.read_bytes()))
        return None

    def mirror(self, mailbox: str, view: str) -> Mirror | None:
        with suppress(FileNotFoundError):
            return cast(
                Mirror, json.loads((self.folder / mailbox / f"{view}{mailbox_files.MIRROR_SUFFIX}").read_bytes())
            )
        return None

    def _add(self, mailbox: Path, overview: Overview, notebooks: Mapping[str, str]) -> None:
        report, dismissed = _report_in(mailbox), _lines_in(mailbox / _DISMISSED)
        lives = _lives(report)
        runs = [run for run in report["runs"] if _ending_of(run) not in dismissed]
        stills = sorted(mailbox.glob(f"*{mailbox_files.STILL_SUFFIX}"), key=_edition)
        if not lives and (not (runs or stills) or _is_old(mailbox)):
            shutil.rmtree(mailbox)
            return
        kernel_id = report["kernel_id"]
        notebook = [self._served_path(report["notebook"]), *_lines_in(mailbox / _PATHS)][-1]
        if notebooks.get(kernel_id, notebook) != notebook:
            # It was renamed, which only its session tells, and that ends with the kernel.
            mailbox_files.append_private(mailbox / _PATHS, notebook := notebooks[kernel_id])
        overview["stills"] |= {f"{mailbox.name}/{path.name.split('.')[0]}": _edition(path) for path in stills}
        for run in runs:
            if save := _last_save(run) if _was_cut_off(run) and not lives else None:
                # A kernel that exits saves its runs after its last report.
                run["step"] = max(run["step"], save["step"])
            overview["runs"].append(
                ListedRun(
                    mailbox=mailbox.name,
                    kernel_id=kernel_id,
                    notebook=notebook,
                    kernel_lives=lives,
                    save=save,
                    report=run,
                )
            )

    def _served_path(self, notebook: str | None) -> str | None:
        path = Path(notebook or "")
        return path.relative_to(self._root).as_posix() if path.is_relative_to(self._root) else None


def _report_in(mailbox: Path) -> KernelReport:
    return cast(KernelReport, json.loads((mailbox / mailbox_files.STATUS).read_bytes()))


def _lines_in(path: Path) -> list[Any]:
    with suppress(FileNotFoundError):
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    return []


def _outdated(runs: list[ListedRun]) -> list[ListedRun]:
    """Of dead kernels' runs, newest first: those that a later run has resumed, and the oldest that had ended."""
    resumed = {run["report"]["resumed_from"]: run["report"]["began"] for run in reversed(runs)}
    dead = [(run, run["report"]) for run in runs if not run["kernel_lives"]]
    ended = [run for run, report in dead if not _was_cut_off(report)]
    cut_off = [(run, report) for run, report in dead if _was_cut_off(report) and report["saved_to"]]
    succeeded = [run for run, report in cut_off if resumed.get(report["saved_to"], 0) > report["began"]]
    return [*succeeded, *ended[_MOST_ENDED_IN_DEAD_KERNELS:]]


def _last_save(run: RunReport) -> LastSave | None:
    with suppress(OSError):
        if (path := run["saved_to"]) is not None:
            return _save_in(path, Path(path).stat().st_mtime)
    return None


@lru_cache(maxsize=64)
def _save_in(path: str, written: float) -> LastSave | None:
    document = peek_run(path)
    return None if document is None else LastSave(step=document["checkpoints"][-1]["step"], time=written)


def _lives(report: KernelReport) -> bool:
    """A restarted kernel keeps its id, and a process id is used again, but the two together are one process."""
    try:
        return any(report["kernel_id"] in part for part in psutil.Process(report["pid"]).cmdline())
    except psutil.Error:
        return False


def _is_old(mailbox: Path) -> bool:
    return time.time() - mailbox.stat().st_mtime > _SECONDS_KEPT


def _was_cut_off(run: RunReport) -> bool:
    return run["state"] in ("queued", "running", "paused")


def _ending_of(run: RunReport) -> list[object]:
    """A dismissed run comes back if it is extended."""
    return [run["key"], run["state"], run["step"]]


def _edition(still: Path) -> int:
    return int(still.name.split(".")[1])
