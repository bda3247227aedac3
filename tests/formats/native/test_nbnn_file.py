import gc
import hashlib
import json
import subprocess
import sys
import tracemalloc
import weakref
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal, assert_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import nbnn
from nbnn import FormatError, Input, Sequential, ShapeError
from nbnn import layers as L
from nbnn.backends.selection import choose
from tests.formats import models
from tests.formats.models import EVERY_MODEL, assert_same, inputs_for
from tests.layers.running import normal, randomize, run
from tests.support import assert_close

REFERENCE = choose("reference").device
RELEASED = Path(__file__).parents[2] / "data" / "nbnn"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.nbnn"


@pytest.mark.parametrize("make", EVERY_MODEL)
def test_every_model_round_trips_with_its_weights_and_state(make, path):
    model = make()
    randomize(model)
    run(REFERENCE, model, *inputs_for(model), training=True)

    model.save(path)
    other = nbnn.load(path)

    assert_same(REFERENCE, model, other)
    assert other.to_config() == model.to_config()
    for each in (model, other):
        each.reset()
    assert_equal(other.get_params(), model.get_params())


def test_other_tools_read_the_arrays_in_the_layouts_of_files(path):
    model = models.image_classifier()
    params = randomize(model)

    model.save(path)

    assert_equal(load_file(path), {**params, "private/bn1/seen": 1})


def test_the_checksum_is_as_documented(path):
    model = Sequential([Input((2,)), L.Dense(1, use_bias=False)])
    model.set_params({"dense1_weight": [[1, 2]]})

    model.save(path)

    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    hashed = metadata["nbnn.graph"].encode() + b"\0dense1_weight\0float32\0" + b"1,2\0" + b"\0\0\x80\x3f\0\0\0\x40"
    assert metadata["nbnn.checksum"] == f"xxh128:{xxhash.xxh3_128_hexdigest(hashed)}"
    config = model.to_config() | {"written_by": f"nbnn {version('nbnn')}"}
    config["layers"][0]["keys"] = {"weight": "dense1_weight"}
    assert (metadata["nbnn.version"], json.loads(metadata["nbnn.graph"])) == ("2", config)


def test_a_file_opens_after_automatic_names_have_changed(path, monkeypatch):
    model = Sequential([Input((2,)), L.Dense(3), L.BatchNormalization(), L.Dense(3)])
    params = randomize(model)
    model.save(path)
    monkeypatch.setattr(L.Dense, "prefix", "linear")
    monkeypatch.setattr(L.BatchNormalization, "prefix", "norm")

    other = nbnn.load(path)

    assert_equal(other.get_params()["linear2_weight"], params["dense2_weight"])
    assert other["norm1"].own_parameters["seen"].value == 1


def test_saving_twice_gives_the_same_bytes(path):
    model, written = models.shared_and_nested(), set()

    for _ in range(4):
        model.save(path)
        written.add(path.read_bytes())

    assert len(written) == 1


