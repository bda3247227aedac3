"""The types and arrays of an ONNX file, which may lie in other files beside it."""

import math
import os
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from nbnn.errors import FormatError
from nbnn.graph.dtype import FLOAT32, is_float
from nbnn.graph.node import Array
from nbnn.memory import require_room

_TYPES: dict[int, str] = {
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
    TensorProto.FLOAT16: "float16",
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.BOOL: "bool",
    TensorProto.INT8: "int8",
    TensorProto.INT16: "int16",
    TensorProto.INT32: "int32",
    TensorProto.INT64: "int64",
    TensorProto.UINT8: "uint8",
    TensorProto.UINT16: "uint16",
}


class UnknownType(FormatError):
    """Its text goes on from the name of a node."""


def type_name(code: int) -> str:
    if code not in _TYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise UnknownType(f"has the type {name}, which nbnn does not compute with.")
    return _TYPES[code]


def array_of(tensor: TensorProto | SparseTensorProto, path: Path) -> Array:
    """Floats come as float32. `path` is that of the model."""
    shape = tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise FormatError(f"an array cannot have the shape {shape}.")
    if isinstance(tensor, SparseTensorProto):
        values, places = array_of(tensor.values, path), array_of(tensor.indices, path)
        require_room(math.prod(shape) * values.itemsize, f'the sparse array "{tensor.values.name}"')
        array = np.zeros(shape, values.dtype)
        (array.reshape(-1) if places.ndim == 1 else array)[tuple(np.atleast_2d(places.T))] = values
        return array
    type_name(tensor.data_type)
    array = _external(tensor, path) if tensor.data_location == TensorProto.EXTERNAL else numpy_helper.to_array(tensor)
    with np.errstate(over="ignore"):
        return array.astype(FLOAT32, copy=False) if is_float(array.dtype) else array


def _external(tensor: TensorProto, path: Path) -> Array:
    notes = {each.key: each.value for each in tensor.external_data}
    location, dtype = notes.get("location", ""), helper.tensor_dtype_to_np_dtype(tensor.data_type)
    subject = f'the data of "{tensor.name}" lies in "{location}", which'
    folder = Path(os.path.normpath(path.absolute())).parent
    named = Path(os.path.normpath(folder / location))
    # In a cache such as Hugging Face's, the model and its data are both links into one other folder.
    homes = folder.resolve(), path.resolve().parent
    if not (named.is_relative_to(folder) and any(map(named.resolve().is_relative_to, homes))):
        raise FormatError(f"{subject} is outside the model's folder.")
    if not named.is_file():
        raise FormatError(f"{subject} is missing. Keep that file beside the model.")
    count, offset = math.prod(tensor.dims), int(notes.get("offset", 0))
    size = count * dtype.itemsize
    if int(notes.get("length", size)) != size or not 0 <= offset <= named.stat().st_size - size:
        raise FormatError(f"{subject} does not hold {size:,} bytes for it at {offset:,}.")
    return np.fromfile(named, dtype, count, offset=offset).reshape(tuple(tensor.dims))
