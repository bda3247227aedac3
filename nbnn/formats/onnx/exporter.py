"""Puts the ONNX file together."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from numpy.typing import DTypeLike

try:
    import onnx
except ModuleNotFoundError as error:
    message = 'export_onnx needs the onnx package. In the folder of nbnn, run: pip install ".[onnx]"'
    raise ModuleNotFoundError(message, name=error.name) from error
from onnx import helper, numpy_helper

from nbnn.errors import FormatError
from nbnn.formats.atomic import FilePath, atomic_write
from nbnn.formats.onnx.branches import refuse_unseen_branches
from nbnn.formats.onnx.converter import Converter
from nbnn.formats.onnx.graph import Graph, type_code
from nbnn.formats.onnx.metadata import metadata_of
from nbnn.formats.onnx.sampled import Samples
from nbnn.formats.onnx.samples import samples_of
from nbnn.formats.onnx.sizes import NoFormula, NotExpressible, Size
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
# A formula that rounds shows only among many samples. Few models round the batch.
_SAMPLES_OF_BATCH, _SAMPLES, _MOST_SAMPLES = 3, 16, 128


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The samples' nodes would grow old, and have Python look through all the objects of the process."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def write_onnx(network: Network, path: FilePath) -> None:
    network.require_runnable()
    settle(network.all_parameters(), write=False)
    network.initialize()
    metadata = metadata_of(network)
    only_batch = all(is_known(size) for x in network.inputs for size in x.node.shape[1:])
    try:
        try:
            model = _model_of(network, _SAMPLES_OF_BATCH if only_batch else _SAMPLES)
        except NoFormula:
            model = _model_of(network, _MOST_SAMPLES)
    except NotExpressible as error:
        layer = error.origin if isinstance(error.origin, Layer) else network
        raise FormatError(
            f'ONNX cannot express {layer.title} "{network.wiring.names.get(layer, layer.name)}", which {error}.\n'
            "Give the inputs fixed sizes, and Input(batch_size=...) if the batch is the cause."
        ) from None
    helper.set_model_props(model, metadata)
    with atomic_write(path) as file:
        file.write(model.SerializeToString())


@_collector_paused()
def _model_of(network: Network, count: int) -> onnx.ModelProto:
    samples = Samples(drawn := samples_of(network, count))
    graph = Graph(network.input_names, network.output_names)
    model = onnx.ModelProto(ir_version=IR_VERSION, producer_name="nbnn")
    model.opset_import.add(version=OPSET)
    model.graph.name = network.name
    axis_names: dict[Size, str] = {}

    def described(name: str, code: int, shape: Sequence[Size]) -> onnx.ValueInfoProto:
        sizes = [size.fixed or axis_names.setdefault(size, f"{name}_axis{axis}") for axis, size in enumerate(shape)]
        return helper.make_tensor_value_info(name, code, sizes)

    given = {}
    for name, x, node in zip(network.input_names, network.inputs, samples.inputs, strict=True):
        if x.node.shape[0] == BATCH:
            axis_names[node.shape[0]] = "batch"
        code, graph.prefix = type_code(_declared_type(x)), name
        model.graph.input.append(described(name, code, node.shape))
        given[node] = held(
            name if code == type_code(x.dtype) else graph.add("Cast", name, to=type_code(x.dtype)), node.shape
        )

    values = Converter(graph, _parameters_of(network), dict(network.wiring.names.items())).values_of(
        samples.outputs, given
    )
    refuse_unseen_branches(network, drawn)
    results = [tensor(graph, y) for y in values]
    for name, node in zip(graph.name_outputs(results, network.output_names), samples.outputs, strict=True):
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
        each.node: held(each.value, [Size((size,)) for size in each.node.shape], label=names.get(each, ""))
        for each in network.all_parameters()
        if each.value is not None
    }
