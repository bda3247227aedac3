"""Weights bring along the vocabularies, columns and classes that they were trained with."""

import gc
import os
import subprocess
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal

import nbnn
from nbnn import layers as L
from tests.support import assert_close

RANDOM = np.random.default_rng(0)
OLD = pd.DataFrame({"size": RANDOM.normal(size=30), "age": RANDOM.normal(5, size=30), "hue": list("bcd") * 10})
LABELS = np.where(OLD.hue == "c", "yes", "no")
SUFFIXES = ["params", "safetensors", "nbnn"]


def chain(*layers):
    return nbnn.Sequential(layers, seed=0, device="reference")


def encoding(frame=OLD, units=2):
    return chain(L.TableEncoder(frame), L.Dense(3, "tanh", name="hidden"), L.Dense(units, name="out"))


def looking_up(vocabulary=None, lookup=L.StringLookup, dtype="string"):
    x = nbnn.Input((1,), dtype=dtype)
    return chain(x, lookup(vocabulary=vocabulary, output_mode="one_hot", name="words"), L.Dense(2, name="out"))


def fitted(model, x=OLD, y=LABELS):
    model.fit(x, y, loss="cross_entropy", steps=2).wait()
    return model


@pytest.fixture
def saved(tmp_path):
    def save(model, suffix="params"):
        (model.save if suffix == "nbnn" else model.save_params)(path := tmp_path / f"m.{suffix}")
        return path

    return save


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "other",
    [OLD.assign(hue=list("abc") * 10), OLD.assign(hue=list("abcde") * 6), OLD[["hue", "age", "size"]]],
    ids=["others", "more", "reordered"],
)
def test_a_load_restores_the_categories_and_the_classes(saved, suffix, other):
    model, rebuilt = fitted(encoding()), encoding(other)
    path = saved(model, suffix)

    preview = rebuilt.preview_params(path)
    assert (preview.fits, preview.restored) == (True, ["table_encoder1"])
    assert rebuilt.layers[0].columns == L.TableEncoder(other).columns
    rebuilt.load_params(path)

    assert_close(rebuilt.predict(OLD), model.predict(OLD))
    assert (rebuilt.classes, rebuilt.edits) == (["no", "yes"], [])


@pytest.mark.parametrize("vocabulary", [None, ["d", "c", "b"], ["z"]])
def test_a_load_restores_a_vocabulary(saved, vocabulary):
    model, rebuilt = fitted(looking_up(["b", "c", "d"]), OLD[["hue"]]), looking_up(vocabulary)

    rebuilt.load_params(saved(model))

    assert_close(rebuilt.predict(OLD), model.predict(OLD))


