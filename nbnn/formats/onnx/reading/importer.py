"""From an ONNX file to a network."""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

try:
    import onnx
except ModuleNotFoundError as error:
    message = 'Opening an ONNX file needs the onnx package. In the folder of nbnn, run: pip install ".[onnx]"'
    raise ModuleNotFoundError(message, name=error.name) from error
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from nbnn.errors import DeviceError, FormatError
from nbnn.formats import limits
from nbnn.formats.faults import blamed_on_file, faults_of
from nbnn.formats.importing.source import Ref, SourceGraph, SourceInput, SourceOutput, Step, Stored
from nbnn.formats.importing.wirer import Wirer, wired
from nbnn.formats.onnx.reading.arrays import UnknownType, array_of, type_name
from nbnn.formats.onnx.reading.nodes import DEFINED, NodeReader, Scope, opset_of
from nbnn.formats.onnx.reading.patterns import joined
from nbnn.formats.onnx.reading.rules import RULES
from nbnn.formats.onnx.reading.weights import needed_early, weights_and_constants
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array
from nbnn.graph.shapes import public
from nbnn.layers.onnx.table import OnnxOperator
from nbnn.memory import rationed, require_room
from nbnn.network.late_shapes import GivenShape, refuse_unknown_names
from nbnn.network.network import Network
from nbnn.network.tensor import Tensor

_log = logging.getLogger("nbnn")
_MOST_BYTES = 2**31


def network_from_onnx(path: Path, input_shapes: Mapping[str, GivenShape], values: dict[str, Any]) -> Network:
    """Those of `values` that name an input are taken out, and fix it. With an unknown operator, it only draws."""
    with blamed_on_file(sparing=(OSError, DeviceError)):
        model = _parsed(path)
        reader, notes = NodeReader(model, path), {each.key: each.value for each in model.metadata_props}
        graph = _graph(model, path, reader, input_shapes, values)
        del model
        rules = RULES | dict.fromkeys(DEFINED, partial(_as_defined, reader))
        with rationed(limits.TABLE_BYTES):
            network = wired(graph, OnnxOperator, rules)
    refuse_unknown_names(input_shapes, network.input_names, ())
    if obstacles := [f"  {each}" for layer in network.wiring.names if (each := layer.obstacle)]:
        early = needed_early(graph.steps) if any("before data arrives" in each for each in obstacles) else ()
        names = [x.name for x in graph.inputs if x.name in early and len(x.shape) < 2]
        remedies = [f'To fix the input "{name}", load it with params={{"{name}": value}}.' for name in names]
        _log.warning("\n".join([f"{path} draws, but cannot run.", *obstacles, *remedies]))
    elif "vocabularies" not in notes:
        # Other programs may use these keys in their own way.
        for key in notes.keys() & {"class_names", "columns"}:
            with suppress(ValueError, TypeError, AttributeError):
                setattr(network, key, json.loads(notes[key]))
    return network


def _parsed(path: Path) -> onnx.ModelProto:
    if (size := path.stat().st_size) > _MOST_BYTES:
        raise FormatError("an ONNX file holds less than 2 GiB. Larger weights belong in external data.")
    require_room(2 * size, str(path))
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise FormatError("it is cut short or damaged, or is no ONNX model.") from None
    if not (model.graph.output and model.opset_import):
        raise FormatError("it has no outputs or no opset, so it is cut short, or is no ONNX model.")
    if len(model.graph.initializer) > limits.ARRAYS:
        raise FormatError(f"it has more than {limits.ARRAYS:,} arrays.")
    return model


