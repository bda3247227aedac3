from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from safetensors.torch import load_file, save_file
from torch import nn

import nbnn
from nbnn import layers as L
from tests.api.resnets import pretrained, random_state, resnet, torch_scores
from tests.support import assert_close

IMAGES = np.random.default_rng(0).normal(size=(2, 64, 64, 3)).astype(np.float32)
state_of = cache(random_state)


@pytest.fixture
def saved(tmp_path):
    def save(state):
        save_file(state, path := tmp_path / "model.safetensors")
        return path

    return save


def narrow(depth=18, naming="dots", **settings):
    return resnet(depth, naming, width=4, device="reference", **settings)


def chain(*layers, shape=(4,)):
    return nbnn.Sequential([nbnn.Input(shape), *layers], seed=0, device="reference")


@pytest.mark.wide
@pytest.mark.parametrize(("depth", "naming", "device"), [(18, "dots", "cpu"), (50, "dots", "reference")])
def test_timms_resnets_compute_what_pytorch_does(depth, naming, device, caplog):
    model, path = resnet(depth, naming, device=device), pretrained(depth)
    caplog.clear()

    model.load_params(path)

    assert_allclose(model.predict(IMAGES), torch_scores(load_file(path), IMAGES), rtol=0, atol=1e-4)
    assert not caplog.text


@pytest.mark.parametrize("naming", ["underscores", "nested"])
def test_layers_are_found_by_their_names(naming, saved):
    model, path = narrow(18, naming), saved(state := state_of())

    preview = model.preview_params(path)
    model.load_params(path)

    assert preview.fits
    assert set(preview.ignored) == {name for name in state if "num_batches" in name} == state.keys() - preview.renamed
    assert_close(model.predict(IMAGES), torch_scores(state, IMAGES))


def test_a_prefix_in_the_file_and_a_wrapper_around_the_model_do_not_matter(saved):
    inner = narrow()
    inner.given_name = "base"
    model = chain(inner, shape=(64, 64, 3))

    model.load_params(saved({f"module.{name}": value for name, value in state_of().items()}))

    assert_close(model.predict(IMAGES), torch_scores(state_of(), IMAGES))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_widened(dtype, saved):
    state = {name: value.to(dtype) if value.ndim else value for name, value in state_of().items()}

    (model := narrow()).load_params(saved(state))

    assert_array_equal(model.get_params()["layer2.0.downsample.1_gamma"], state["layer2.0.downsample.1.weight"].float())


def test_a_head_of_another_size_stays_new_in_a_partial_load(saved, caplog):
    model, path, head = narrow(classes=5), saved(state_of()), "fc"
    before = model.get_params()

    with pytest.raises(nbnn.FormatError, match="partial=True"):
        model.load_params(path)
    model.load_params(path, partial=True)

    assert [name for name, value in model.get_params().items() if (value == before[name]).all()] == [
        f"{head}_weight",
        f"{head}_bias",
    ]
    assert f"Not loaded: {head}_weight; {head}_bias" in caplog.text


def test_another_size_inside_the_model_is_refused_even_in_a_partial_load(saved):
    state = state_of() | {"layer1.0.conv1.weight": torch.zeros(5, 4, 3, 3)}

    with pytest.raises(nbnn.FormatError, match=r"layer1.0.conv1_weight is \(5, 4, 3, 3\)"):
        narrow().load_params(saved(state), partial=True)


def test_a_head_with_a_new_name_does_not_get_the_old_weights(saved):
    model = narrow()
    model = nbnn.Model(model.inputs, L.Dense(1000, name="new_fc")(model["features"].output))

    assert model.preview_params(saved(state_of())).missing == ["new_fc_weight", "new_fc_bias"]


def test_unnamed_layers_are_not_matched_by_their_place(saved):
    model = narrow(18, "automatic")

    with pytest.raises(nbnn.FormatError, match=r"(?s)from_torch.*names="):
        model.load_params(saved(state_of()))

    assert all(parameter.value is None for parameter in model.all_parameters())


def twins():
    x = nbnn.Input((4,))
    return nbnn.Model(x, L.Dense(2)(L.Dense(4)(x) - L.Dense(4)(x)), device="reference")


@pytest.mark.parametrize("names", [("key", "query"), ("branch1", "branch2")])
def test_alike_layers_side_by_side_are_not_guessed_at(names, saved):
    theirs = nn.ModuleDict({**{name: nn.Linear(4, 4) for name in names}, "out": nn.Linear(4, 2)})

    with pytest.raises(nbnn.FormatError, match="dense1_weight"):
        twins().load_params(saved(theirs.state_dict()))


def test_a_bias_that_the_file_lacks_is_named(saved):
    path = saved(nn.Sequential(nn.Linear(4, 3, bias=False), nn.BatchNorm1d(3)).state_dict())

    preview = chain(L.Dense(3, name="0"), L.BatchNormalization(name="1")).preview_params(path)

    assert (preview.missing, preview.unused) == (["0_bias"], [])


def test_keras_defaults_that_change_the_result_are_pointed_out(saved, caplog):
    path = saved(nn.Sequential(nn.Conv2d(3, 2, 3, 2, 1), nn.BatchNorm2d(2), nn.Conv2d(2, 2, 3, 1, 1)).state_dict())
    same = {"padding": "same"}
    layers = [L.Conv2D(2, 3, 2, **same, name="0"), L.BatchNormalization(name="1"), L.Conv2D(2, 3, **same, name="2")]
    layers.append(L.MaxPooling2D(3, 2, **same))
    model = chain(*layers, L.MaxPooling2D(2, **same), shape=(8, 8, 3))

    model.load_params(path)

    epsilon, padding = model.preview_params(path).warnings
    assert ("epsilon=1e-5" in epsilon, epsilon.endswith(": 1"), padding.endswith(": 0; pool1")) == (True,) * 3
    assert caplog.messages[-2:] == [epsilon, padding]


def test_tensors_that_numpy_refuses_are_taken():
    theirs, model = nn.Linear(4, 2).bfloat16(), chain(L.Dense(2))

    model.set_params({"dense1_weight": theirs.weight, "dense1_bias": theirs.bias})

    assert_equal(model.get_params()["dense1_weight"], theirs.weight.detach().float().numpy())


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_is_refused_with_the_way_round(zipped, tmp_path):
    torch.save(nn.Linear(4, 2).state_dict(), path := tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)

    with pytest.raises(nbnn.FormatError, match=r"(?s)a\.pth.*set_params\(torch\.load"):
        chain(L.Dense(2)).load_params(path)


def test_a_dict_is_sent_to_set_params():
    with pytest.raises(TypeError, match="set_params"):
        chain(L.Dense(2)).load_params(nn.Linear(4, 2).state_dict())


def test_a_child_module_may_be_part_of_one_layer(saved):
    class Projected(nbnn.Layer):
        def build(self, x):
            return x @ self.param("in_proj_weight", (12, 4)).T[:, :4] @ self.param("out_proj_weight", (4, 4)).T

    path = saved(nn.ModuleDict({"attention": nn.MultiheadAttention(4, 1, bias=False)}).state_dict())

    assert chain(Projected(name="attention")).preview_params(path).renamed == {
        "attention.in_proj_weight": "attention_in_proj_weight",
        "attention.out_proj.weight": "attention_out_proj_weight",
    }
