"""Exports a model, and runs the file in ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import nbnn
from tests.support import assert_close


def exported(model):
    with tempfile.TemporaryDirectory() as folder:
        model.export_onnx(path := Path(folder) / "model.onnx")
        written = onnx.load(path)
    onnx.checker.check_model(written, full_check=True)
    return written


def runner(written):
    """A function from a list of inputs to a list of outputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(written.SerializeToString(), options)
    return lambda arrays: session.run(None, dict(zip((x.name for x in written.graph.input), arrays, strict=True)))


def operators(written):
    return [node.op_type for node in written.graph.node]


def declared_shape(value):
    return [size.dim_param or size.dim_value for size in value.type.tensor_type.shape.dim]


def model_of(function, *inputs):
    """Each input is a tensor or a shape. No parameter keeps a first value of 0 or 1, which could hide a fault."""
    tensors = [nbnn.Input(each) if isinstance(each, tuple) else each for each in inputs]
    model, random = nbnn.Model(tensors, function(*tensors), seed=0, device="reference"), np.random.default_rng(0)
    params = model.get_params()
    moved = {name: x + random.uniform(0.1, 0.3, x.shape) for name, x in params.items() if np.ptp(x) == 0}
    model.set_params({name: x for name, x in moved.items() if params[name].dtype.kind == "f"}, partial=True)
    return model


def made_up(model, rows, *lengths):
    """The free sizes of each input are `lengths`, in order. Integers run from 0 to 4."""
    random, arrays = np.random.default_rng(rows), []
    for x in model.inputs:
        free = iter(lengths)
        shape = (x.shape[0] or rows, *(size or next(free) for size in x.shape[1:]))
        values = random.normal(size=shape) if x.dtype == "float32" else random.integers(5, size=shape)
        arrays.append(values.astype(x.layer.dtype))
    return arrays


def assert_agrees(model, run, arrays):
    want = model.predict(arrays)
    for got, y in zip(run(arrays), want if isinstance(want, list) else [want], strict=True):
        assert got.dtype == y.dtype
        assert_close(got.astype(float), y.astype(float))


def assert_exports(model, sizes=((1, 9, 12), (3, 16, 7), (2, 6, 6))):
    """One file serves for all `sizes`: the rows, and then the other free sizes."""
    run = runner(written := exported(model))
    for each in sizes:
        assert_agrees(model, run, made_up(model, *each))
    return written
