"""This process's folder among the server's status files."""

import os
import re
import secrets
from contextlib import suppress
from functools import cache
from pathlib import Path

from nbnn import exchange
from nbnn.exchange import KernelReport, RunReport, SavedStill
from nbnn.views.still import MimeBundle


class Mailbox:
    """A full disk or a deleted folder must harm no run and no cell, so failures to write are passed over."""

    def __init__(self, parent: Path, kernel_id: str) -> None:
        # A restarted kernel keeps its id, and must not take the place of the runs that died.
        self.name = secrets.token_hex(8)
        self.folder = parent / self.name
        self._kernel_id = kernel_id
        self.folder.mkdir(exchange.PRIVATE_FOLDER)
        (self.folder / exchange.ORDERS).touch(exchange.PRIVATE_FILE)
        self.report([])

    def report(self, runs: list[RunReport]) -> None:
        notebook = os.environ.get("JPY_SESSION_NAME")
        report = KernelReport(kernel_id=self._kernel_id, pid=os.getpid(), notebook=notebook, runs=runs)
        with suppress(OSError):
            exchange.write_private(self.folder / exchange.STATUS, report)

    def keep_still(self, view: str, edition: int, bundle: MimeBundle) -> None:
        """A notebook that was closed or reloaded misses the kernel's update, and fetches this instead."""
        path = self.folder / f"{view}.{edition}{exchange.STILL_SUFFIX}"
        with suppress(OSError):
            exchange.write_private(path, SavedStill(data=bundle[0], metadata=bundle[1]))
        self.drop_stills(view, but=path)

    def drop_stills(self, view: str, but: Path | None = None) -> None:
        with suppress(OSError):
            for path in set(self.folder.glob(f"{view}.*{exchange.STILL_SUFFIX}")) - {but}:
                path.unlink()


@cache
def own_mailbox() -> Mailbox | None:
    """None except in a kernel that was started by a server with nbnn's extension."""
    parent = os.environ.get(exchange.FOLDER_VARIABLE)
    if not parent:
        return None
    from ipykernel.connect import get_connection_file

    with suppress(RuntimeError, OSError):
        # A script or nbconvert that the kernel starts inherits the variable, but has no such file.
        if match := re.fullmatch(r"kernel-(.+)\.json", Path(get_connection_file()).name):
            return Mailbox(Path(parent), match[1])
    return None
