import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from numpy.testing import assert_array_equal, assert_equal

import nbnn
from nbnn import layers as L


def network(seed=0, units=3, head="head"):
    layers = [nbnn.Input((4,)), L.Dense(5, name="body"), L.BatchNormalization(name="bn"), L.Dense(units, name=head)]
    return nbnn.Sequential(layers, seed=seed, device="reference")


def train(model, **settings):
    x = np.random.default_rng(0).normal(size=(16, 4))
    return model.fit(x, x[:, :3], loss="mse", **settings)


@pytest.mark.parametrize("suffix", [".params", ".safetensors", ".nbnn"])
def test_a_file_is_loaded_by_its_contents_whatever_its_name(suffix, tmp_path):
    source, target, path = network(0), network(1), tmp_path / f"weights{suffix}"
    train(source)
    (source.save if suffix == ".nbnn" else source.save_params)(path)
    path = path.rename(tmp_path / "weights.bin")

    assert target.preview_params(path).fits
    target.load_params(path)

    assert_equal(target.get_params(), source.get_params())


def test_safetensors_hold_the_bare_names_for_other_tools(tmp_path):
    (model := network()).save_params(tmp_path / "a.safetensors")

    assert_equal(safetensors.numpy.load_file(tmp_path / "a.safetensors"), model.get_params())


def test_weights_alone_are_not_passed_off_as_a_whole_model(tmp_path):
    with pytest.raises(ValueError, match=r"model\.save\b"):
        network().save_params(tmp_path / "a.nbnn")


def test_bfloat16_from_pytorch_loads_under_dotted_names(tmp_path):
    theirs = torch.nn.ModuleDict({"fc": torch.nn.Linear(4, 3)}).bfloat16()
    safetensors.torch.save_file(theirs.state_dict(), path := tmp_path / "a.safetensors")
    model = nbnn.Sequential([nbnn.Input((4,)), L.Dense(3, name="fc")])

    assert model.preview_params(path).renamed == {"fc.weight": "fc_weight", "fc.bias": "fc_bias"}
    model.load_params(path)

    assert_array_equal(model.get_params()["fc_weight"], theirs.fc.weight.detach().float().numpy())


@pytest.mark.parametrize("method", ["load_params", "preview_params"])
def test_a_cut_safetensors_file_is_named(method, tmp_path):
    network().save_params(path := tmp_path / "cut.safetensors")
    path.write_bytes(path.read_bytes()[:-5])

    with pytest.raises(nbnn.FormatError, match=r"cut\.safetensors"):
        getattr(network(), method)(path)


def test_a_preview_sorts_every_name(tmp_path):
    arrays = network(units=7).get_params()
    del arrays["head_bias"]
    nbnn.write_params(tmp_path / "a.params", arrays | {"stray": np.zeros(2)})

    preview = network().preview_params(tmp_path / "a.params")

    assert preview.matched == ["body_weight", "body_bias", "bn_gamma", "bn_beta", "bn_moving_mean", "bn_moving_var"]
    assert (preview.missing, preview.unused, preview.fits) == (["head_bias"], ["stray"], False)
    assert preview.other_shape == {"head_weight": ((7, 5), (3, 5))}
    assert "head_weight is (7, 5), not (3, 5)" in repr(preview)


def test_a_preview_neither_initialises_nor_waits(tmp_path):
    network().save_params(path := tmp_path / "a.params")
    model = network()

    model.preview_params(path)
    assert all(parameter.value is None for parameter in model.all_parameters())

    run = train(model, steps=10**9)
    assert model.preview_params(path).fits
    run.stop()


def test_undoing_a_load_leaves_no_trace_in_later_training(tmp_path):
    network(1).save_params(path := tmp_path / "a.params")
    model, untouched = network(), network()
    train(model), train(untouched)

    model.load_params(path)
    model.predict(np.ones((1, 4)))
    model.undo_load()

    train(model), train(untouched)
    assert_equal(model.get_params(), untouched.get_params())
    with pytest.raises(ValueError, match="no load to undo"):
        model.undo_load()


def test_undoing_a_load_does_not_drop_training_unasked(tmp_path):
    network(1).save_params(path := tmp_path / "a.params")
    (model := network()).load_params(path)
    train(model)

    with pytest.raises(nbnn.TrainingError, match="discard_training=True"):
        model.undo_load()
    model.undo_load(discard_training=True)

    assert_equal(model.get_params(), network().get_params())


def test_a_load_is_undone_across_an_edit_only_if_that_kept_the_parameters(tmp_path):
    network(1).save_params(path := tmp_path / "a.params")
    (model := network()).load_params(path)
    model["body"].configure(activation="relu")
    model["head"].configure(units=7)

    with pytest.raises(ValueError, match="changed since the load"):
        model.undo_load()
    model.undo()
    model.undo_load()

    assert_equal(model.get_params(), network().get_params())
