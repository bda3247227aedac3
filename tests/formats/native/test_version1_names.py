"""Files of format version 1 keep their columns, classes and order of features."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nbnn
from nbnn import layers as L
from tests.support import assert_close

RELEASED = Path(__file__).parents[2] / "data" / "nbnn"
FRAMES, FLATTENED = (dict(np.load(RELEASED / f"version1.{each}.expected.npz")) for each in ("frames", "flattened"))
FRAME = pd.DataFrame(FRAMES["numbers"], columns=list("abc")).assign(hue=list("xyz") * 8)


def opened(name, **settings):
    return nbnn.load(RELEASED / f"version1.{name}", device="reference", **settings)


def rebuilt(hues):
    inner = nbnn.Sequential([nbnn.Input((3,)), L.Normalization(), L.Dense(4, "tanh"), L.Dense(2)])
    numbers, table = nbnn.Input((3,), name="numbers"), nbnn.Input((2,), name="table")
    both = L.concatenate([inner(numbers), L.TableEncoder({"hue": list(hues), "b": None})(table)])
    outputs = [L.Dense(3, name="kind")(both), L.Dense(2, name="size")(both)]
    return nbnn.Model([numbers, table], outputs, device="reference")


def test_a_model_that_was_fitted_on_frames_opens_whole(tmp_path):
    model = opened("frames.nbnn")
    model.save(tmp_path / "again.nbnn")
    targets = [np.repeat(["ant", "bee", "cat"], 8), pd.DataFrame({"height": FRAME.b * 2, "width": FRAME.a})]

    for each in (model, nbnn.load(tmp_path / "again.nbnn", device="reference")):
        assert each.columns == {"numbers": list("cab"), "table": ["hue", "b"], "size": ["width", "height"]}
        assert (each.classes, each["inner"].classes) == ({"kind": ["ant", "bee", "cat"]}, ["no", "yes"])
        assert_close(each.predict(FRAME)[1], FRAMES["size"])
        assert_close(each["inner"].predict(FRAME), FRAMES["inner"])
        assert each.evaluate(FRAME, targets)["loss"] == pytest.approx(FRAMES["loss"], 1e-5)


def test_a_config_draws_the_same_weights_and_takes_its_params():
    assert_close(opened("frames.json").predict(FRAME)[0], FRAMES["drawn"])
    assert_close(opened("frames.json", params=RELEASED / "version1.frames.params").predict(FRAME)[0], FRAMES["kind"])


def test_the_weights_of_a_model_file_bring_its_names_and_categories():
    model = rebuilt("uvwx")

    model.load_params(RELEASED / "version1.frames.nbnn")

    assert_close(model.predict(FRAME)[0], FRAMES["kind"])
    assert model.class_names == {"kind": ["ant", "bee", "cat"]}


def test_a_params_file_without_a_note_loads():
    model = rebuilt("xyz")

    model.load_params(RELEASED / "version1.frames.params")

    assert_close(model.predict([FRAME[list("cab")].to_numpy(), FRAME])[0], FRAMES["kind"])


def flattening(*head_input):
    steps, picture = nbnn.Input((5, 2)), nbnn.Input((3, 3, 2))
    head = nbnn.Sequential([*head_input, L.Dense(2, name="of_picture")])
    outputs = [
        L.Dense(2, name="of_steps")(L.Flatten()(L.Conv1D(3, 2)(steps))),
        head(L.Flatten()(L.Conv2D(3, 2)(picture))),
    ]
    return nbnn.Model([steps, picture], outputs, device="reference")


def test_weights_after_a_flatten_keep_their_order():
    with_input, without = flattening(nbnn.Input((12,))), flattening()
    with_input.load_params(RELEASED / "version1.flattened.nbnn")
    without.load_params(RELEASED / "version1.flattened.params")
    from_config = opened("flattened.json", params=RELEASED / "version1.flattened.params")

    for model in (opened("flattened.nbnn"), opened("flattened.json"), from_config, with_input, without):
        of_steps, of_picture = model.predict([FLATTENED["steps"], FLATTENED["picture"]])
        assert_close(of_steps, FLATTENED["of_steps"])
        assert_close(of_picture, FLATTENED["of_picture"])


HEAD = dict(np.load(RELEASED / "version1.head.expected.npz"))


def with_a_head(state="empty"):
    inner = nbnn.Sequential([nbnn.Input((12,)), L.BatchNormalization(name="norm"), L.ReLU()])
    head = nbnn.Model(x := nbnn.Input((12,)), L.Dense(2, name="out")(L.concatenate([inner(x), x * 2])))
    if state == "filled":
        head.get_params()
    return nbnn.Sequential([nbnn.Input((3, 3, 2)), L.Conv2D(3, 2, name="conv"), L.Flatten(), head], device="reference")


@pytest.mark.parametrize("file", ["empty.params", "empty.safetensors", "filled.params"])
@pytest.mark.parametrize("copied", [lambda model: model, nbnn.Model.clone], ids=["itself", "clone"])
def test_the_code_that_wrote_the_weights_of_a_nested_head_reads_them(file, copied, tmp_path):
    state = file.partition(".")[0]
    model, again = copied(with_a_head(state)), with_a_head()

    model.load_params(RELEASED / f"version1.head.{file}")
    model.save_params(tmp_path / "again.params")
    again.load_params(tmp_path / "again.params")

    assert_close(model.predict(HEAD["x"]), HEAD[state])
    assert_close(again.predict(HEAD["x"]), HEAD[state])


def test_every_way_in_reads_the_weights_of_a_nested_head_alike():
    models, path = [with_a_head() for _ in range(4)], RELEASED / "version1.head.empty.params"

    models[0].set_params(nbnn.read_params(path))
    nbnn.Module(models[1], [(8, 3, 3, 2)]).load_params(path)
    nbnn.Module(models[2], [(8, 3, 3, 2)]).set_params(nbnn.read_params(path))
    models[3].load_params(path, names={"out": None, "norm": None}, partial=True)
    models[3].layers[-1].load_params(RELEASED / "version1.head.alone.params")

    for model in models:
        assert_close(model.predict(HEAD["x"]), HEAD["empty"])
