"""Named arrays with a note on the data that they were trained on."""

from collections.abc import Mapping
from typing import Any


class NotedArrays(dict[str, Any]):
    """A dict that also carries the vocabularies, columns and classes of its weights, to `set_params` and to files."""

    note: Any
    """A `DataNote`, or one as JSON data."""

    def copy(self) -> dict[str, Any]:
        return with_note(self, self.note)


def with_note(arrays: Mapping[str, Any], note: Any) -> dict[str, Any]:
    """A plain dict if there is none."""
    if note is None:
        return dict(arrays)
    noted = NotedArrays(arrays)
    noted.note = note
    return noted


def note_in(arrays: object) -> Any:
    return arrays.note if isinstance(arrays, NotedArrays) else None
