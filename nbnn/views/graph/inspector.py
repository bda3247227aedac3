"""What the inspector says about one box."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from nbnn.api.peeks import peek_values
from nbnn.graph.node import Array
from nbnn.network.layer import Layer
from nbnn.network.tensor import Tensor
from nbnn.training.step.health import Health
from nbnn.views.graph.diagram import box_of
from nbnn.views.graph.figures import activation_figure, weight_figure
from nbnn.views.graph.measurements import Measurements
from nbnn.views.graph.messages import Fact, Inspected
from nbnn.views.graph.numbers import amount, brief, duration, memory
from nbnn.views.graph.outline import Outline
from nbnn.views.graph.overlays import fused_with, health_of
from nbnn.views.graph.parts import Part
from nbnn.views.wording import printable

_MOST_LINES = 8

Facts = Iterator[tuple[str, str]]


def inspected(part: Part, outline: Outline, measured: Measurements | None, health: Health | None) -> Inspected:
    """Without the settings, which are the editor's."""
    box = box_of(part, outline)
    facts = [*_shapes(part, outline), *_parameters(part)]
    facts += _measures(part, outline, measured) if measured else ()
    result = Inspected(
        kind="inspected",
        key=part.key,
        name=box.name,
        caption=" · ".join([box.caption, *box.tags]),
        folded=box.folded,
        actions=[],
        settings=[],
        facts=_listed(facts),
        health=_listed(_health(part, health) if health else ()),
        figures=[],
        remarks=[],
    )
    if part.call is not None:
        _add_weights(result, part.call.layer)
    return result


def add_activations(result: Inspected, part: Part, outline: Outline, measured: Measurements, afresh: bool) -> None:
    """Those of its last layer."""
    if (errand := measured.activations(afresh=afresh)) is None:
        return
    if errand.result is None:
        result["remarks"].append(errand.error or "Computing the activations…")
        return
    found = activations_in(part, outline, errand.result)
    result["figures"][:0] = [activation_figure(values, y.layout.channels_first) for y, values in found]


def activations_in(part: Part, outline: Outline, by_name: Mapping[str, Array]) -> list[tuple[Tensor, Array]]:
    if (last := part.leaves()[-1]).call is None:
        return []
    outputs = last.call.outputs
    first = outline.parts_of(last.call.layer).index(last) * len(outputs)
    names = (f"{last.name}:{place}" if place else last.name for place in range(first, first + len(outputs)))
    return [(y, by_name[name]) for name, y in zip(names, outputs, strict=True) if name in by_name]


def _add_weights(result: Inspected, layer: Layer) -> None:
    shown = {role: each for role, each in layer.own_parameters.items() if each.kind != "private"}
    values = peek_values(shown.values())
    result["figures"] += [weight_figure(role, p.to_public(values[p])) for role, p in shown.items() if p in values]
    if any(each not in values for each in shown.values()):
        result["remarks"].append("Its weights get their values when they are first used.")


def _listed(facts: Iterable[tuple[str, str]]) -> list[Fact]:
    return [Fact(label=label, value=value) for label, value in facts if value]


def _lines(texts: list[str]) -> str:
    more = [f"and {len(texts) - _MOST_LINES:,} more"] if len(texts) > _MOST_LINES else []
    return "\n".join([*map(printable, texts[:_MOST_LINES]), *more])


def _shapes(part: Part, outline: Outline) -> Facts:
    if part.call is not None:
        arriving, leaving = list(part.call.inputs), list(part.call.outputs)
    else:
        inside = set(part.leaves())
        crossing = {
            link.tensor: link.target in inside
            for link in outline.links
            if link.tensor is not None and (link.source in inside) != (link.target in inside)
        }
        arriving, leaving = ([x for x, enters in crossing.items() if enters == side] for side in (True, False))
    for label, tensors in (("input", arriving), ("output", leaving)):
        yield label, _lines([str(x.node.shape) if x.has_shape else "?" for x in tensors])


def _parameters(part: Part) -> Facts:
    if part.call is not None:
        owned = part.call.layer.own_parameters
        yield from ((role, str(each.shape)) for role, each in owned.items() if each.kind != "private")
    count = sum(layer.count_params() for layer in part.layers())
    yield "parameters", f"{count:,}" if count else ""


def _measures(part: Part, outline: Outline, measured: Measurements) -> Facts:
    layers = part.layers()
    costs = [measured.costs[layer] for layer in layers if layer in measured.costs]
    shared = ", in all calls" if any(outline.uses[layer] > 1 for layer in layers) else ""

    def total(values: list[int | None], spell: Callable[[float], str], suffix: str) -> str:
        return "?" if None in values else spell(sum(filter(None, values))) + suffix if any(values) else ""

    yield "weight memory", total([cost.parameter_bytes for cost in costs], memory, "")
    yield "output memory", total([cost.activation_bytes for cost in costs], memory, f" an example{shared}")
    yield "multiply-adds", total([cost.multiply_adds for cost in costs], amount, f" an example{shared}")
    if measured.timing is not None and (profile := measured.timing.result) is not None:
        yield "time", f"{duration(sum(profile.seconds.get(layer, 0) for layer in layers))} a batch{shared}"
        yield "fused with", _lines([outline.names.get(layer) or layer.name for layer in fused_with(part, profile)])


def _health(part: Part, health: Health) -> Facts:
    if (each := health_of(part, health)) is None:
        return
    yield "at step", f"{health.step:,}"
    yield "flag", each.flag or ""
    yield "activations", f"{brief(each.low)} … {brief(each.high)}"
    yield "dead units", "" if each.dead_share is None else f"{each.dead_share:.0%}"
    yield "cancelled gradients", "" if each.cancelled_share is None else f"{each.cancelled_share:.0%}"
    yield "sign flips a step", "" if each.flip_share is None else f"{each.flip_share:.2%}"
    yield "gradient size", "" if each.gradient_size is None else brief(each.gradient_size)
    yield "update ÷ weight", "" if each.update_ratio is None else brief(each.update_ratio)
