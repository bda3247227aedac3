"""What the graph's buttons for structure do. Each is one public call, which is also written down as code."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nbnn.api.model import Model
from nbnn.formats.native.python_source import Speller, Unspellable
from nbnn.network.chain import Chain
from nbnn.network.edits.edit import Edit
from nbnn.network.layer import Layer
from nbnn.network.tensor import Call
from nbnn.views.graph.messages import Action, Choice
from nbnn.views.graph.palette import layer_from, layers_for
from nbnn.views.graph.parts import Part


class Step(NamedTuple):
    """An edit that is yet to be made, and its code for a variable `model`, which is known only afterwards."""

    make: Callable[[], Edit]
    code: Callable[[], str]


def actions_for(part: Part, model: Model | None) -> list[Action]:
    if not part.calls():
        return []
    call = _call_of(part)
    is_layer, is_chain = part.call is not None and not call.layer.is_input, isinstance(model, Chain)
    offered: dict[Action, bool] = {
        "insert": True,
        "branch": not is_chain,
        "merge": not is_chain,
        "replace": is_layer,
        "duplicate": is_layer and not call.layer.is_model and len(call.inputs) == 1,
        "remove": is_layer,
        "keep": model is not None and call.outputs[0] in model.loose_ends,
        "cut": model is not None and model.outputs != [call.outputs[0]] and call in model.wiring.calls,
        "freeze": not call.layer.is_input,
    }
    return [action for action, applies in offered.items() if applies]


def choices_for(action: Action, part: Part, other: Part | None) -> list[Choice]:
    """Empty if the action needs none."""
    call = _call_of(part)
    if not all(x.has_shape for x in (*call.inputs, *call.outputs)):
        raise ValueError("No shape has reached this layer yet.")
    match action:
        case "insert" | "branch":
            return layers_for(call.outputs[:1])
        case "merge" if other is not None:
            return layers_for([call.outputs[0], _call_of(other).outputs[0]])
        case "replace" if call.inputs:
            return layers_for(call.inputs)
        case "remove" if len(set(call.inputs)) > 1:
            return [Choice(text=x.name, fits=True, result=f"goes on, as {x.node.shape}") for x in call.inputs]
    return []


def step_for(model: Model, action: Action, part: Part, other: Part | None, text: str) -> Step:
    """`other` is the second side of a merge, or for an insertion the one layer that is to take it."""
    if action in ("remove", "replace", "duplicate") and part.call is None:
        raise ValueError("Unfold this part, and choose one of its layers.")
    layer = _call_of(part).layer
    name = model.wiring.names[layer]
    match action:
        case "insert":
            taker = {"before": model.wiring.names[_taker(other, part).layer]} if other is not None else {}
            return _step(model, "insert", layer_from(text), after=name, **taker)
        case "merge" if other is not None:
            return _step(model, "insert", layer_from(text), after=[name, model.wiring.names[_call_of(other).layer]])
        case "branch":
            return _step(model, "branch", layer_from(text), after=name)
        case "replace":
            return _step(model, "replace", name, layer_from(text))
        case "duplicate":
            return _step(model, "insert", _twin(layer), after=name)
        case "remove":
            return _step(model, "remove", name, **({"keep": text} if text else {}))
        case "cut":
            return _step(model, "cut", after=name)
        case "keep":
            return _step(model, "cut", after=[model.wiring.name_of(y) for y in model.outputs])
        case "freeze":
            return _step(model, "freeze", up_to=name)
    raise ValueError("Choose a second layer to merge with.")


def _step(model: Model, method: str, *arguments: Any, **keywords: Any) -> Step:
    def code() -> str:
        # A new layer has its name by now. So the line fails, if it is run a second time.
        speller = Speller()
        spelt = [speller.layer(each) if isinstance(each, Layer) else speller.value(each) for each in arguments]
        return f"model.{method}({', '.join(filter(None, [*spelt, speller.arguments(**keywords)]))})"

    return Step(lambda: getattr(model, method)(*arguments, **keywords), code)


def _call_of(part: Part) -> Call:
    """A folded part stands for its last layer."""
    if not (calls := part.calls()):
        raise ValueError("This tensor comes from outside the model.")
    return calls[-1]


def _taker(part: Part, source: Part) -> Call:
    y = _call_of(source).outputs[0]
    takers = [call for call in part.calls() if y in set(call.inputs)]
    if len(takers) != 1:
        raise ValueError("Unfold the parts at both ends of this arrow first.")
    return takers[0]


def _twin(layer: Layer) -> Layer:
    try:
        if layer.is_input or layer.is_model:
            raise Unspellable
        Speller().layer(twin := layer._remade({}))
    except Unspellable:
        raise ValueError(f"{layer.title} cannot be duplicated here. Make another in a cell, and insert that.") from None
    twin.given_name = None
    return twin
