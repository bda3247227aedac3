"""The graph of a diverged run, with the layer at fault marked."""

from dataclasses import replace
from typing import Any

from nbnn.api.run import Run
from nbnn.views.graph.captions import colour
from nbnn.views.graph.diagram import folded_diagram
from nbnn.views.graph.picture import picture_of
from nbnn.views.graph.sheet import Sheet
from nbnn.views.graph.svg import to_svg
from nbnn.views.run.messages import Fault


def fault_of(run: Run) -> Fault | None:
    """None unless a layer is at fault, and still part of the model."""
    divergence = run.divergence
    if divergence is None or divergence.layer is None:
        return None
    sheet = Sheet(run.model)
    if (key := sheet.reveal(divergence.layer)) is None:
        return None
    sheet.folds.keep_small(sheet.outline)
    diagram = folded_diagram(sheet.outline, sheet.folds)
    marked: dict[str, Any] = {"params": "diverged", "colour": colour("unknown"), "faulty": True}
    boxes = [replace(box, **marked) if box.key == key else box for box in diagram.boxes]
    return Fault(svg=to_svg(picture_of(replace(diagram, boxes=boxes))), key=key)
