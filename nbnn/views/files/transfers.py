"""Files on their way to or from a browser, a piece at a time."""

import os
import secrets
import shutil
import tempfile
import threading
from pathlib import Path
from typing import BinaryIO

from nbnn.formats.atomic import atomic_write
from nbnn.views.file_messages import Transfer

# A message of over 10 MiB silently drops the notebook's connection.
PIECE_SIZE = 4 * 2**20
# A browser that has gone away never closes its transfer, while one that waits for a busy cell looks the same.
PATIENCE_SECONDS = 3600.0


class _Open:
    def __init__(self, path: Path, file: BinaryIO, size: int) -> None:
        self.path, self.file, self.size = path, file, size
        self.may_replace = path.exists()
        """The user was asked only about a file that was there at the start."""
        self.token = secrets.token_hex(16)
        self.expiry: threading.Timer | None = None
        self.lock = threading.Lock()
        self.is_written = False


class Transfers:
    """After a cut in the connection, a browser repeats its last command, perhaps while the first is still at work."""

    def __init__(self) -> None:
        self._open: dict[str, _Open] = {}
        self.uploaded: set[Path] = set()

    def start_upload(self, path: Path, size: int) -> Transfer:
        """Pieces gather in a file without a name, so even a killed kernel leaves none of them behind."""
        if size > (free := shutil.disk_usage(path.parent).free):
            raise ValueError(f"{path.name} has {size:,} bytes, and the server's disk has room for {free:,}.")
        return self._add(_Open(path, tempfile.TemporaryFile(dir=path.parent), size))

    def put(self, token: str, offset: int, data: bytes) -> None:
        upload = self._use(token)
        with upload.lock:
            if upload.is_written or offset + len(data) <= upload.file.tell():
                return
            if offset != upload.file.tell() or offset + len(data) > upload.size:
                self.close(token)
                raise ValueError(f"A piece of {upload.path.name} was lost. Upload it again.")
            upload.file.write(data)

    def finish_upload(self, token: str) -> Path:
        upload = self._use(token)
        with upload.lock:
            try:
                if not upload.is_written:
                    _write(upload)
            except BaseException:
                self.close(token)
                raise
        self.uploaded.add(upload.path.absolute())
        return upload.path

    def start_download(self, path: Path) -> Transfer:
        """The file stays open, so a save that replaces it meanwhile cannot mix two versions."""
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a regular file.")
        file = path.open("rb")
        return self._add(_Open(path, file, os.fstat(file.fileno()).st_size))

    def get(self, token: str, offset: int) -> bytes:
        download = self._use(token)
        with download.lock:
            download.file.seek(offset)
            data = download.file.read(min(PIECE_SIZE, max(download.size - offset, 0)))
        if not data:
            raise ValueError(f"{download.path} was cut short while it was being sent.")
        return data

    def close(self, token: str) -> None:
        if (transfer := self._open.pop(token, None)) is not None:
            if transfer.expiry is not None:
                transfer.expiry.cancel()
            transfer.file.close()

    def _add(self, transfer: _Open) -> Transfer:
        self._open[token := transfer.token] = transfer
        self._use(token)
        return Transfer(
            kind="transfer", token=token, name=transfer.path.name, size=transfer.size, piece_size=PIECE_SIZE
        )

    def _use(self, token: str) -> _Open:
        if (transfer := self._open.get(token)) is None:
            raise ValueError("This transfer has ended. Start it again.")
        if transfer.expiry is not None:
            transfer.expiry.cancel()
        transfer.expiry = threading.Timer(PATIENCE_SECONDS, self.close, [token])
        transfer.expiry.daemon = True
        transfer.expiry.start()
        return transfer


def _write(upload: _Open) -> None:
    if upload.file.tell() != upload.size:
        raise ValueError(f"Only {upload.file.tell():,} of the {upload.size:,} bytes arrived. Upload it again.")
    if upload.path.exists() and not upload.may_replace:
        raise ValueError(f"{upload.path} was made during the upload, and is kept. Upload again to replace it.")
    upload.file.seek(0)
    with atomic_write(upload.path) as file:
        shutil.copyfileobj(upload.file, file, PIECE_SIZE)
    upload.file.close()
    upload.is_written = True


TRANSFERS = Transfers()
