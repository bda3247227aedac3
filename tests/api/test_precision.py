"""`precision`, on a model and for one run."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import layers as L
from nbnn.backends.cpu.target import host
from nbnn.backends.cuda import driver
from nbnn.graph.dtype import BFLOAT16

X = np.random.default_rng(0).standard_normal((96, 32), np.float32)
Y = X[:, :16].argmax(1)
FIT = {"loss": "cross_entropy", "batch_size": 16, "seed": 1}


def network(device="cpu"):
    return nbnn.Sequential([nbnn.Input((32,)), L.Dense(32, "relu"), L.Dropout(0.1), L.Dense(16)], 0, device)


def bits(model):
    return [each.tobytes() for each in model.get_params().values()]


def trained(steps, precision="bfloat16"):
    return network().fit(X, Y, steps=steps, precision=precision, **FIT).wait()


def test_a_model_predicts_in_its_precision(on_device):
    model = nbnn.Sequential([nbnn.Input((32,)), L.Dense(24, use_bias=False)], seed=0)
    exact = model.predict(X)
    [weight] = model.get_params().values()

    model.precision = "bfloat16"

    x, w = (each.astype(BFLOAT16).astype(float) for each in (X, weight))
    assert_allclose(model.predict(X), x @ w.T, atol=2e-6)
    model.precision = "float32"
    assert_array_equal(model.predict(X), exact)


def test_fit_takes_the_models_precision_unless_it_is_given_one():
    model = network()
    model.precision = "bfloat16"
    overruled = model.clone()

    model.fit(X, Y, steps=12, **FIT).wait()
    run = overruled.fit(X, Y, steps=12, precision="float32", **FIT).wait()

    assert bits(model) == bits(trained(12).model) != bits(overruled) == bits(trained(12, None).model)
    assert trained(1).model.precision == "float32"
    assert 'precision="float32"' in run.to_code() and "precision" not in trained(1, None).to_code()
    for ours, exact in zip(model.get_params().values(), overruled.get_params().values(), strict=True):
        assert ours.dtype == np.float32
        assert np.abs(ours - exact).mean() < 2e-4


def test_rewind_fork_resume_and_code_keep_a_runs_precision(tmp_path):
    whole, half = trained(12), trained(6)
    expected, scope = bits(whole.model), {"model": network(), "x": X, "y": Y}
    half.save(tmp_path / "half.nbnnrun")

    exec(whole.to_code(), scope)

    assert bits(scope["run"].wait().model) == expected
    assert bits(whole.fork(6).wait().model) == expected
    assert bits(nbnn.resume(tmp_path / "half.nbnnrun", X, Y).wait().extend(steps=6).wait().model) == expected
    whole.rewind(6)
    assert bits(whole.model) == bits(half.model)
    whole.stop()


def test_files_copies_and_code_keep_a_models_precision(tmp_path):
    model, scope = network(), {}
    assert "precision" not in model.to_config()
    model.precision = "bfloat16"
    model.save(tmp_path / "model.nbnn")
    exec(model.to_code(), scope)

    copies = [nbnn.load(tmp_path / "model.nbnn"), model.clone(), pickle.loads(pickle.dumps(model)), scope["model"]]

    for each in [*copies, nbnn.from_config(model.to_config())]:
        assert each.precision == "bfloat16"
        assert_array_equal(each.predict(X), model.predict(X))


def test_a_run_says_where_it_gains_nothing(device_name):
    run = network(device_name).fit(X, Y, steps=8, precision="bfloat16", **FIT).wait()

    has_tensor_cores = device_name == "cuda" and driver.find().capability >= (8, 0)
    gains = has_tensor_cores or (device_name == "cpu" and host().multiplies_pairs)
    assert run.progress().log.count("gains no speed") == (not gains)


def test_tf32_on_a_cpu_is_float32_to_the_bit_and_the_run_says_so():
    images = np.random.default_rng(0).standard_normal((32, 12, 12, 16), np.float32)

    def run_in(precision):
        layers = [L.Conv2D(32, 3), L.BatchNormalization(), L.Reshape((10, 320)), L.GRU(16), L.Dense(16)]
        model = nbnn.Sequential([nbnn.Input((12, 12, 16)), *layers], 0, "cpu")
        return model.fit(images, Y[:32], steps=3, precision=precision, **FIT).wait()

    run = run_in("tf32")

    assert bits(run.model) == bits(run_in("float32").model)
    assert "computes in float32" in run.progress().log


@pytest.mark.parametrize("name", ["float16", "mixed_bfloat16", 16, ["bfloat16"]])
def test_another_precision_is_refused(name):
    model = network()
    with pytest.raises(ValueError, match='precision must be "float32", "tf32" or "bfloat16"'):
        model.precision = name
    with pytest.raises(ValueError, match='precision must be "float32", "tf32" or "bfloat16"'):
        model.fit(X, Y, precision=name, **FIT)
    with pytest.raises(nbnn.FormatError, match="precision must be"):
        nbnn.from_config(model.to_config() | {"precision": name})
