"""Finds ways out of a ShapeError. Guesses are cheap: only those that shape inference accepts are offered."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from nbnn.errors import Fix, ShapeError
from nbnn.formats.native.python_source import Speller, Unspellable, quoted
from nbnn.graph.build_context import building
from nbnn.graph.node import topological
from nbnn.graph.shapes import PublicShape
from nbnn.inspection.adapters import Adapters, matching, reshaping
from nbnn.layers.merge_layer import Merge
from nbnn.layers.reshaping import Reshape
from nbnn.network import hooks
from nbnn.network.copies import Draft
from nbnn.network.edits.propagation import Changes, propagated, setups_for
from nbnn.network.layer import Layer
from nbnn.network.network import Network, holders_of
from nbnn.network.op import Op, Slot
from nbnn.network.tensor import Call, Tensor
from nbnn.network.wiring import Wiring
from nbnn.offers.names import Parts, name_of, parts_of

_MOST_FIXES = 5
_MOST_TRIALS = 80
_MOST_LAYERS_BACK = 12
_WIDTHS = ("filters", "units", "num_filter", "num_hidden")

# What a wrong guess raises: a constructor refuses it, or the shapes do.
_REFUSALS = (ValueError, TypeError, Unspellable)


class ConnectionFix(Fix):
    """For a call that failed. It also tells what it changes, so that a view can make it in the user's own code."""

    call: Call
    changes: Changes
    adapters: Mapping[Tensor, Layer]
    """Layers to put before some of the inputs."""
    twin: Layer | None
    """The layer that failed, with its other settings."""


@parts_of.register
def _parts_of_tensor(x: Tensor) -> Parts:
    return [(".layer", x.layer), *((f".call.inputs[{place}]", each) for place, each in enumerate(x.call.inputs))]


@parts_of.register
def _parts_of_layer(layer: Layer) -> Parts:
    by_name = layer.wiring.by_name if isinstance(layer, Network) and layer.wiring else {}
    return [(f"[{quoted(name)}]", each) for name, each in by_name.items()]


@hooks.find_fixes.provided
def find_fixes(refused: Call | Changes) -> list[Fix]:
    return _fixes_for_call(refused) if isinstance(refused, Call) else _fixes_for_edit(refused)


def _fixes_for_call(call: Call) -> list[Fix]:
    """For a call that failed. In the code, each tensor is a variable with the name that the error gives it."""
    layer, inputs, names = call.layer, call.inputs, Wiring([call]).names
    shapes, fixes = [x.shape for x in inputs], []
    around = [layer, *(x.layer for x in inputs)]
    for changes in list(_earlier_changes(layer, inputs, shapes)):
        # Each line of the code is an edit of its own, which a model might refuse without the others.
        if len(changes) == 1 or not any(each.holders for each in changes):
            with suppress(*_REFUSALS):
                draft = propagated(setups_for(changes), others=around).draft
                _try_call(draft[layer], draft[inputs])
                fixes.append(_as_call(_described(changes, names), call, names, changes))
    for settings in _own_changes(layer, shapes) if not layer.calls else ():
        with suppress(*_REFUSALS):
            draft = Draft(around)
            twin = draft[layer]._remade(settings)
            twin._set_common(layer.given_name, input_shape=layer.input_shape)
            fix = _as_call(f"Use {Speller().arguments(**settings)}", call, names, {layer: settings}, twin=twin)
            _try_call(twin, draft[inputs])
            fixes.append(fix)
    if isinstance(layer, Op) and inputs[1:]:
        with suppress(*_REFUSALS):
            fix = _as_call("Concatenate them instead", call, names, {}, twin=Merge(mode="concat"))
            _try_call(Merge(mode="concat"), Draft(around)[inputs])
            fixes.append(fix)
    joins = getattr(layer, "mode", None) == "concat" or getattr(layer, "op", None) == "concatenate"
    # Flattening two maps would make them fit too, but nobody means that.
    adapted = _adapted(call, names, matching(inputs, may_project=not joins)) or _adapted(call, names, reshaping(inputs))
    return [*fixes[: _MOST_FIXES - len(adapted[:2])], *adapted][:_MOST_FIXES]


