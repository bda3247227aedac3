"""A graph as a file."""

from collections.abc import Callable, Iterable
from pathlib import Path

from nbnn.formats.atomic import FilePath, atomic_write
from nbnn.views.graph.diagram import Diagram, folded_diagram
from nbnn.views.graph.dot import to_digraph
from nbnn.views.graph.folds import Folds
from nbnn.views.graph.outline import Outline, Subject, outline_of
from nbnn.views.graph.overview import fit_to_panel
from nbnn.views.graph.picture import picture_of
from nbnn.views.graph.png import to_png_file
from nbnn.views.graph.svg import to_svg

WRITERS: dict[str, Callable[[Diagram], bytes]] = {
    "svg": lambda diagram: to_svg(picture_of(diagram)).encode(),
    "png": lambda diagram: to_png_file(picture_of(diagram)),
    "dot": lambda diagram: to_digraph(diagram).source.encode(),
}


def export_graph(subject: Subject, path: FilePath, unfold: bool | Iterable[str]) -> None:
    writer = WRITERS.get(Path(path).suffix.lower().removeprefix("."))
    if writer is None:
        raise ValueError(f"A graph is exported as .svg, .png or .dot, but got {str(path)!r}.")
    outline = outline_of(subject) if unfold is True else fit_to_panel(outline_of(subject))
    content = writer(folded_diagram(outline, _folds(outline, unfold)))
    with atomic_write(path) as file:
        file.write(content)


def _folds(outline: Outline, unfold: bool | Iterable[str]) -> Folds:
    parts = outline.by_key.values()
    if isinstance(unfold, bool):
        return Folds(parts if unfold else ())
    names = {unfold} if isinstance(unfold, str) else set(unfold)
    named = [part for part in parts if part.name in names]
    if unknown := names - {part.name for part in named}:
        raise ValueError(f"There is no layer or block named {min(unknown)!r} to unfold.")
    return Folds(each for part in named for each in (*part.ancestors(), part))
