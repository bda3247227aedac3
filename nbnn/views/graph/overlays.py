"""The figures and colours that are painted onto a drawing's boxes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nbnn.inspection.costs import Cost
from nbnn.inspection.profiler import Profile
from nbnn.network.layer import Layer
from nbnn.training.step.health import Flag, Health, LayerHealth
from nbnn.views.graph.diagram import Box, Diagram
from nbnn.views.graph.measurements import MOST_ROWS, Errand
from nbnn.views.graph.messages import Colouring, Overlay, Readout
from nbnn.views.graph.numbers import amount, brief, duration
from nbnn.views.graph.parts import Part
from nbnn.views.wording import counted, printable

PLAIN = Overlay(colouring="kind", legend="", readouts={})

_WORST_FIRST: tuple[Flag, ...] = ("exploding", "dead", "vanishing")


def parameter_overlay(boxes: Sequence[Part]) -> Overlay:
    counts = {layer: layer.count_params() for box in boxes for layer in box.layers()}
    return _shares("parameters", boxes, counts, amount, "parameters")


def arithmetic_overlay(boxes: Sequence[Part], costs: Mapping[Layer, Cost]) -> Overlay:
    work = {layer: cost.multiply_adds for layer, cost in costs.items() if cost.multiply_adds is not None}
    return _shares("arithmetic", boxes, work, amount, "multiply-adds for one example")


def time_overlay(boxes: Sequence[Part], timing: Errand[Profile], names: Mapping[Layer, str]) -> Overlay:
    if timing.result is None:
        return Overlay(colouring="time", legend=timing.error or "Measuring…", readouts={})
    what = f"to predict a batch of at most {MOST_ROWS}, kernel by kernel"
    overlay = _shares("time", boxes, timing.result.seconds, duration, what)
    for box in boxes:
        partners = fused_with(box, timing.result)
        if partners and not box.children and box.key in overlay["readouts"]:
            others = names.get(partners[0], "") if len(partners) == 1 else ""
            # Few names fit into a box. The inspector lists them all.
            others = printable(others) if 0 < len(others) <= 16 else counted(len(partners), "layer")
            overlay["readouts"][box.key]["left"] = f"fused with {others}"
    return overlay


def fused_with(part: Part, profile: Profile) -> list[Layer]:
    inside = set(part.layers())
    groups = (group for group in profile.fused if not inside.isdisjoint(group))
    return list(dict.fromkeys(layer for group in groups for layer in group if layer not in inside))


def _shares(
    colouring: Colouring, boxes: Sequence[Part], values: Mapping[Layer, float], spell: Callable[[float], str], what: str
) -> Overlay:
    layers = {box.key: [layer for layer in box.layers() if layer in values] for box in boxes}
    sums = {key: sum(values[layer] for layer in each) for key, each in layers.items() if each}
    total = sum(values[layer] for layer in {layer for each in layers.values() for layer in each})
    largest = max(sums.values(), default=0)
    readouts = {
        key: Readout(top=spell(value), left=None, right="", heat=value / largest if value else 0, flag=None)
        for key, value in sums.items()
    }
    return Overlay(colouring=colouring, legend=f"{spell(total)} {what}. Stronger colour is more.", readouts=readouts)


def health_overlay(boxes: Sequence[Part], health: Health, moment: str) -> Overlay:
    readouts = {}
    for box in boxes:
        if (each := health_of(box, health)) is not None:
            shares = [
                (each.flip_share, 2, "flip"),
                (each.cancelled_share, 0, "cancelled"),
                (each.dead_share, 0, "dead"),
            ]
            # A box has room for one. The inspector lists them all.
            share = next((f" · {value:.{places}%} {what}" for value, places, what in shares if value is not None), "")
            readouts[box.key] = Readout(
                top="" if each.gradient_size is None else f"∇ {brief(each.gradient_size)}",
                left=f"{brief(each.low)} … {brief(each.high)}{share}",
                right="" if each.update_ratio is None else f"Δ {brief(each.update_ratio)}",
                heat=None,
                flag=each.flag,
            )
    is_binary = any(each.flip_share is not None or each.cancelled_share is not None for each in health.layers.values())
    counts = "dead units, cancelled gradients, sign flips" if is_binary else "dead units"
    legend = f"{moment}: range of activations, {counts}, ∇ gradient size, Δ update ÷ weight."
    return Overlay(colouring="health", legend=legend, readouts=readouts)


def health_of(part: Part, health: Health) -> LayerHealth | None:
    """A folded part shows the worst of its layers, so that folding hides no trouble."""
    found = [health.layers[layer] for layer in part.layers() if layer in health.layers]
    if not found:
        return None
    flag = next((flag for flag in _WORST_FIRST if any(each.flag == flag for each in found)), None)
    extreme = np.max if flag == "exploding" else np.min
    return LayerHealth(
        low=float(np.min([each.low for each in found])),
        high=float(np.max([each.high for each in found])),
        dead_share=_of_known(np.max, (each.dead_share for each in found)),
        gradient_size=_of_known(extreme, (each.gradient_size for each in found)),
        update_ratio=_of_known(extreme, (each.update_ratio for each in found)),
        flag=flag,
        cancelled_share=_of_known(np.max, (each.cancelled_share for each in found)),
        flip_share=_of_known(np.max, (each.flip_share for each in found)),
    )


def _of_known(reduce: Callable[[list[float]], float], values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(reduce(known)) if known else None


def written_in(diagram: Diagram, overlay: Overlay) -> Diagram:
    """For an export, which the browser does not paint on."""

    def measured(box: Box) -> Box:
        if (readout := overlay["readouts"].get(box.key)) is None:
            return box
        figures = " · ".join(filter(None, [readout["left"] or box.caption, readout["right"]]))
        return replace(
            box, params=readout["top"], caption=figures, tags=tuple(filter(None, [readout["flag"], *box.tags]))
        )

    return replace(diagram, boxes=list(map(measured, diagram.boxes)))