def test_saving_holds_only_a_few_arrays_at_a_time(path):
    model = Sequential([Input((256,)), *(L.Dense(256) for _ in range(32))])
    model.save(path)

    tracemalloc.start()
    model.save(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < path.stat().st_size / 4


@pytest.mark.parametrize("name", ["m.nbnn", "m.params", "m.safetensors"])
def test_loading_holds_each_array_once_and_lets_go_of_the_file(name, tmp_path):
    model, other = (Sequential([Input((300,)), *(L.Dense(300) for _ in range(8))], seed=seed) for seed in (0, 1))
    (model.save if name == "m.nbnn" else model.save_params)(path := tmp_path / name)

    tracemalloc.start()
    if name == "m.nbnn":
        other = nbnn.load(path)
    else:
        other.load_params(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < 1.2 * path.stat().st_size
    assert not [each for each in psutil.Process().open_files() if each.path == str(path)]
    path.write_bytes(b"")
    assert_equal(other.get_params(), model.get_params())
    assert_equal(other.predict(normal(2, 300)), model.predict(normal(2, 300)))


def test_arrays_that_the_user_has_read_are_copied_into_a_model(tmp_path):
    model = Sequential([Input((2,)), L.Dense(3)])
    params = randomize(model)
    model.save_params(tmp_path / "m.params")
    arrays = {key[4:]: each for key, each in nbnn.read_params(tmp_path / "m.params").items()}

    model.set_params(arrays)
    arrays["dense1_weight"][:] = 0

    assert_equal(model.get_params(), params)


@pytest.mark.parametrize(("kind", "hashed"), [("xxh128", xxhash.xxh3_128), ("sha256", hashlib.sha256)])
def test_a_change_in_a_large_array_is_found_by_either_kind_of_checksum(path, kind, hashed):
    Sequential([Input((1500,)), L.Dense(1500), L.Dense(2)]).save(path)
    with safe_open(path, "numpy") as file:
        metadata, arrays = file.metadata(), {key: each.copy() for key, each in load_file(path).items()}
    digest = hashed(metadata["nbnn.graph"].encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"\0{key}\0float32\0{','.join(map(str, array.shape))}\0".encode() + array.tobytes())
    save_file(arrays, path, metadata | {"nbnn.checksum": f"{kind}:{digest.hexdigest()}"})
    whole = bytearray(path.read_bytes())
    nbnn.load(path)

    whole[-20_000] ^= 1
    path.write_bytes(whole)

    with pytest.raises(FormatError, match="do not match its checksum"):
        nbnn.load(path)


def test_the_weights_of_a_dropped_model_are_freed_before_the_next_is_read(path):
    Sequential([Input((1500,)), L.Dense(1500)]).save(path)
    gc.collect()
    first = weakref.ref(nbnn.load(path).all_parameters()[0].value.base)

    nbnn.load(path)

    assert first() is None


def test_a_checksum_of_an_unknown_kind_is_refused(path):
    Sequential([Input((2,)), L.Dense(2)]).save(path)
    path.write_bytes(path.read_bytes().replace(b"xxh128:", b"xxh256:"))

    with pytest.raises(FormatError, match=r"kind 'xxh256'.*later nbnn"):
        nbnn.load(path)


def test_save_waits_for_the_run_and_keeps_what_fit_learned(path):
    x, y = normal(12, 3), np.array(["ox", "éft", "ant"] * 4)
    model = Sequential([Input((3,)), L.BatchNormalization(), L.Dense(3)], device="reference")

    def spread(y_true, y_pred):
        return abs(y_pred)

    model.fit(x, y, loss="cross_entropy", metrics=["accuracy", spread], epochs=5)
    model.save(path)
    other = nbnn.load(path, device="reference")

    assert other.class_names == {"dense1": ["ant", "ox", "éft"]}
    assert other.evaluate(x, y) == model.evaluate(x, y, metrics=["accuracy"])


def test_own_layers_train_alike_where_their_classes_are_not_defined(path, tmp_path):
    model = models.own_layers()
    model.device = "cpu"
    model.save(path)
    np.savez(tmp_path / "data.npz", x=normal(10, 2, 2, 3), y=normal(10, 3))
    training = "model.fit(**np.load(folder / 'data.npz'), loss='mse', epochs=2, batch_size=4, seed=0)"
    script = f"""
import pathlib, sys, numpy as np, nbnn
folder = pathlib.Path(sys.argv[1])
model = nbnn.load(folder / "m.nbnn", device="cpu")
{training}
model.save_params(folder / "trained.params")
model.summary()
"""

    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)

    model.fit(normal(10, 2, 2, 3), normal(10, 3), loss="mse", epochs=2, batch_size=4, seed=0)
    assert_equal(
        {key[4:]: each for key, each in nbnn.read_params(tmp_path / "trained.params").items()}, model.get_params()
    )
    assert "Gated" in done.stdout


def test_a_version_1_file_still_opens():
    model = nbnn.load(RELEASED / "version1.nbnn", device="reference")
    expected = np.load(RELEASED / "version1.expected.npz")
    x = [expected[name] for name in model.input_names]

    for name, y in zip(model.output_names, model.predict(x), strict=True):
        assert_close(y, expected[name])
    trained = run(REFERENCE, model, *x, training=True, dy=np.ones_like(expected["training"]))
    assert_close(trained.y, expected["training"])
    assert_close(trained.param_grads["gated1_weight"], expected["gradient"])


@pytest.mark.parametrize("kind", ["imported", "shapeless", "cut"])
def test_version_1_files_of_other_kinds_still_open(kind):
    model = nbnn.load(RELEASED / f"version1.{kind}.nbnn", device="reference")
    expected = dict(np.load(RELEASED / f"version1.{kind}.expected.npz"))
    x, y = expected.pop("x"), expected.pop("y")

    assert_close(nbnn.CachedOp(model)(x)[0], y)
    assert_equal(model.get_params(), expected)
    assert model.label_names == ([] if kind == "cut" else ["softmax_label"])


def test_a_version_1_file_with_layers_for_tables_sequences_and_images_still_opens():
    model = nbnn.load(RELEASED / "version1.families.nbnn", device="reference")
    expected = np.load(RELEASED / "version1.families.expected.npz")
    x = {name: expected[name] for name in model.input_names}

    outputs = model.predict(x | {"row": pd.DataFrame({"size": x["row"][:, 0], "shape": ["flat", "round", "odd"]})})

    assert model.output_names == ["table", "words", "picture", "loop", "encoded", "looked_up"]
    for name, y in zip(model.output_names, outputs, strict=True):
        assert_close(y, expected[name])


def test_load_takes_params_and_other_input_shapes(path, tmp_path):
    model = Sequential([Input((5, 5, 2), name="image"), L.Conv2D(3, 2)])
    params = randomize(model)
    model.save(path)
    model.save_params(tmp_path / "m.params")
    (tmp_path / "m.json").write_text(json.dumps(model.to_config()))

    for given_params in (tmp_path / "m.params", params, nbnn.read_params(tmp_path / "m.params")):
        assert_equal(nbnn.load(tmp_path / "m.json", given_params).get_params(), params)
    assert nbnn.load(path, input_shapes={"image": (1, 9, 7, 2)}).output.shape == (None, 8, 6, 3)
    with pytest.raises(ShapeError, match="the inputs are: image"):
        nbnn.load(path, input_shapes={"data": (1, 9, 7, 2)})
    with pytest.raises(ShapeError, match='"image" needs positive sizes'):
        nbnn.load(path, input_shapes={"image": 5})
    with pytest.raises(FormatError, match=r"the graph needs \(3, 4, 2, 2\)"):
        nbnn.load(path, input_shapes={"image": (1, 5, 5, 4)})


def test_a_model_that_cannot_be_saved_leaves_the_old_file(path):
    path.write_bytes(b"old")
    model = Sequential([Input((2,)), L.Activation(lambda x: x + np.random.default_rng().random())])

    with pytest.raises(FormatError, match='was not saved: The activation of "activation1" cannot be written'):
        model.save(path)

    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]


