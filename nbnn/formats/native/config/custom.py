"""The user's layers and functions, as traces in JSON."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from nbnn.errors import FormatError
from nbnn.formats import limits
from nbnn.formats.native.config.values import Codec, checked
from nbnn.formats.native.traces.recorder import working_copy
from nbnn.formats.native.traces.steps import OpsTrace, Step, is_step_name
from nbnn.formats.native.traces.traced import MODES, Case, Mode, TracedFunction, TracedLayer, signature_of
from nbnn.formats.native.traces.verification import ops_trace
from nbnn.graph.node import Node, topological
from nbnn.graph.sizes import is_free
from nbnn.network.definition import as_defined
from nbnn.network.layer import Layer
from nbnn.network.tensor import Call, Tensor
from nbnn.network.trace import Trace, tracing

_LONGEST_SHOWN = 200


class _Applied(Layer):
    """A function by itself, as a layer that can be traced."""

    function: Callable[[Node], Node]
    setting: str

    @property
    def title(self) -> str:
        return f"The {self.setting} of"

    def build(self, x: Node) -> Node:
        return self.function(x)


def write_layer(layer: Layer, calls: Sequence[Call], codec: Codec) -> dict[str, Any]:
    if type(layer).params_were_set is not Layer.params_were_set:
        raise FormatError(f'{type(layer).__name__} "{layer.name}" has a params_were_set, which no trace can hold.')
    cases = []
    for call in _one_of_each_signature(layer, calls):
        case = _write_case(layer, [x.node for x in call.inputs], codec)
        usual = Layer.output_layouts(layer, call.inputs, [y.node for y in call.outputs])
        layouts = [codec.encode_layout(y.layout) for y in call.outputs]
        cases.append(case if layouts == list(map(codec.encode_layout, usual)) else {**case, "layouts": layouts})
    cases += _cases_for_short_inputs(layer, filter(None, map(_unsettled_inputs, calls)), codec)
    declared = {
        role: {"shape": each.shape, "kind": each.kind, "order": each.order}
        | ({"feature_axis": each.features[0]} if each.features else {})
        for role, each in layer.own_parameters.items()
    }
    looks = {"class": layer.title, "kind": layer.kind, "family": layer.family, "settings": _shown(layer)}
    return {**looks, "parameters": codec.encode(declared), "cases": cases}


def write_function(layer: Layer, setting: str, function: Any, calls: Sequence[Call], codec: Codec) -> dict[str, Any]:
    """A function that a built-in layer takes as a setting, and applies to one tensor."""
    twin, alone = working_copy(as_defined(layer)), _Applied(function, setting)
    alone.given_name = layer.name
    twin._definition = None  # Or its probe would run the spy too.

    def arrivals(uses: Iterable[Sequence[Node]]) -> Iterable[list[Node]]:
        arriving: list[Node] = []

        def spy(x: Node) -> Any:
            arriving.append(x)
            return function(x)

        vars(twin)[setting] = spy
        for inputs in uses:
            with tracing(Trace()):
                twin.trace(inputs)
        return {signature_of([x]): [x] for x in arriving}.values()

    usual = arrivals([x.node for x in call.inputs] for call in _one_of_each_signature(layer, calls))
    cases = [_write_case(alone, inputs, codec) for inputs in usual]
    cases += _cases_for_short_inputs(alone, arrivals(filter(None, map(_unsettled_inputs, calls))), codec)
    return {"$function": getattr(function, "__name__", type(function).__name__), "cases": cases}


def _unsettled_inputs(call: Call) -> list[Node]:
    """Its inputs, if they have free sizes that their tensors show as known: `x[:, :10]` may have fewer steps."""
    nodes: dict[Tensor, Node] = {}
    for each in topological([x.call for x in call.inputs], lambda each: (x.call for x in each.inputs)):
        arriving = [nodes.get(x, x.node) for x in each.inputs]
        if each.outputs[0].has_shape and any(is_free(size) for x in arriving for size in x.shape[1:]):
            with tracing(Trace()):
                nodes.update(zip(each.outputs, each.layer.trace(arriving), strict=True))
    inputs = [nodes.get(x, x.node) for x in call.inputs]
    return inputs if signature_of(inputs) != signature_of([x.node for x in call.inputs]) else []


def _cases_for_short_inputs(layer: Layer, uses: Iterable[Sequence[Node]], codec: Codec) -> Iterator[dict[str, Any]]:
    for inputs in {signature_of(each): each for each in uses}.values():
        # A layer that needs the sizes as plain ints is saved for those that it was connected to.
        with suppress(FormatError):
            yield _write_case(layer, inputs, codec)


def _one_of_each_signature(layer: Layer, calls: Sequence[Call]) -> list[Call]:
    if not calls:
        raise FormatError(
            f'{type(layer).__name__} "{layer.name}" has code of its own, and is not connected, so what it does cannot '
            "be traced. Start the model with nbnn.Input(shape)."
        )
    return list({signature_of([x.node for x in call.inputs]): call for call in calls}.values())


def _shown(layer: Layer) -> dict[str, Any]:
    shown = {}
    for name, value in layer.settings.items():
        with suppress(FormatError):
            if len(repr(value)) <= _LONGEST_SHOWN:
                shown[name] = Codec().encode(value)
    return shown


def _write_case(layer: Layer, inputs: Sequence[Node], codec: Codec) -> dict[str, Any]:
    traces: list[tuple[dict[str, Any], list[str]]] = []
    for name, mode in MODES.items():
        trace = _write_trace(ops_trace(layer, inputs, training=mode.training, trainable=mode.trainable), codec)
        if (modes := next((modes for other, modes in traces if other == trace), None)) is None:
            traces.append((trace, [name]))
        else:
            modes.append(name)
    signature = [{"shape": list(shape), "dtype": dtype} for shape, dtype in signature_of(inputs)]
    return {"inputs": signature, "traces": [{"modes": modes, **trace} for trace, modes in traces]}


def _write_trace(trace: OpsTrace, codec: Codec) -> dict[str, Any]:
    def rule(value: Any) -> Any:
        return {"$rule": _write_trace(value, codec)} if isinstance(value, OpsTrace) else codec.encode(value)

    steps = [
        {"op": step.op, "args": step.args} | ({"kwargs": step.kwargs} if step.kwargs else {}) for step in trace.steps
    ]
    return {"steps": codec.encode(steps, rule), "outputs": codec.encode(trace.outputs)}


def layer_maker(described: Mapping[str, Any], codec: Codec) -> Callable[..., Layer]:
    """Takes the arguments that all layers take."""
    kind = TracedLayer.posing_as(*(checked(described[key], str, f'"{key}"') for key in ("class", "kind", "family")))
    declared, shown = (checked(codec.decode(described[key]), Mapping, key) for key in ("parameters", "settings"))
    for role, each in declared.items():
        axes = list(range(len(each["shape"])))
        fits = sorted(each["order"]) == axes and each.get("feature_axis") in (None, *axes, *(~axis for axis in axes))
        if not fits or each["kind"] not in ("learned", "state", "private"):
            raise FormatError(f'the parameter "{role}" cannot be {each}.')
    cases = [_read_case(each, codec) for each in described["cases"]]
    return lambda **common: kind(cases, declared, shown, **common)


def read_function(described: Mapping[str, Any], codec: Codec) -> TracedFunction:
    name = checked(described["$function"], str, "the name of a function")
    return TracedFunction(name, [_read_case(each, codec) for each in described["cases"]])


def _read_case(described: Mapping[str, Any], codec: Codec) -> Case:
    signature = tuple((tuple(each["shape"]), each["dtype"]) for each in described["inputs"])
    traces: dict[Mode, OpsTrace] = {}
    for each in described["traces"]:
        traces |= dict.fromkeys((MODES[name] for name in each["modes"]), _read_trace(each, codec))
    if len(traces) < len(MODES):
        raise FormatError(f"a traced layer needs a trace for each of: {', '.join(MODES)}.")
    return Case(signature, traces, [codec.decode_layout(each) for each in described.get("layouts", ())] or None)


def _read_trace(described: Mapping[str, Any], codec: Codec, depth: int = 0) -> OpsTrace:
    if depth > limits.TRACE_DEPTH:
        raise FormatError(f"loops and gradient rules are nested more than {limits.TRACE_DEPTH} deep.")
    steps = codec.decode(described["steps"], lambda rule: _read_trace(rule["$rule"], codec, depth + 1))
    if unknown := [step["op"] for step in steps if not is_step_name(step["op"])]:
        raise FormatError(f"there is no op {unknown[0]!r:.80}. The file may be from a newer nbnn.")
    steps = [Step(step["op"], step["args"], step.get("kwargs", {})) for step in steps]
    return OpsTrace(steps, codec.decode(described["outputs"]))
