"""Runs ONNX's own tests of single nodes, which ship in the onnx package, through `load` and `predict`."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnx.backend.test.loader import load_model_tests

import nbnn

INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
PLAIN_TYPES = {getattr(TensorProto, name) for name in ("FLOAT", "BOOL", *INTEGERS)}


@cache
def plain_cases():
    """Those whose inputs and outputs are all tensors of float32, integers or booleans."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    return [
        case
        for case in cases
        if all(x.type.tensor_type.elem_type in PLAIN_TYPES for x in (*case.model.graph.input, *case.model.graph.output))
    ]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def loaded(case, path, device):
    """The model and what to feed it. An input that decides a shape or a setting is fixed, as `load` asks."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    given = {x.name: as_array(value) for x, value in zip(model.graph.input, case.data_sets[0][0], strict=True)}
    # A model needs an input, and data must be finite.
    model.graph.input.append(helper.make_tensor_value_info("spare input", TensorProto.FLOAT, [1]))
    path.write_bytes(model.SerializeToString())
    unfit = [name for name, x in given.items() if not (x.size and np.isfinite(x).all())]
    small = [name for name, x in given.items() if x.ndim < 2 and x.size < 9]
    for fixed in ([], [name for name in small if given[name].dtype == np.int64], small):
        imported = nbnn.load(path, {name: given[name] for name in (*unfit, *fixed)}, device=device)
        if not obstacles(imported):
            break
    return imported, {name: given.get(name, np.zeros(1, "f4")) for name in imported.input_names}


def obstacles(model):
    return [layer.obstacle for layer in model.layers if layer.obstacle]


def refusal_or_check(case, path, device="reference"):
    """Why it is refused. Otherwise None, and its results are those of the case."""
    try:
        model, inputs = loaded(case, path, device)
    except nbnn.FormatError as error:
        return str(error)
    if found := obstacles(model):
        return " ".join(found)
    results = model.predict(inputs)
    for y, expected in zip(results if isinstance(results, list) else [results], case.data_sets[0][1], strict=True):
        expected = as_array(expected)
        assert (y.shape, y.dtype.kind == "f") == (expected.shape, expected.dtype.kind == "f"), case.name
        np.testing.assert_allclose(y, expected, case.rtol * (y.dtype.kind == "f"), case.atol, err_msg=case.name)
    return None
