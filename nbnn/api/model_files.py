"""Opens models: from a `.nbnn` file, a JSON config or an MXNet symbol file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from nbnn.api.keras_models import from_keras_file, is_keras_file
from nbnn.api.model import MODEL_KINDS, Model
from nbnn.api.onnx_models import from_onnx_file, is_onnx_file
from nbnn.api.weight_assignment import set_arrays
from nbnn.backends import selection
from nbnn.errors import FormatError
from nbnn.formats import limits
from nbnn.formats.atomic import FilePath
from nbnn.formats.faults import faults_of
from nbnn.formats.file_objects import File, as_path, is_path
from nbnn.formats.mxnet import network_from_symbol
from nbnn.formats.mxnet.binary import with_signs_for_words
from nbnn.formats.mxnet.checkpoint import bare_names
from nbnn.formats.native.config.reader import read_config
from nbnn.formats.native.config.values import parse
from nbnn.formats.native.nbnn_file import is_safetensors, read_contents, restore_values
from nbnn.formats.params import read_params
from nbnn.formats.weights.params_layout import FILE_START
from nbnn.graph.node import Array
from nbnn.network.arguments import is_shape
from nbnn.network.late_shapes import GivenShape, checked_shapes, complete, refuse_unknown_names

InputShapes = Mapping[str, GivenShape]

_PICKLE_STARTS = (b"PK\x03\x04", b"\x80")


def load(
    path: File,
    params: FilePath | Mapping[str, Any] | None = None,
    input_shapes: InputShapes | None = None,
    device: str = "auto",
) -> Model:
    """Open a `.nbnn`, `.onnx` or `.keras` file, a JSON config or an MXNet symbol file. Its contents tell which it is.

    `params` is a `.params` file or a dict of arrays. `input_shapes` is by name, and includes the batch.
    `path` may be an open file. For ONNX, an array in `params` that names an input fixes that input.
    """
    selection.check_name(device)
    if not is_path(path):
        with as_path(path) as copy:
            return load(copy, params, input_shapes, device)
    with faults_of(f"Cannot load {path}"):
        with (file := Path(path).expanduser()).open("rb") as opened:
            start = opened.read(512)
        if is_keras_file(start):
            return from_keras_file(file, params, input_shapes, device)
        if is_onnx_file(start):
            return from_onnx_file(file, params, input_shapes, device)
        document, arrays = _read(file, start)
    if isinstance(document, Mapping) and "nodes" in document:
        return _from_symbol(document, str(path), params, input_shapes, device)
    with faults_of(f"Cannot load {path}"):
        model = _from_config(document, arrays, checked_shapes(input_shapes))
    model.device = device
    if isinstance(params, Mapping):
        arrays = bare_names(params, "params")
        arrays.update(with_signs_for_words(model, arrays))
        set_arrays(model, arrays, partial=False, names=None)
    elif params is not None:
        model.load_params(params)
    return model


def from_config(
    config: Any = None, layers: Any = None, *, input_shape: Any = None, seed: int | None = None, device: str = "auto"
) -> Model:
    """A new model from the result of `to_config`, as a dict or as JSON text. Its weights are drawn from its seed.

    Or from an input shape, such as "28,28,1", and a collection of layers in any order: each is a dict or JSON text,
    with its "index". Those two may come in either order.
    """
    selection.check_name(device)
    given = [list(each) if isinstance(each, Iterator) else each for each in (config, layers) if each is not None]
    shapes = [each for each in given if _is_shape_or_its_text(each)] + ([] if input_shape is None else [input_shape])
    documents = [each for each in given if not _is_shape_or_its_text(each)]
    if len(documents) != 1 or len(shapes) > 1:
        raise FormatError(
            "from_config takes a config, as a dict or JSON text, or an input shape and layers. "
            "To open a file, use nbnn.load."
        )
    with faults_of("The config is not valid"):
        document = parse(documents[0]) if isinstance(documents[0], str | bytes) else documents[0]
        changes = ({"input_shape": shapes[0]} if shapes else {}) | ({} if seed is None else {"seed": seed})
        model = _from_config({**_as_config(document), **changes}, None, {})
    model.device = device
    return model


def _is_shape_or_its_text(given: Any) -> bool:
    if isinstance(given, str):
        return not {"{", "["} & set(given)
    return is_shape(given)


def _read(path: Path, start: bytes) -> tuple[Any, dict[str, Array] | None]:
    if start.startswith(FILE_START):
        raise FormatError("it is a .params file, which has weights and no graph. Write load(symbol_file, params=it).")
    if start.startswith(_PICKLE_STARTS) and not is_safetensors(start):
        raise FormatError(
            "it is a pickle, or a zip archive such as torch.save writes, and reading it could run code.\n"
            "Make the module in PyTorch, give it torch.load(path, weights_only=True) with load_state_dict, and call "
            "nbnn.from_torch(module, example). Or export it to ONNX, and load that."
        )
    if is_safetensors(start):
        return read_contents(path)
    if path.stat().st_size > limits.JSON_BYTES:
        raise FormatError(f"it is no .nbnn file, and a JSON file may have up to {limits.JSON_BYTES:,} bytes.")
    return parse(path.read_bytes()), None


def _as_config(document: Any) -> Mapping[str, Any]:
    return document if isinstance(document, Mapping) else {"layers": document}


def _from_config(document: Any, arrays: dict[str, Array] | None, input_shapes: InputShapes) -> Model:
    reading = read_config(_as_config(document), MODEL_KINDS, arrays)
    # Inputs may have automatic names, which only the finished model knows.
    inputs = dict(zip(reading.network.input_names, reading.network.inputs, strict=True))
    refuse_unknown_names(input_shapes, list(inputs), reading.network.label_names)
    if replaced := {
        inputs[name]: shape for name, shape in input_shapes.items() if name in inputs and inputs[name].has_shape
    }:
        sources = {x: x.layer if x.layer.is_input else x.call.inputs[0].layer for x in replaced}
        by_place = {reading.layers.index(sources[x]): tuple(shape[1:]) for x, shape in replaced.items()}
        reading = read_config(_as_config(document), MODEL_KINDS, arrays, by_place)
    if arrays is not None:
        restore_values(reading, arrays)
    if input_shapes:
        complete(reading.network.wiring, input_shapes)
    return cast(Model, reading.network)


def _from_symbol(
    document: Mapping[str, Any], source: str, params: Any, input_shapes: InputShapes | None, device: str
) -> Model:
    arrays = params if params is None or isinstance(params, Mapping) else read_params(params)
    network = network_from_symbol(document, source, arrays, input_shapes)
    return Model(network.inputs, network.outputs, device=device)
