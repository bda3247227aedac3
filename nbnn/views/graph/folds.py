"""Which parts of an outline are unfolded."""

from collections.abc import Iterable, Iterator

from nbnn.views.graph.outline import Outline
from nbnn.views.graph.parts import Part

MOST_BOXES = 500


class Folds:
    """Everything starts folded. Parts are remembered by key, so they stay open when the outline is made again."""

    def __init__(self, parts: Iterable[Part] = ()) -> None:
        # Least recently opened first.
        self._open = dict.fromkeys(part.key for part in parts)

    def is_open(self, part: Part) -> bool:
        return bool(part.children) and part.key in self._open

    def boxes(self, parts: Iterable[Part]) -> Iterator[Part]:
        for part in parts:
            if self.is_open(part):
                yield from self.boxes(part.children)
            else:
                yield part

    def fold(self, part: Part) -> None:
        self._open.pop(part.key, None)

    def fold_all(self) -> None:
        self._open.clear()

    def unfold(self, part: Part) -> None:
        """A repeat opens with its first turn, which shows what all of them are like."""
        self.reveal(part)
        self._touch(part)
        if part.kind == "repeat" and part.children[0].kind != "stretch":
            self._touch(part.children[0])

    def reveal(self, part: Part) -> None:
        for ancestor in part.ancestors():
            self._touch(ancestor)

    def keep_small(self, outline: Outline) -> None:
        """Fold what has been open the longest, and inner parts before outer ones, until few enough boxes are left."""
        while sum(1 for _ in self.boxes(outline.parts)) > MOST_BOXES:
            opened = [part for key in self._open if (part := outline.by_key.get(key)) and self._shows_inside(part)]
            self.fold(next(part for part in opened if not any(map(self.is_open, part.children))))

    def _shows_inside(self, part: Part) -> bool:
        return all(map(self.is_open, [*part.ancestors(), part]))

    def _touch(self, part: Part) -> None:
        self.fold(part)
        self._open[part.key] = None
