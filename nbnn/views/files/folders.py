"""The server's folders, and the paths that users type."""

import contextlib
import os
from collections.abc import Container
from itertools import islice
from pathlib import Path

from nbnn.views.file_messages import FileEntry, Folder, Listing

SUFFIXES = (".params", ".safetensors", ".nbnn")

_LISTED = (*SUFFIXES, ".bin")
_MOST_LISTED = 200
_MOST_EXAMINED = 20_000


def listing_of(folder: str, uploaded: Container[Path], *, can_undo: bool) -> Listing:
    """Its folders by name, and its files of weights and uploads, newest first. Hidden ones are left out."""
    here, folders, files = Path(folder).absolute(), [], []
    with os.scandir(here) as entries:
        for entry in islice(entries, _MOST_EXAMINED):
            # A name that is not valid Unicode could not be sent.
            if entry.name.startswith(".") or not entry.name.isprintable():
                continue
            with contextlib.suppress(OSError):
                if entry.is_dir():
                    folders.append(Folder(name=entry.name, path=entry.path))
                elif (entry.name.lower().endswith(_LISTED) or Path(entry.path) in uploaded) and entry.is_file():
                    files.append(FileEntry(name=entry.name, size=entry.stat().st_size, modified=entry.stat().st_mtime))
    folders.sort(key=lambda each: each["name"].casefold())
    files.sort(key=lambda each: -each["modified"])
    return Listing(
        kind="listing",
        folder=str(here),
        trail=_trail_to(here),
        parent=str(here.parent) if here.parents else None,
        folders=folders[:_MOST_LISTED],
        files=files[:_MOST_LISTED],
        omitted=len(folders[_MOST_LISTED:]) + len(files[_MOST_LISTED:]),
        can_undo=can_undo,
    )


def path_to_save(folder: str, typed: str, suffix: str) -> Path:
    path = _typed_path(folder, typed)
    if not path.parent.is_dir():
        raise ValueError(f"There is no folder {path.parent}.")
    # The dot in "run.v1" starts no suffix, and the listing would skip that name.
    return path if path.suffix.lower() in SUFFIXES else path.with_name(path.name + suffix)


def path_to_open(folder: str, typed: str) -> Path:
    """The suffix may be left out."""
    path = _typed_path(folder, typed)
    return next((each for suffix in ("", *SUFFIXES) if (each := path.with_name(path.name + suffix)).exists()), path)


def path_to_upload(folder: str, name: str) -> Path:
    """The name comes from the browser, and must not lead anywhere but into the folder."""
    if name in ("", ".", "..") or not name.isprintable() or {"/", "\\"} & set(name) or Path(name).name != name:
        raise ValueError(f"{name!r} is not the name of a file.")
    path = shortened(Path(folder, name))
    if path.is_symlink() or path.is_dir():
        raise ValueError(f"{path} is a link or a folder, which an upload does not replace. Rename your file.")
    return path


def _typed_path(folder: str, typed: str) -> Path:
    if not typed.strip():
        raise ValueError("Type the name of a file first.")
    path = shortened(folder / Path(typed.strip()).expanduser())
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Add the name of a file.")
    return path


def shortened(path: Path) -> Path:
    """As the user's code would name it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _trail_to(folder: Path) -> list[Folder]:
    """From the kernel's folder, if it lies in there."""
    trail = [*reversed(folder.parents), folder]
    first = trail.index(Path.cwd()) if Path.cwd() in trail else 0
    return [Folder(name=each.name or str(each), path=str(each)) for each in trail[first:]]