def test_files_of_other_kinds_are_explained(path):
    nbnn.write_params(path, {"a": np.ones(1, np.float32)})
    with pytest.raises(FormatError, match=r"it is a \.params file"):
        nbnn.load(path)

    save_file({"a": np.ones(1)}, path)
    with pytest.raises(FormatError, match="holds no nbnn model"):
        nbnn.load(path)

    save_file({}, path, {"nbnn.version": "3", "nbnn.graph": "", "nbnn.checksum": ""})
    with pytest.raises(FormatError, match="Upgrade nbnn"):
        nbnn.load(path)


def test_a_cut_or_flipped_file_is_refused_by_name(path):
    model = Sequential([Input((2,)), L.Dense(3), L.BatchNormalization()], seed=0)
    model.save(path)
    whole = path.read_bytes()

    @settings(max_examples=400, deadline=None, derandomize=True, database=None)
    @given(st.integers(0, len(whole) - 1), st.none() | st.integers(0, 7))
    def check(place, bit):
        flipped = b"" if bit is None else bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :]
        path.write_bytes(whole[:place] + flipped)
        with pytest.raises(FormatError, match=r"m\.nbnn"):
            nbnn.load(path)

    check()


def test_large_constants_are_arrays_of_the_file_and_not_text(path):
    models.arithmetic().save(path)

    (table,) = load_file(path).values()

    assert_array_equal(table, normal(30, 3))
