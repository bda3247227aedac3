"""`names=`, and PyTorch's state dicts in `set_params`."""

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import nbnn
from nbnn import layers as L
from tests.api.resnets import torch_scores
from tests.formats.torch.test_pytorch_weights import IMAGES, chain, narrow, state_of, twins
from tests.support import assert_close


def attention():
    return nn.ModuleDict({"key": nn.Linear(4, 4), "query": nn.Linear(4, 4), "out": nn.Linear(4, 2)})


def test_a_state_dict_is_matched_as_a_file_is():
    (model := narrow()).set_params(state_of())
    (other_head := narrow(classes=3)).set_params(state_of(), partial=True)

    assert_close(model.predict(IMAGES), torch_scores(state_of(), IMAGES))
    assert_close(other_head.get_params()["bn1_gamma"], state_of()["bn1.weight"])


def test_a_flattened_map_and_a_transposed_convolution_keep_pytorchs_meaning():
    convolutions = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.ConvTranspose2d(4, 4, 3)]
    theirs, x = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(100, 2)), torch.randn(2, 3, 5, 5)
    model = chain(L.Conv2D(4, 3, activation="relu"), L.Conv2DTranspose(4, 3), L.Flatten(), L.Dense(2), shape=(5, 5, 3))

    model.set_params(dict(theirs.named_parameters()))

    assert_close(model.predict(x.permute(0, 2, 3, 1).numpy()), theirs(x).detach())


@pytest.mark.parametrize(
    "names",
    [
        {"query": "dense1", "key": "dense2", "out": "dense3"},
        {"out": "dense3"}
        | {f"{old}.{role}": f"dense{i}_{role}" for i, old in ((1, "query"), (2, "key")) for role in ("weight", "bias")},
        lambda name: name.replace("query", "dense1").replace("key", "dense2").replace("out", "dense3"),
    ],
)
def test_names_settle_what_is_in_doubt(names, tmp_path):
    theirs, x, from_file, from_dict = attention(), torch.randn(3, 4), twins(), twins()
    save_file(theirs.state_dict(), path := tmp_path / "a.safetensors")

    assert from_file.preview_params(path, names=names).renamed["query.bias"] == "dense1_bias"
    from_file.load_params(path, names=names)
    from_dict.set_params(theirs.state_dict(), names=names)

    for model in (from_file, from_dict):
        assert_close(model.predict(x.numpy()), theirs.out(theirs.query(x) - theirs.key(x)).detach())


def test_names_leave_arrays_out_and_serve_for_nbnns_own_too():
    source, model = chain(L.Dense(3, name="old"), L.Dense(2, name="top")), chain(L.Dense(3, name="new"))
    source.set_params({"old_bias": [1, 2, 3]}, partial=True)

    model.set_params(source.get_params(), names={"old": "new", "top": None})

    assert model.get_params()["new_bias"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        ({"dense1": "key"}, ValueError, "these are not: dense1"),
        ({"key": "query"}, ValueError, 'several arrays the name "query.weight"'),
        (["key"], TypeError, "a dict or a function"),
        (len, TypeError, "a name or None"),
        ({"key": "dense1", "query": "dense3"}, nbnn.ShapeError, "another shape"),
    ],
)
def test_mistakes_in_names_are_refused(names, error, message):
    with pytest.raises(error, match=message):
        twins().set_params(attention().state_dict(), names=names)
