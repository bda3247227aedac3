"""The messages of the Files panel. extension/src/file_messages.ts mirrors it, name for name.

A `folder` is as a listing gave it, or empty for the kernel's own. A `path` is as typed, and may lead out of it.
"""

from typing import Literal, TypedDict


class ListFiles(TypedDict):
    kind: Literal["list_files"]
    folder: str


class Save(TypedDict):
    kind: Literal["save"]
    folder: str
    path: str
    suffix: str
    """For a name that has none of the known ones."""
    best: bool
    overwrite: bool


class Load(TypedDict):
    kind: Literal["load"]
    folder: str
    path: str
    partial: bool


class Open(TypedDict):
    kind: Literal["preview", "start_download"]
    folder: str
    path: str


class UndoLoad(TypedDict):
    kind: Literal["undo_load", "undo_load_anyway"]


class Probe(TypedDict):
    """Its answer shows that the connection works."""

    kind: Literal["probe"]


class StartUpload(TypedDict):
    kind: Literal["start_upload"]
    folder: str
    name: str
    size: int
    overwrite: bool


class PutPiece(TypedDict):
    kind: Literal["put_piece"]
    token: str
    offset: int
    data: bytes


class GetPiece(TypedDict):
    kind: Literal["get_piece"]
    token: str
    offset: int


class EndTransfer(TypedDict):
    """Only "finish_upload" makes a file appear."""

    kind: Literal["finish_upload", "close_transfer"]
    token: str


FileCommand = ListFiles | Save | Load | Open | UndoLoad | Probe | StartUpload | PutPiece | GetPiece | EndTransfer


class Exists(TypedDict):
    """Nothing was written: the user has to agree to replace the file."""

    kind: Literal["exists"]
    path: str


class WouldDiscard(TypedDict):
    """Nothing was undone: the user has to agree to lose what was trained since the load."""

    kind: Literal["would_discard"]


class Folder(TypedDict):
    name: str
    path: str


class FileEntry(TypedDict):
    name: str
    size: int
    modified: float


class Listing(TypedDict):
    kind: Literal["listing"]
    folder: str
    trail: list[Folder]
    """The folders that lead to it, and then itself."""
    parent: str | None
    folders: list[Folder]
    files: list[FileEntry]
    omitted: int
    can_undo: bool


class NameGroup(TypedDict):
    label: str
    count: int
    names: list[str]


class Fit(TypedDict):
    kind: Literal["fit"]
    path: str
    groups: list[NameGroup]
    loads: Literal["all", "part", "nothing"]


class Transfer(TypedDict):
    kind: Literal["transfer"]
    token: str
    name: str
    size: int
    piece_size: int


class Piece(TypedDict):
    kind: Literal["piece"]
    data: bytes


FileOutcome = Exists | WouldDiscard | Listing | Fit | Transfer | Piece
