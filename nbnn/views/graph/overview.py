"""The first screen of a graph: as much detail as fits a panel."""

import math
from collections.abc import Iterator
from itertools import groupby

from nbnn.graph.sizes import stand_in
from nbnn.layers.imported.operator import TableOperator
from nbnn.views.graph.captions import TIMES
from nbnn.views.graph.diagram import folded_diagram
from nbnn.views.graph.folds import Folds
from nbnn.views.graph.grouping import few_enough, group, in_stretches
from nbnn.views.graph.outline import Outline
from nbnn.views.graph.parts import Part
from nbnn.views.graph.picture import fits_panel
from nbnn.views.graph.row import Row

_BUDGETS = (21, 14, 7, 4)
"""Numbers of boxes to try. A column has room for 7."""
_LEAST_GLUE = 3
_TELLING = ("dense", "convolution", "embedding", "attention", "recurrent", "unknown")


def fit_to_panel(outline: Outline) -> Outline:
    """Fold its outermost parts further, or open a module that is most of the model."""
    parts = outline.parts
    while any(part.kind == "stretch" for part in parts):
        parts = [each for part in parts for each in (part.children if part.kind == "stretch" else [part])]
    for arrangement in _arrangements(parts, outline):
        outline.arrange(arrangement)
        if fits_panel(folded_diagram(outline, Folds())):
            break
    return outline


def _arrangements(parts: list[Part], outline: Outline) -> Iterator[list[Part]]:
    """With less and less detail."""
    for most in _BUDGETS:
        opened = _with_large_modules_open(parts, most)
        if len(opened) > most:
            opened = _in_stages(opened, outline)
        yield opened if len(opened) <= most else _in_stretches(opened, most)
        if any(part.kind == "module" for part in parts) and len(around := _around_large_parts(opened)) <= most:
            yield around


def _around_large_parts(parts: list[Part]) -> list[Part]:
    """A transformer's stack of blocks stays in sight, between what comes before and after it."""
    total, row = sum(len(part.calls()) for part in parts), []
    for stays, members in groupby(parts, lambda part: _is_input(part) or 4 * len(part.calls()) > total):
        run = list(members)
        row += run if stays else in_stretches(run, 1)
    return row


def _with_large_modules_open(parts: list[Part], most: int) -> list[Part]:
    total = sum(len(part.calls()) for part in parts)
    while modules := [part for part in parts if part.kind == "module" and 3 * len(part.calls()) > total]:
        at = parts.index(modules[0])
        if len(_without_glue(opened := [*parts[:at], *modules[0].children, *parts[at + 1 :]])) > most:
            break
        parts = opened
    return _without_glue(parts) if len(parts) > _BUDGETS[2] else parts


def _without_glue(parts: list[Part]) -> list[Part]:
    """An import has dozens of operators that only make masks and indices. Those before all weights become one box."""
    early: dict[Part, None] = {}
    for part, sources in zip(parts, Row(parts).sources, strict=True):
        if _is_glue(part) and all(at < 0 or parts[at] in early or _is_input(parts[at]) for at in sources):
            early[part] = None
    if len(early) >= _LEAST_GLUE:
        rest = [part for part in parts if part not in early and not _is_input(part)]
        parts = [*filter(_is_input, parts), group("stretch", "preparing the inputs", few_enough([*early])), *rest]
    runs = ((is_glue, list(run)) for is_glue, run in groupby(parts, _is_glue))
    return [
        part for is_glue, run in runs for part in (in_stretches(run, 1) if is_glue and len(run) >= _LEAST_GLUE else run)
    ]


def _is_glue(part: Part) -> bool:
    layer = part.call and part.call.layer
    return isinstance(layer, TableOperator) and not layer.own_parameters and layer.family not in _TELLING


def _is_input(part: Part) -> bool:
    return not (calls := part.calls()) or calls[0].layer.is_input


def _in_stages(parts: list[Part], outline: Outline) -> list[Part]:
    """Neighbours whose maps are of about one size."""
    sizes = {link.source: link.map_size for link in outline.links}
    size_of = {part: sizes.get(part.leaves()[-1], ()) for part in parts}
    first = next(filter(None, size_of.values()), ())

    def level(part: Part) -> int | None:
        return (
            None
            if _is_input(part) or not size_of[part]
            else round(math.log2(stand_in(first[0]) / stand_in(size_of[part][0])))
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
