"""Puts the ONNX file together."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

try:
    import onnx
except ModuleNotFoundError as error:
    message = 'export_onnx needs the onnx package. In the folder of nbnn, run: pip install ".[onnx]"'
    raise ModuleNotFoundError(message, name=error.name) from error
from onnx import helper, numpy_helper

from nbnn.errors import FormatError
from nbnn.formats.atomic import FilePath, atomic_write
from nbnn.formats.onnx.converter import Converter
from nbnn.formats.onnx.graph import Graph, type_code
from nbnn.formats.onnx.metadata import metadata_of
from nbnn.formats.onnx.prediction import NotExpressible, Prediction
from nbnn.formats.onnx.values import Value, held, tensor
from nbnn.graph.node import Node
from nbnn.graph.shapes import BATCH, is_known
from nbnn.network.inputs import TEXT, InputLayer
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.parameter import settle
from nbnn.network.tensor import Tensor

# Those of ONNX 1.13, from 2022.
OPSET, IR_VERSION = 18, 8
# Protocol Buffers end at 2 GiB, and the nodes need some room.
MOST_BYTES = 2**31 - 2**24


def write_onnx(network: Network, path: FilePath) -> None:
    network.require_runnable()
    settle(network.all_parameters(), write=False)
    network.initialize()
    metadata = metadata_of(network)
    try:
        model = _model_of(network)
    except NotExpressible as error:
        layer = error.origin if isinstance(error.origin, Layer) else network
        raise FormatError(
            f'ONNX cannot express {layer.title} "{network.wiring.names.get(layer, layer.name)}": {error}\n'
            "If a free size is the cause, give the inputs fixed sizes, or Input(batch_size=...)."
        ) from None
    helper.set_model_props(model, metadata)
    with atomic_write(path) as file:
        file.write(model.SerializeToString())


def _model_of(network: Network) -> onnx.ModelProto:
    prediction = Prediction(network)
    graph = Graph(network.input_names, network.output_names)
    model = onnx.ModelProto(ir_version=IR_VERSION, producer_name="nbnn")
    model.opset_import.add(version=OPSET)
    model.graph.name = network.name
    axis_names = {BATCH: "batch"}

    def described(name: str, code: int, shape: Sequence[int]) -> onnx.ValueInfoProto:
        sizes = [
            size if is_known(size) else axis_names.setdefault(size, f"{name}_axis{axis}")
            for axis, size in enumerate(shape)
        ]
        return helper.make_tensor_value_info(name, code, sizes)

    given = {}
    for name, x, node in zip(network.input_names, network.inputs, prediction.inputs, strict=True):
        code, graph.prefix = type_code(_declared_type(x)), name
        model.graph.input.append(described(name, code, node.shape))
        given[node] = held(
            name if code == type_code(x.dtype) else graph.add("Cast", name, to=type_code(x.dtype)), node.shape
        )

    converter = Converter(graph, _parameters_of(network), dict(network.wiring.names.items()), prediction.heard)
    values = converter.values_of(prediction.outputs, given)
    results = [tensor(graph, y) for y in values]
    for name, node in zip(graph.name_outputs(results, network.output_names), prediction.outputs, strict=True):
        model.graph.output.append(described(name, type_code(node.dtype), node.shape))

    if (size := sum(array.nbytes for array in graph.arrays.values())) > MOST_BYTES:
        raise FormatError(f"its weights take {size / 2**30:.2f} GiB, and an ONNX file holds less than 2 GiB.")
    model.graph.node.extend(graph.nodes)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in graph.arrays.items())
    return model


def _declared_type(x: Tensor) -> DTypeLike:
    """Graphs hold four types, but an int64 input is to take int64. Text arrives as numbers."""
    return x.layer.dtype if isinstance(x.layer, InputLayer) and x.layer.dtype != TEXT else x.dtype


def _parameters_of(network: Network) -> dict[Node, Value]:
    names = {owned.parameter: name for name, owned in network.named_parameters().items()}
    return {
        each.node: held(each.value, each.node.shape, label=names.get(each, ""))
        for each in network.all_parameters()
        if each.value is not None
    }