def _adapted(call: Call, names: Mapping[Layer, str], guesses: Iterable[Adapters]) -> list[Fix]:
    fixes = []
    for description, adapters in guesses:
        with suppress(*_REFUSALS):
            description = description.format(", ".join(names[x.layer] for x in adapters))
            draft = Draft([call.layer, *(x.layer for x in call.inputs)])
            fix = _as_call(description, call, names, {}, adapters=adapters)
            _try_call(draft[call.layer], [adapters[x](draft[x]) if x in adapters else draft[x] for x in call.inputs])
            fixes.append(fix)
    return fixes


def _fixes_for_edit(asked: Changes) -> list[Fix]:
    """Larger edits that include a refused one. Where a guess moves the error on, the likeliest next guess follows."""
    fixes: list[Fix] = []
    pending: deque[tuple[Changes, object]] = deque([(asked, None)])
    tried = [asked]
    for _ in range(_MOST_TRIALS):
        if not pending or len(fixes) == _MOST_FIXES:
            break
        changes, failed_at = pending.popleft()
        try:
            propagated(setups_for(changes))
            fixes.append(_as_edit(asked, changes))
        except ShapeError as error:
            guesses = [each for each in _larger_edits(changes, error) if each not in tried]
            tried += guesses
            if changes is asked:
                pending.extend((each, error.layer) for each in guesses)
            elif error.layer is not failed_at:
                pending.extend((each, error.layer) for each in guesses[:1])
        except _REFUSALS:
            continue
    return fixes


def _larger_edits(changes: Changes, error: ShapeError) -> Iterator[Changes]:
    if not isinstance(layer := error.layer, Layer):
        return
    inputs = cast(Sequence[Tensor], error.inputs)
    own = ({layer: settings} for settings in _own_changes(layer, error.shapes))
    for more in (*_earlier_changes(layer, inputs, error.shapes), *own):
        if not any(name in changes.get(each, ()) for each, settings in more.items() for name in settings):
            yield {each: {**changes.get(each, {}), **more.get(each, {})} for each in (*changes, *more)}


def _as_edit(asked: Changes, changes: Changes) -> Fix:
    added = {
        layer: {name: value for name, value in settings.items() if name not in asked.get(layer, ())}
        for layer, settings in changes.items()
    }
    by_name = {layer.name: settings for layer, settings in changes.items()}
    description = _described({layer: settings for layer, settings in added.items() if settings}, {})
    models = [
        model for model in holders_of(changes) if all(model.wiring.by_name.get(each.name) is each for each in changes)
    ]
    description, speller = f"Also {description[:1].lower()}{description[1:]}", Speller()
    if models:
        model = next(filter(name_of, models), models[0])
        return Fix(description, f"model.configure_layers({speller.value(by_name)})", {"model": model})
    # Without a model, each line is an edit of its own. Those that make room for the one that was asked for come first.
    order = sorted(changes, key=asked.__contains__)
    for count in range(1, len(order)):
        propagated(setups_for({layer: changes[layer] for layer in order[:count]}))
    variables = {speller.variable(layer.name): layer for layer in order}
    lines = [f"{name}.configure({speller.arguments(**changes[layer])})" for name, layer in variables.items()]
    return Fix(description, "\n".join(lines), variables)


def _try_call(layer: Layer, inputs: Sequence[Tensor]) -> None:
    """Raise what a call would. Both are a draft's."""
    if not layer.can_trace(inputs):
        raise ShapeError("An earlier layer no longer fits.")
    with building(is_connecting=True):
        layer.infer(Call(layer, tuple(inputs)))


def _own_changes(layer: Layer, shapes: Sequence[PublicShape]) -> Iterator[dict[str, Any]]:
    settings = layer._configurable()
    if isinstance(layer, Merge):
        axes = range(len(shapes[0]) - 1, 0, -1) if shapes else ()
        yield from ({"mode": "concat", "concat_axis": axis} for axis in axes)
        if layer.mode in ("dot", "cos"):
            yield {"mode": "mul"}
    if settings.get("padding", "same") != "same":
        yield {"padding": "same"}
    if settings.get("groups", 1) != 1:
        yield {"groups": 1}
    if isinstance(layer, Reshape) and -1 not in (target := tuple(layer.target_shape)):
        yield from ({"target_shape": (*target[:axis], -1, *target[axis + 1 :])} for axis in range(len(target)))