def _graph(
    model: onnx.ModelProto, path: Path, reader: NodeReader, shapes: Mapping[str, GivenShape], values: dict[str, Any]
) -> SourceGraph:
    steps = list(reader.steps(model.graph.node, Scope(opset_of(model))))
    tensors = {x.name: x for x in model.graph.initializer} | {x.values.name: x for x in model.graph.sparse_initializer}
    require_room(sum(_external_bytes(each) for each in model.graph.initializer), f"the weights of {path}")
    arrays = {}
    for name, tensor in tensors.items():
        try:
            arrays[name] = array_of(tensor, path)
        except UnknownType as error:
            steps.insert(0, Step("Constant", outputs=[name], name=name, refusal=str(error)))
    given = [x for x in model.graph.input if x.name not in tensors]
    fixed = {x.name: _fixed(x, values.pop(x.name)) for x in given if x.name in values}
    written = Counter([*arrays, *(x.name for x in given), *(key for step in steps for key in step.written)])
    if not all(isinstance(key, str) for key in (*written, *(y.name for y in model.graph.output))):
        raise FormatError("it has a name that is not valid text.")
    if twice := [key for key, count in written.items() if count > 1]:
        raise FormatError(f'the graph has two values named "{twice[0]}".')
    outputs = [SourceOutput(Ref(y.name), y.name) for y in model.graph.output]
    steps = joined(SourceGraph([], arrays, _untied(steps, arrays), outputs))
    inputs = [_input(x, shapes.get(x.name), steps) for x in given if x.name not in fixed]
    if not inputs:
        raise FormatError("the graph has no input.")
    return SourceGraph(inputs, weights_and_constants(arrays, steps) | fixed, steps, outputs)


def _external_bytes(tensor: onnx.TensorProto) -> int:
    return int(np.prod(tensor.dims, dtype=float)) * FLOAT32.itemsize * (tensor.data_location == tensor.EXTERNAL)


def _type_of(x: onnx.ValueInfoProto) -> str:
    if not x.type.HasField("tensor_type"):
        raise UnknownType("is no tensor, and nbnn takes only those.")
    return type_name(x.type.tensor_type.elem_type).replace("bfloat16", "float32")


def _fixed(x: onnx.ValueInfoProto, value: Any) -> Array:
    with faults_of(f'the input "{x.name}"'):
        return np.array(value, _type_of(x))


def _input(x: onnx.ValueInfoProto, shape: GivenShape | None, steps: list[Step]) -> SourceInput:
    """The names of free sizes are left out, since exporters give one name to sizes that may differ.

    After an input that nbnn cannot take, a step that says why is added, so that the graph still draws.
    """
    try:
        dtype = _type_of(x)
        if shape is None and not x.type.tensor_type.HasField("shape"):
            raise UnknownType(f'has no shape. Load the model with input_shapes={{"{x.name}": (...)}}.')
    except UnknownType as error:
        steps.append(Step("Input", [Ref(x.name)], {}, [x.name], x.name, refusal=str(error)))
        return SourceInput(x.name, [None])
    shape = shape or [each.dim_value if each.dim_value > 0 else None for each in x.type.tensor_type.shape.dim]
    is_transposed = any(step.op in ("Transpose", "MatMul") and x.name in step.read for step in steps)
    return SourceInput(x.name, shape, dtype, channels_first=len(shape) > 3 and not is_transposed)


def _untied(steps: Sequence[Step], arrays: dict[str, Array]) -> list[Step]:
    """PyTorch stores equal vectors once, such as the ones of new norms, and names the others by an Identity."""
    kept = []
    for step in steps:
        source = arrays.get(str(step.read[0])) if step.op == "Identity" and step.read else None
        if source is not None and source.ndim == 1:
            arrays[str(step.outputs[0])] = source.copy()
        else:
            kept.append(step)
    return kept


def _as_defined(reader: NodeReader, wirer: Wirer, *operands: Any, **attributes: Any) -> Any:
    """The operator keeps ONNX's function for it, so that it opens again without the onnx package."""
    try:
        body = reader.definition(wirer.step, list(map(_type_proto, operands)))
    except (FormatError, RuntimeError, onnx.defs.SchemaError) as error:
        wirer.step.refusal = str(error)
        return None
    return wirer.operator(wirer.step.op, *operands, body=body)


def _type_proto(value: Any) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    dtype = FLOAT32 if isinstance(value, Stored) else np.dtype(value.dtype)
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype("int64") if dtype == "int32" else dtype)
    return onnx.helper.make_tensor_type_proto(code, value.shape if isinstance(value, Tensor) else public(value.shape))
