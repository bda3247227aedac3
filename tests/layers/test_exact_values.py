"""Ids and timestamps, which float32 cannot hold."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import layers as L

TIMES = {"seconds": 1.8e9 + np.arange(101), "milliseconds": 1_800_000_000_000 + 7 * np.arange(101)}
IDS = 2**24 + 2**29 + np.arange(6)


def standardized(values):
    values = values - values[0]
    return (values - values.mean(0)) / values.std(0)


def adapted(model, x):
    """By a `fit` that moves no weight."""
    whole = nbnn.Model(model.inputs, L.Dense(1)(model.outputs[0].astype("float32")), device="reference")
    whole.fit(x, np.zeros(len(x)), loss="mse", steps=1).wait()
    return model


def in_every_copy(model, build, x, tmp_path):
    model.save(tmp_path / "m.nbnn")
    model.export_onnx(tmp_path / "m.onnx")
    yield from (each.predict(x) for each in (model, model, model.clone(), nbnn.load(tmp_path / "m.nbnn")))
    yield onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, model.encode(x))[0]
    if build:
        model.save_params(tmp_path / "m.params")
        (rebuilt := build()).load_params(tmp_path / "m.params")
        yield rebuilt.predict(x)


def sliced():
    x = nbnn.Input((2,))
    return nbnn.Model(x, L.concatenate([L.Normalization()(x[:, :1]), L.Normalization()(x[:, 1:])]), device="cpu")


@pytest.mark.parametrize("unit", TIMES)
@pytest.mark.parametrize("kind", ["encoder", "normalization", "sliced"])
def test_timestamps_are_centred_before_they_are_rounded(kind, unit, tmp_path):
    frame = pd.DataFrame({"time": TIMES[unit], "level": np.sin(np.arange(101))})
    build = {
        "encoder": lambda: nbnn.Sequential([L.TableEncoder(frame)], device="cpu"),
        "normalization": lambda: nbnn.Sequential([nbnn.Input((2,)), L.Normalization()], device="cpu"),
        "sliced": sliced,
    }[kind]
    x = frame if kind == "encoder" else frame.to_numpy()

    for found in in_every_copy(adapted(build(), x), build, x, tmp_path):
        assert_allclose(found, standardized(frame.to_numpy()), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_statistics_that_are_given_or_adapted_beforehand_are_exact_too(dtype):
    times = TIMES["seconds"]
    (adapting := L.Normalization()).adapt(times)

    for layer in (adapting, L.Normalization(mean=times.mean(), variance=times.var())):
        model = nbnn.Sequential([nbnn.Input((1,), dtype=dtype), layer], device="cpu")
        assert_allclose(model.predict(times)[:, 0], standardized(times), atol=1e-5)
        # Plain float32, and values far from the others, mean what they say.
        for others in (np.float32([1.8e9, 1.8e9 + 128]), np.array([0, 5, -1e9, 2e9])):
            assert_allclose(model.predict(others)[:, 0], (others.astype(float) - times.mean()) / times.std(), rtol=1e-5)


def test_rescaling_centres_timestamps_exactly(tmp_path):
    x = np.c_[TIMES["seconds"], np.arange(101)]
    one = nbnn.Sequential([nbnn.Input((1,)), L.Rescaling(0.25, -1.8e9 / 4)], device="cpu")
    both = nbnn.Sequential([nbnn.Input((2,)), L.Rescaling([0.25, 2], [-1.8e9 / 4, 1])], device="cpu")

    assert_allclose(one.predict(x[:, :1]), x[:, 1:] / 4, atol=1e-5)
    for found in in_every_copy(both, None, x, tmp_path):
        assert_allclose(found, x[:, 1:] * [0.25, 2] + [0, 1], atol=1e-5)


class Table(nbnn.Layer):
    guards: bool = False

    def build(self, x):
        rows = nbnn.ops.take(np.arange(10.0), x.astype("int32"))
        return nbnn.ops.where(x < 10, rows, 0.5) if self.guards else rows


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_ids_beyond_the_table_of_an_own_layer_are_refused(dtype):
    x = nbnn.Input((), dtype=dtype)

    for y in (Table()(x), nbnn.ops.take(np.arange(10.0), x)):
        model = nbnn.Model(x, y, device="cpu")
        assert_array_equal(model.predict(np.array([9, -2], dtype)), [9, 8])
        with pytest.raises(nbnn.DataError, match=r"Row 1 .* has 10"):
            model.predict(np.array([9, 10], dtype))
    assert_array_equal(nbnn.Model(x, Table(guards=True)(x), device="cpu").predict(np.array([9, 10], dtype)), [9, 0.5])


def test_ordinary_features_need_no_offset():
    (layer := L.Normalization()).adapt(np.c_[np.arange(2000.0, 2020), np.full(20, 0.1)])

    assert layer.offset is None


def test_a_feature_that_is_constant_but_for_float64_noise_is_only_shifted():
    values, x = np.array([0.3, 0.1 + 0.2] * 4), nbnn.Input((1,))

    for model in (nbnn.Model(x, L.Normalization()(each), device="cpu") for each in (x, x * 1)):
        assert_allclose(adapted(model, values).predict([1.3]), 1, rtol=1e-6)


def test_large_ids_beside_floats_keep_their_own_numbers(tmp_path):
    x, lookup = nbnn.Input((2,)), L.IntegerLookup()
    model = nbnn.Model(x, L.concatenate([lookup(x[:, :1]).astype("float32"), x[:, 1:]]), device="cpu")
    frame = pd.DataFrame({"id": [*IDS, 7, IDS[-1] + 1], "level": np.arange(8) / 2})
    adapted(model, frame[:7])

    assert set(lookup.vocabulary) == {*IDS, 7}
    expected = np.c_[[*map(lookup.get_vocabulary().index, [*IDS, 7]), 0], frame["level"]]
    for found in in_every_copy(model, None, frame, tmp_path):
        assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("wire", "values"),
    [
        (lambda x: L.Normalization()(x * 2), TIMES["seconds"]),
        (lambda x: L.Normalization()(x) + x, TIMES["seconds"]),
        (lambda x: L.IntegerLookup()(L.concatenate([x, x])), IDS),
        (lambda x: x.astype("int32") % 10, IDS),
    ],
)
def test_values_that_would_be_rounded_on_their_way_are_refused(wire, values):
    x = nbnn.Input((1,))

    with pytest.raises(nbnn.DataError, match="float32 would round"):
        adapted(nbnn.Model(x, wire(x)), values)