def _earlier_changes(layer: Layer, inputs: Sequence[Tensor], shapes: Sequence[PublicShape]) -> Iterator[Changes]:
    """Bring all inputs to the width of one, or to what the layer was built for; or stop maps from shrinking."""
    widths = [_width(x, shape) for x, shape in zip(inputs, shapes, strict=True)]
    built_for = layer.wiring.inputs if layer.wiring else layer.calls[0].inputs if layer.calls else ()
    for width in dict.fromkeys([*widths, *(_width(x, x.shape) for x in built_for)]):
        sources = [each for x, own in zip(inputs, widths, strict=True) if own != width for each in _width_sources(x)]
        if width and sources:
            yield {source: {name: width} for source, name in sources}
    shrinking = [[each for each in _layers_before(x) if _shrinks(each)] for x in inputs]
    singly = ([each] for each in dict.fromkeys(each for found in shrinking for each in found))
    convolutions = [each for found in shrinking for each in found if each.family == "convolution"]
    for group in (*singly, *([convolutions] if len(set(convolutions)) > 1 else [])):
        yield {each: {"padding": "same"} for each in group}


def _shrinks(layer: Layer) -> bool:
    settings = layer._configurable()
    return bool(settings.get("padding") == "valid" and settings.get("kernel_size") != (1, 1))


def _width(x: Tensor, shape: PublicShape) -> int | None:
    return shape[1 if x.layout.channels_first else -1] if len(shape) > 1 else None


def _width_sources(x: Tensor) -> list[tuple[Layer, str]]:
    """The nearest layers before a tensor that choose a number of channels, and what they call it."""

    def setting(call: Call) -> str | None:
        return next((name for name in _WIDTHS if name in call.layer._configurable()), None)

    def before(call: Call) -> list[Call]:
        tensors = getattr(call.layer, "outputs", call.inputs) if call.layer.wiring else call.inputs
        return [] if setting(call) else [each.call for each in tensors]

    return [(call.layer, name) for call in topological([x.call], before) if (name := setting(call))]


def _layers_before(x: Tensor) -> list[Layer]:
    found: list[Layer] = []
    while len(found) < _MOST_LAYERS_BACK and len(x.call.inputs) == 1:
        found.append(x.layer)
        x = x.call.inputs[0]
    return found


def _as_call(
    description: str,
    call: Call,
    names: Mapping[Layer, str],
    changes: Changes,
    adapters: Mapping[Tensor, Layer] | None = None,
    twin: Layer | None = None,
) -> Fix:
    earlier = changes if twin is None else {}
    fix = ConnectionFix(description, *_code(names, twin or call.layer, call.inputs, earlier, adapters or {}))
    fix.call, fix.changes, fix.adapters, fix.twin = call, changes, adapters or {}, twin
    return fix


def _code(
    names: Mapping[Layer, str],
    layer: Layer,
    inputs: Sequence[Tensor],
    changes: Changes,
    adapters: Mapping[Tensor, Layer],
) -> tuple[str, dict[str, object]]:
    """The edits and the call, with their variables. A model, or a layer that is connected already, is one too."""
    speller = Speller()
    tensors = dict.fromkeys([*inputs, *(each.calls[0].outputs[0] for each in changes)])
    variables = {x: speller.variable(names.get(x.layer) or x.name) for x in tensors}
    lines = [
        f"{variables[each.calls[0].outputs[0]]}.layer.configure({speller.arguments(**settings)})"
        for each, settings in changes.items()
    ]
    arriving = [f"{speller.layer(adapters[x])}({variables[x]})" if x in adapters else variables[x] for x in inputs]
    values: dict[str, object] = {name: x for x, name in variables.items()}
    if isinstance(layer, Op):
        arguments = Speller(lambda each: arriving[each.index] if isinstance(each, Slot) else None).arguments
        return "\n".join([*lines, f"nbnn.ops.{layer.op}({arguments(*layer.args, **layer.kwargs)})"]), values
    if layer.calls or layer.wiring:
        values[callee := speller.variable(names[layer])] = layer
    else:
        callee = speller.layer(layer)
    lines.append(f"{callee}({arriving[0]})" if len(arriving) == 1 else f"{callee}([{', '.join(arriving)}])")
    return "\n".join(lines), values


def _described(changes: Changes, names: Mapping[Layer, str]) -> str:
    groups: dict[str, list[str]] = {}
    for layer, settings in changes.items():
        groups.setdefault(Speller().arguments(**settings), []).append(names.get(layer) or layer.name)
    return "Give " + ", and ".join(f"{', '.join(listed)} {settings}" for settings, listed in groups.items())
