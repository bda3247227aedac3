"""The code of the edits that were made in views. All views of a model write one history, so Run All keeps its order."""

import uuid
import weakref
from dataclasses import dataclass, field

from nbnn.api.model import Model
from nbnn.network.edits.edit import Edit
from nbnn.views.graph.messages import Script


@dataclass(eq=False)
class _Stretch:
    """Edits that one view made in a row. JupyterLab keeps them in one cell."""

    writer: object
    lines: list[tuple[Edit | None, str]] = field(default_factory=list)

    @property
    def code(self) -> str:
        """Undoing an edit takes its line away."""
        return "\n".join(line for edit, line in self.lines if edit is None or not edit.is_undone)


@dataclass
class _History:
    model: Model | None
    stretches: list[_Stretch] = field(default_factory=list)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


# Edits refer to their model, so a history that its model kept would keep that model in turn.
_HISTORIES: weakref.WeakValueDictionary[int, _History] = weakref.WeakValueDictionary()


class Scribe:
    """One view's part in the history."""

    def __init__(self, model: Model | None) -> None:
        self._history, self._name = _History(None), object()
        self._touched: dict[_Stretch, str] = {}
        self.follow(model)

    def follow(self, model: Model | None) -> None:
        if model is not None and model is not self._history.model:
            self._history = _HISTORIES.setdefault(id(model), _History(model))

    @property
    def scripts(self) -> list[Script]:
        """Those that this view has written, or has changed by Undo or Redo."""
        return [Script(id=key, code=stretch.code) for stretch, key in tuple(self._touched.items())]

    def write(self, edit: Edit | None, line: str) -> None:
        stretches = self._history.stretches
        if not stretches or stretches[-1].writer is not self._name:
            stretches.append(_Stretch(self._name))
        stretches[-1].lines.append((edit, line))
        self._touch(stretches[-1])

    def has_line_of(self, edit: Edit | None) -> bool:
        """If it has, this view keeps that script current from now on, since its writer may be gone."""
        for stretch in self._history.stretches:
            if any(each is edit for each, _ in stretch.lines):
                self._touch(stretch)
                return True
        return False

    def _touch(self, stretch: _Stretch) -> None:
        self._touched[stretch] = f"{self._history.key}:{self._history.stretches.index(stretch)}"
