"""The picture in one view: what is drawn, what is unfolded, and how to find things in it."""

from collections.abc import Sequence

from nbnn.errors import ShapeError
from nbnn.graph.node import Array
from nbnn.process.collector import collector_paused
from nbnn.views.graph.diagram import Diagram, box_of, folded_diagram
from nbnn.views.graph.folds import Folds
from nbnn.views.graph.messages import Drawing, Found, Match
from nbnn.views.graph.outline import Subject, outline_of
from nbnn.views.graph.overview import fit_to_panel
from nbnn.views.graph.parts import Part
from nbnn.views.graph.picture import picture_of
from nbnn.views.graph.png import to_png
from nbnn.views.graph.svg import to_svg
from nbnn.views.still import Still

_MOST_MATCHES = 2000


class Sheet:
    def __init__(self, subject: Subject, sample: Sequence[Array] | None = None) -> None:
        self.subject, self._sample = subject, sample
        self.read_again()
        self.folds = Folds()
        self.diagram = Diagram("", "")
        self.reveal(self.outline.focus)

    @collector_paused()
    def read_again(self) -> None:
        self.outline = fit_to_panel(outline_of(self.subject, self._sample))

    def draw(self, mistake: ShapeError | None = None) -> Drawing:
        """The layout is the slow part, so it is kept while the diagram stays the same."""
        self.folds.keep_small(self.outline)
        diagram = folded_diagram(self.outline, self.folds, mistake)
        self.boxes = list(self.folds.boxes(self.outline.parts))
        if diagram != self.diagram:
            self._picture = picture_of(diagram)
            self.diagram, self._svg = diagram, to_svg(self._picture)
        return Drawing(title=diagram.title, summary=diagram.summary, svg=self._svg)

    def still(self) -> Still:
        return Still(repr(self.subject), self._svg, to_png(self._picture))

    def part(self, key: str) -> Part:
        if key not in self.outline.by_key:
            raise ValueError("That part is no longer in the graph.")
        return self.outline.by_key[key]

    def reveal(self, layer: object) -> str | None:
        """Unfold what hides a layer, and give the key of its box."""
        parts = self.outline.parts_of(layer)
        if not parts:
            return None
        self.folds.reveal(parts[-1])
        return parts[-1].key

    def find(self, query: str) -> Found:
        """By name or kind. An exact name comes first."""
        wanted = query.strip().casefold()

        def rank(part: Part) -> int | None:
            name = part.name.casefold()
            kind = f"{part.call.layer.title} {part.call.layer.family}".casefold() if part.call else ""
            return next(
                (rank for rank, fits in enumerate([name == wanted, wanted in name, wanted in kind]) if fits), None
            )

        ranks = {part: each for part in self.outline.by_key.values() if (each := rank(part)) is not None}
        boxes = [box_of(part, self.outline) for part in sorted(ranks, key=ranks.__getitem__)[:_MOST_MATCHES]]
        matches = [Match(key=box.key, name=box.name, caption=box.caption) for box in boxes]
        return Found(kind="found", matches=matches, total=len(ranks))
