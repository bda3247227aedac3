"""What a layer's box says about it, and in which colour."""

from collections.abc import Sequence
from typing import Any

from nbnn.layers.imported.operator import ImportedOperator
from nbnn.layers.merge_layer import Merge
from nbnn.network.inputs import InputLayer
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.tensor import Call
from nbnn.trees import leaves
from nbnn.views.wording import counted

TIMES = "\N{MULTIPLICATION SIGN}"

# The palette of Okabe and Ito, and three colours of Tol's. Each box also names its class, so colour is only an aid.
_COLOURS = {
    "convolution": "#0072b2",
    "dense": "#009e73",
    "embedding": "#009e73",
    "recurrent": "#0072b2",
    "attention": "#0072b2",
    "pooling": "#56b4e9",
    "merge": "#d55e00",
    "activation": "#e69f00",
    "normalization": "#cc79a7",
    "regularization": "#999933",
    "model": "#7e62c9",
    "unknown": "#cc3311",
}
_PLAIN = "#858d98"

_MERGE_SIGNS = {"sum": "+", "mul": TIMES, "concat": "a|b", "ave": "avg", "cos": "cos", "dot": "a·b", "max": "max"}
_MERGING_OPS = {"add": "sum", "plus": "sum", "mul": "mul", "multiply": "mul"}
_MERGING_OPS |= dict.fromkeys(("cat", "concat", "concatenate"), "concat")
_WINDOWS = ("kernel_size", "pool_size")
_PER_AXIS = ("strides", "padding", "dilation_rate")
_SELF_EVIDENT = ("kernel", "num_filter", "num_hidden", "act_type", "pool_type", "mode", "sample_type", "scalar")
_BOOKKEEPING = ("num_args", "opset", "earlier", "is_time_major")
_SWITCHES = {
    "return_sequences": "sequences",
    "return_state": "state",
    "go_backwards": "backwards",
    "use_causal_mask": "causal",
    "return_attention_scores": "scores",
}
_MOST_SETTINGS, _LONGEST_VALUE = 4, 24


def colour(family: str) -> str:
    return _COLOURS.get(family, _PLAIN)


def merge_sign(call: Call) -> str | None:
    """Of a Merge, and of an op or an imported operator that does a Merge's work."""
    if isinstance(layer := call.layer, Merge):
        return _MERGE_SIGNS[layer.mode]
    is_operator = call.inputs[1:] and (isinstance(layer, ImportedOperator) or layer.family == "op")
    name = layer.kind.partition(".")[0].strip("_").rpartition("_")[2]
    return _MERGE_SIGNS[_MERGING_OPS[name]] if is_operator and name in _MERGING_OPS else None


def caption(layer: Layer) -> str:
    """Its class and the settings that matter, such as `Conv2D 16 · 3x3 · same · relu`."""
    if isinstance(layer, InputLayer):
        return f"Input {layer.dtype}"
    if isinstance(layer, Network):
        return f"{type(layer).__name__} of {counted(sum(not each.is_input for each in layer.layers), 'layer')}"
    if isinstance(layer, Merge):
        return f"Merge {layer.mode}" + (f" · axis {layer.concat_axis}" if layer.mode == "concat" else "")
    if isinstance(layer, ImportedOperator):
        return f"{layer.op} {' · '.join(_attributes(layer)[:_MOST_SETTINGS])}".strip()
    if arguments := layer.arguments_for_next:
        return " · ".join(f"{name}={value}" if isinstance(value, bool) else name for name, value in arguments.items())
    if layer.family == "op":
        return f"ops.{layer.kind}"
    settings = [_setting(name, value, layer) for name, value in layer.settings.items()]
    return f"{type(layer).__name__} {' · '.join([each for each in settings if each][:_MOST_SETTINGS])}".strip()


def _attributes(layer: ImportedOperator) -> list[str]:
    if layer.entry is None:
        return ["(not imported)" if getattr(layer, "refusal", None) else "(unknown operator)"]
    # Such as a stride of ones, which files often spell out.
    plain = {"stride": {1}, "dilate": {1}, "pad": {0}, "adj": {0}}
    shown = []
    for name, value in layer.attributes.items():
        if name in _BOOKKEEPING or not all(isinstance(x, str | int | float | None) for _, x in leaves(value)):
            continue
        if name in plain and isinstance(value, tuple) and set(value) <= plain[name]:
            continue
        text = TIMES.join(map(str, value)) if name == "kernel" else _number_text(value)
        if len(text) <= _LONGEST_VALUE:
            shown.append(text if name in _SELF_EVIDENT else f"{name}={text}")
    return shown


def _number_text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _setting(name: str, value: Any, layer: Layer) -> str | None:
    """None for what goes without saying."""
    if name in _WINDOWS and isinstance(value, Sequence):
        return TIMES.join(map(str, value))
    if name.endswith("initializer") or name in ("debias", "parameter_kind", "bits", "fan_in", "channels"):
        return None
    if name == "layer" and isinstance(value, Layer):
        return caption(value)
    if callable(value):
        return str(getattr(value, "__name__", type(value).__name__))
    if not isinstance(value, str | int | float | tuple):
        return None
    required = not hasattr(type(layer), name)
    implied = (getattr(type(layer), name, None), "channels_last", getattr(layer, "pool_size", None))
    if not required and any(type(each) is type(value) and each == value for each in implied):
        return None
    if name in _PER_AXIS and isinstance(value, tuple) and len(set(value)) == 1:
        value = value[0]
    if value is True and name in _SWITCHES:
        return _SWITCHES[name]
    text = _number_text(value)
    return text if required or isinstance(value, str) else f"{name}={text}"
