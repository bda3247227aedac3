"""This process's folder among the server's status files."""

import base64
import json
import os
import re
import secrets
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from nbnn import mailbox_files
from nbnn.formats.atomic import replace_patiently
from nbnn.mailbox_files import KernelReport, Mirror, RunReport, SavedStill
from nbnn.views.still import MimeBundle

_MOST_STILLS = 200


class Mailbox:
    """A full disk or a deleted folder must harm no run and no cell, so failures to write are passed over."""

    def __init__(self, parent: Path, kernel_id: str) -> None:
        # A restarted kernel keeps its id, and must not take the place of the runs that died.
        self.name = secrets.token_hex(8)
        self.folder = parent / self.name
        self._kernel_id = kernel_id
        self._stills: dict[str, Path] = {}
        self._lock = threading.Lock()
        self.make_if_missing()
        self.report([])

    def make_if_missing(self) -> bool:
        """Whether it was. Runtime folders get cleaned, and another host's server takes this kernel for dead."""
        orders = self.folder / mailbox_files.ORDERS
        if orders.exists():
            return False
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(mailbox_files.PRIVATE_FOLDER, exist_ok=True)
        orders.touch(mailbox_files.PRIVATE_FILE)
        return True

    def report(self, runs: list[RunReport]) -> None:
        notebook = os.environ.get("JPY_SESSION_NAME")
        report = KernelReport(kernel_id=self._kernel_id, pid=os.getpid(), notebook=notebook, runs=runs)
        with suppress(OSError):
            _write_private(self.folder / mailbox_files.STATUS, report)

    def keep_still(self, view: str, edition: int, bundle: MimeBundle) -> None:
        """A notebook that was closed or reloaded misses the kernel's update, and fetches this instead."""
        path = self.folder / f"{view}.{edition}{mailbox_files.STILL_SUFFIX}"
        with suppress(OSError):
            _write_private(path, SavedStill(data=bundle[0], metadata=bundle[1]))
        with self._lock:
            self._drop(view)
            self._stills[view] = path
            if len(self._stills) > _MOST_STILLS:
                self._drop(next(iter(self._stills)))

    def keep_mirror(self, view: str, mirror: Mirror) -> None:
        with suppress(OSError):
            _write_private(self.folder / f"{view}{mailbox_files.MIRROR_SUFFIX}", mirror)

    def drop_still(self, view: str) -> None:
        with self._lock:
            self._drop(view)

    def _drop(self, view: str) -> None:
        if (path := self._stills.pop(view, None)) is not None:
            with suppress(OSError):
                path.unlink()


def _write_private(path: Path, content: object) -> None:
    """As JSON, in one step. It need not survive a power cut, so it is not flushed to disk."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, suffix=".tmp")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(json.dumps(content, allow_nan=False, default=_in_base64).encode())
        replace_patiently(Path(temporary), path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def _in_base64(data: bytes) -> dict[str, str]:
    return {"base64": base64.b64encode(data).decode()}


@cache
def own_mailbox() -> Mailbox | None:
    """None except in a kernel that was started by a server with nbnn's extension."""
    parent = os.environ.get(mailbox_files.FOLDER_VARIABLE)
    if not parent:
        return None
    from ipykernel.connect import get_connection_file

    with suppress(RuntimeError, OSError):
        # A script or nbconvert that the kernel starts inherits the variable, but has no such file.
        if match := re.fullmatch(r"kernel-(.+)\.json", Path(get_connection_file()).name):
            return Mailbox(Path(parent), match[1])
    return None
