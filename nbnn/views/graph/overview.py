"""The first screen of a graph: as much detail as fits a panel."""

import math
from itertools import groupby

from nbnn.graph.sizes import stand_in
from nbnn.views.graph.captions import TIMES
from nbnn.views.graph.diagram import folded_diagram
from nbnn.views.graph.folds import Folds
from nbnn.views.graph.grouping import few_enough, group, in_stretches
from nbnn.views.graph.outline import Outline
from nbnn.views.graph.parts import Part
from nbnn.views.graph.picture import fits_panel

_BUDGETS = (21, 14, 7, 4)
"""Numbers of boxes to try. A column has room for 7."""


def fit_to_panel(outline: Outline) -> Outline:
    """Fold its outermost parts further, or open a module that is most of the model."""
    parts = outline.parts
    while any(part.kind == "stretch" for part in parts):
        parts = [each for part in parts for each in (part.children if part.kind == "stretch" else [part])]
    for most in _BUDGETS:
        opened = _with_large_modules_open(parts, most)
        if len(opened) > most:
            opened = _in_stages(opened, outline)
        outline.arrange(opened if len(opened) <= most else _in_stretches(opened, most))
        if fits_panel(folded_diagram(outline, Folds())):
            break
    return outline


def _with_large_modules_open(parts: list[Part], most: int) -> list[Part]:
    total = sum(len(part.calls()) for part in parts)
    while modules := [part for part in parts if part.kind == "module" and 3 * len(part.calls()) > total]:
        at = parts.index(modules[0])
        if len(parts) + len(modules[0].children) - 1 > most:
            break
        parts = [*parts[:at], *modules[0].children, *parts[at + 1 :]]
    return parts


def _in_stages(parts: list[Part], outline: Outline) -> list[Part]:
    """Neighbours whose maps are of about one size."""
    sizes = {link.source: link.map_size for link in outline.links}
    size_of = {part: sizes.get(part.leaves()[-1], ()) for part in parts}
    first = next(filter(None, size_of.values()), ())

    def level(part: Part) -> int | None:
        is_input = not (calls := part.calls()) or calls[0].layer.is_input
        return (
            None if is_input or not size_of[part] else round(math.log2(stand_in(first[0]) / stand_in(size_of[part][0])))
        )

    row: list[Part] = []
    before = 0
    for halvings, members in groupby(parts, level):
        run = list(members)
        if halvings is not None and run[1:]:
            way = "down to" if halvings > before else "up to" if halvings < before else "at"
            size = f" {TIMES} ".join(str(outline.plainest.get(each, each)) for each in size_of[run[-1]])
            run = [group("stage", f"{way} {size}", few_enough(run))]
        row += run
        before = before if halvings is None else halvings
    return row


def _in_stretches(parts: list[Part], most: int) -> list[Part]:
    """A few inputs, and the last part, stay in sight."""
    inputs = sum(part.key.startswith("input") for part in parts)
    start = inputs if inputs <= most // 3 else 0
    middle = parts[start:-1]
    return [*parts[:start], *in_stretches(middle, min(most - start - 1, len(middle) // 2 or 1)), parts[-1]]