def test_each_of_several_lookups_gets_its_own_vocabulary(saved):
    def paired(first, second, flipped):
        inputs = [nbnn.Input((1,), dtype="int32") for _ in range(2)]
        lookups = [L.IntegerLookup(vocabulary=each, output_mode="one_hot") for each in (first, second)]
        y = L.Dense(2)(L.concatenate([lookup(x) for lookup, x in zip(lookups, inputs, strict=True)]))
        return nbnn.Model(inputs[::-1] if flipped else inputs, y, device="reference")

    model, rebuilt, ids = paired([1, 2], [7, 8], False), paired([2, 1], [8, 7], True), pd.DataFrame({"u": [1], "v": 8})
    model.columns = {"input1": ["u"], "input2": ["v"]}

    rebuilt.load_params(saved(model))

    assert_close(rebuilt.predict(ids), model.predict(ids))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_load_replaces_the_columns_and_classes_of_an_earlier_fit(saved, suffix):
    def plain():
        return chain(nbnn.Input((2,)), L.Dropout(0.1), L.Dense(2), L.Softmax())

    model, other = fitted(plain(), OLD[["size", "age"]]), fitted(plain(), OLD[["age", "size"]], np.char.upper(LABELS))

    other.load_params(saved(model, suffix))

    assert_close(other.predict(OLD), model.predict(OLD))
    assert other.classes == ["no", "yes"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("starts", [(1.8e9, 0), (0, 1.8e9), (1.8e9, 1.7e9)])
def test_a_load_and_its_undo_centre_timestamps_exactly(saved, suffix, starts):
    frames = [pd.DataFrame({"t": start + np.arange(30.0)}) for start in starts]
    model, other = (chain(L.TableEncoder(frame)) for frame in frames)
    for each, frame in zip((model, other), frames, strict=True):
        each.layers[0].adapt(frame)
    expected = (np.arange(30)[:, None] - 14.5) / np.arange(30).std()

    other.load_params(saved(model, suffix))
    assert_close(other.predict(frames[0]), expected)
    other.undo_load()

    assert_close(other.predict(frames[1]), expected)


def test_undoing_a_load_brings_back_the_categories_and_the_classes(saved):
    frame = OLD.assign(hue=list("abcde") * 6)
    model = fitted(encoding(frame), frame, np.char.upper(LABELS))
    before = model.predict(frame)

    model.load_params(saved(fitted(encoding())))
    model.undo_load()

    assert_array_equal(model.predict(frame), before)
    assert model.classes == ["NO", "YES"]


def test_a_load_does_not_keep_its_model_alive(saved):
    model = encoding(OLD.assign(hue="a"))
    model.load_params(saved(fitted(encoding())))

    alive = weakref.ref(model)
    del model
    gc.collect()

    assert alive() is None


def test_a_new_head_gets_no_classes_from_a_partial_load(saved):
    model, tuned = fitted(encoding()), encoding(OLD.assign(hue="a"), units=5)

    tuned.load_params(saved(model), partial=True)

    assert_close(tuned.activations(OLD)["hidden"], model.activations(OLD)["hidden"])
    assert tuned.classes is None


def test_the_note_follows_other_names(saved):
    model = fitted(looking_up(["b", "c", "d"]), OLD[["hue"]])
    lookup = L.StringLookup(output_mode="one_hot")
    other = chain(nbnn.Input((1,), dtype="string"), lookup, L.Dense(2, name="scores"))

    other.load_params(saved(model), names={"out": "scores"})

    assert_array_equal(other.predict_classes(OLD), model.predict_classes(OLD))


def test_a_load_of_later_layers_leaves_the_categories_alone(saved):
    other = encoding(OLD.assign(hue=list("abc") * 10))

    other.load_params(saved(fitted(encoding())), names={"hidden": None, "table_encoder1": None}, partial=True)

    assert (other.layers[0].columns["hue"], other.classes) == (("a", "b", "c"), ["no", "yes"])


def test_categories_do_not_change_under_weights_that_stay(saved):
    frame = OLD.assign(hue=list("abc") * 10)
    model = encoding(frame)
    sibling = fitted(nbnn.Model(model.inputs, L.Dense(2, name="side")(model.layers[0].output)), frame)
    path, before = saved(fitted(encoding())), sibling.predict(frame)

    with pytest.raises(nbnn.FormatError, match=r"other categories.*side_weight"):
        model.load_params(path)

    assert not model.preview_params(path).fits
    assert_array_equal(sibling.predict(frame), before)


def test_weights_from_behind_another_kind_of_lookup_are_refused(saved):
    with pytest.raises(nbnn.FormatError, match="trained behind other layers"):
        looking_up([1, 2, 3], L.IntegerLookup, "int32").load_params(saved(looking_up(["b", "c", "d"])))


def test_columns_that_the_model_has_no_room_for_are_refused(saved):
    with pytest.raises(nbnn.FormatError, match="which the model cannot take"):
        encoding(OLD[["size", "hue"]]).load_params(saved(fitted(encoding())))


def test_dicts_of_parameters_carry_the_note(tmp_path):
    model, others = fitted(encoding()), [encoding(OLD.assign(hue=list("abc") * 10)) for _ in range(3)]
    nbnn.write_params(path := tmp_path / "m.params", model.get_params())

    others[0].set_params(model.get_params())
    others[1].set_params(nbnn.read_params(path))
    others[2].load_params(path)

    for other in others:
        assert_close(other.predict(OLD), model.predict(OLD))


def test_a_module_writes_the_note_and_refuses_other_categories(tmp_path):
    model, path = fitted(encoding()), tmp_path / "m.params"
    nbnn.Module(model, [(None, 3)]).save_params(path)
    alike, other = encoding(), encoding(OLD.assign(hue=list("abc") * 10))

    nbnn.Module(alike, [(None, 3)]).load_params(path)
    with pytest.raises(nbnn.FormatError, match="other categories"):
        nbnn.Module(other, [(None, 3)]).load_params(path)

    assert_array_equal(alike.predict_classes(OLD), model.predict_classes(OLD))


def test_an_export_for_mxnet_has_the_note(tmp_path):
    model, other = fitted(encoding()), encoding(OLD.assign(hue=list("abc") * 10))
    symbol, params = model.export_mxnet(tmp_path / "m")

    other.load_params(params)

    assert_close(other.predict(OLD), model.predict(OLD))
    assert_close(nbnn.load(symbol, params, device="reference").predict(model.encode(OLD)), model.predict(OLD))


def test_a_file_that_is_cut_anywhere_in_its_note_is_refused(saved, tmp_path):
    whole = saved(fitted(encoding())).read_bytes()
    start = whole.index(b"nbnn.note")

    for end in (start, start + 20, len(whole) - 1):
        (path := tmp_path / "cut.params").write_bytes(whole[:end])
        with pytest.raises(nbnn.FormatError, match="no note of that length"):
            encoding().load_params(path)


@pytest.mark.skipif("NBNN_MXNET_PYTHON" not in os.environ, reason="needs real MXNet")
def test_mxnet_takes_a_file_with_a_note_for_a_checkpoint(tmp_path):
    model = fitted(chain(nbnn.Input((2,), name="data"), L.Dense(2)), OLD[["size", "age"]])
    model.export_mxnet(tmp_path / "m")
    model.save_params(tmp_path / "m-0000.params")
    code = """import mxnet as mx, numpy as np
module = mx.mod.Module(mx.model.load_checkpoint("m", 0)[0], label_names=None)
module.bind([("data", (1, 2))], for_training=False)
module.load_params("m-0000.params")
block = mx.gluon.SymbolBlock.imports("m-symbol.json", ["data"], "m-0000.params")
np.save("y.npy", [module.predict(mx.nd.ones((1, 2))).asnumpy(), block(mx.nd.ones((1, 2))).asnumpy()])"""

    subprocess.run([Path(os.environ["NBNN_MXNET_PYTHON"]).absolute(), "-c", code], cwd=tmp_path, check=True)

    assert_close(np.load(tmp_path / "y.npy"), [model.predict(np.ones((1, 2)))] * 2)


def on_a_map(*head):
    stack = [nbnn.Input((3, 3, 2)), L.Conv2D(3, 2), L.Flatten()]
    return nbnn.Sequential([*stack, nbnn.Sequential([*head, L.BatchNormalization(), L.Dense(2)])], device="reference")


MAPS = RANDOM.normal(size=(4, 3, 3, 2)).astype("f")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("head", [[], [(12,)]], ids=["without an input", "with one"])
def test_the_weights_of_a_head_with_its_own_input_load_into_either_kind(saved, suffix, head):
    model, other = fitted(on_a_map(nbnn.Input((12,))), MAPS, np.arange(4) % 2), on_a_map(*map(nbnn.Input, head))

    other.load_params(saved(model, suffix))

    assert_close(other.predict(MAPS), model.predict(MAPS))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_head_with_its_own_input_takes_the_weights_of_one_without(saved, suffix):
    model, other = on_a_map(), on_a_map(nbnn.Input((12,)))

    other.load_params(saved(model, suffix))

    assert_close(other.predict(MAPS), model.predict(MAPS))


def test_a_file_without_a_note_is_refused_where_the_code_of_the_head_is_not_known(saved):
    model, other = on_a_map(), nbnn.from_config(on_a_map(nbnn.Input((12,))).to_config())

    with pytest.raises(nbnn.FormatError, match="channels-first or as they arrive"):
        other.load_params(saved(model))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_file_of_a_head_loads_through_the_model_around_it(saved, suffix):
    head, model = chain(nbnn.Input((12,)), L.BatchNormalization(), L.Dense(2)), on_a_map(nbnn.Input((12,)))

    model.load_params(saved(head, suffix), partial=True)

    assert_equal(model.layers[-1].get_params(), head.get_params())


def test_the_file_of_a_plain_model_ends_with_its_names_and_keeps_its_mark_when_copied(saved, tmp_path):
    path = saved(chain(nbnn.Input((2,)), L.Dense(1, name="out")))

    nbnn.write_params(tmp_path / "copy.params", nbnn.read_params(path))

    assert path.read_bytes()[8:16] == bytes(8)
    assert path.read_bytes().endswith(b"arg:out_bias")
    assert (tmp_path / "copy.params").read_bytes() == path.read_bytes()


NEW = OLD.assign(hue=list("xyyzzz") * 5)


def loaded_into_a_new_one(model, saved):
    (other := looking_up()).load_params(saved(model))
    return other


@pytest.mark.parametrize(
    "copied",
    [
        lambda model, saved: model,
        lambda model, saved: model.clone(),
        lambda model, saved: nbnn.load(saved(model, "nbnn"), device="reference"),
        loaded_into_a_new_one,
    ],
    ids=["itself", "clone", "saved", "loaded"],
)
def test_a_fit_after_a_reset_finds_its_own_vocabulary(saved, copied):
    model = copied(fitted(looking_up(), OLD[["hue"]]), saved)

    model.reset()
    fitted(model, NEW[["hue"]])

    assert model["words"].vocabulary == ("z", "y", "x")
    assert_equal(model.get_params(), fitted(looking_up(), NEW[["hue"]]).get_params())


@pytest.mark.parametrize("choose", ["adapt", "set_vocabulary"])
def test_a_vocabulary_of_the_users_outlasts_a_reset(choose):
    model = fitted(looking_up(), OLD[["hue"]])
    getattr(model["words"], choose)(["d", "c", "b"])

    model.reset()

    assert fitted(model, NEW[["hue"]])["words"].vocabulary == ("d", "c", "b")


def test_a_vocabulary_stays_while_any_model_has_weights_for_it():
    model = fitted(looking_up(), OLD[["hue"]])
    assert fitted(model, NEW[["hue"]])["words"].vocabulary == ("d", "c", "b")
    other = fitted(nbnn.Model(model.input, L.Dense(2)(model["words"].output), device="reference"), OLD[["hue"]])
    before = other.predict(OLD)

    model.reset()
    fitted(model, NEW[["hue"]])

    assert_array_equal(other.predict(OLD), before)
