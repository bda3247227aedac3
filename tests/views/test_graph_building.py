"""Changing a model's structure in its graph, and the code that the notebook gets for it."""

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn.views.graph.view import GraphView
from tests.notebook_shell import notebook_shell
from tests.views.pictures import drawn, key_of, names, shapes

START = 'image = nbnn.Input((8, 8, 1), name="image")'
X = np.random.default_rng(0).normal(size=(2, 8, 8, 1))


@pytest.fixture
def notebook():
    with notebook_shell() as made:
        yield made


def build(browser, action, name, text="", other=None):
    keys = {"key": key_of(browser, name), "other": other and key_of(browser, other)}
    return browser.ask("build", action=action, text=text, **keys)


def palette(browser, action, name, other=None):
    keys = {"key": key_of(browser, name), "other": other and key_of(browser, other)}
    return {each["text"]: each["fits"] for each in browser.ask("palette", action=action, **keys)["choices"]}


def script_of(*browsers):
    """As the notebook has it: one cell for each id, in the order of the edits."""
    cells = {each["id"]: each["code"] for browser in browsers for each in browser.state["status"]["scripts"]}
    return "\n".join(filter(None, map(cells.get, sorted(cells))))


def two_branches(browser):
    build(browser, "insert", "image", 'Conv2D(16, 3, padding="same", activation="relu")')
    build(browser, "branch", "image", 'Conv2D(16, 5, padding="same", activation="relu")')
    assert "(batch, 8, 8, 16) · not joined yet" in shapes(drawn(browser))
    build(browser, "merge", "conv1", 'Merge(mode="concat")', other="conv2")
    for name, text in [("merge1", "MaxPooling2D(2)"), ("pool1", "Flatten()"), ("flatten1", "Dense(10)")]:
        assert build(browser, "insert", name, text)["kind"] == "built"


def test_a_lone_input_becomes_the_quickstarts_model_and_its_code_makes_the_same(connect, notebook):
    notebook.run(START)
    browser = connect(GraphView, notebook["image"])

    two_branches(browser)
    browser.ask("configure", key=key_of(browser, "conv2"), setting="filters", text="8")
    build(browser, "duplicate", "pool1")
    browser.ask("undo")

    script = script_of(browser)
    built = notebook[name := script.partition(" ")[0]]
    assert built.count_params() == (9 + 1) * 16 + (25 + 1) * 8 + (4 * 4 * 24 + 1) * 10
    notebook.run(f"{START}\n{script}")
    assert notebook[name] is not built
    assert notebook[name].to_config() == built.to_config()
    np.testing.assert_array_equal(notebook[name].predict(X), built.predict(X))
    notebook.assert_decoys_are_untouched()


def test_two_views_of_a_model_write_its_edits_in_one_order_and_undo_each_others_lines(connect, notebook):
    notebook.run(start := 'net = nbnn.Sequential([nbnn.Input((4,)), nbnn.layers.Dense(3, name="scores")])')
    upper, lower = connect(GraphView, notebook["net"]), connect(GraphView, notebook["net"])
    build(upper, "insert", "scores", "ReLU()")
    build(lower, "insert", "scores", "Dropout(0.5)")
    upper.view.catch_up()
    build(upper, "remove", "dropout1")
    edited = notebook["net"].to_config()
    every_edit = script_of(lower, upper)

    lower.view.close()
    upper.ask("undo")
    upper.ask("undo")

    assert script_of(lower, upper) == every_edit.partition("\nnet.insert(L.Dropout")[0] != every_edit
    notebook.run(f"{start}\n{every_edit}")
    assert notebook["net"].to_config()["layers"] == edited["layers"]


def test_the_palette_puts_first_what_fits(connect):
    x = nbnn.Input((8, 8, 1), name="image")
    browser = connect(GraphView, nbnn.Model(x, [L.Conv2D(4, 1)(x), L.Flatten()(L.Conv2D(6, 1)(x))]))

    after_map, after_row = palette(browser, "insert", "conv1"), palette(browser, "insert", "flatten1")

    assert next(iter(after_map)) == 'Conv2D(4, 3, padding="same", activation="relu")'
    assert next(iter(after_row)) == 'Dense(384, activation="relu")'
    assert list(after_row.values()) == sorted(after_row.values(), reverse=True)
    assert not after_row["MaxPooling2D(2)"]
    assert [text for text, fits in palette(browser, "merge", "conv1", "conv2").items() if fits] == [
        'Merge(mode="concat")'
    ]


def test_a_merge_asks_which_input_goes_on_and_undo_and_redo_follow(connect):
    x = nbnn.Input((4,), name="x")
    browser = connect(GraphView, nbnn.Model(x, L.Add(name="skip")([x, L.Dense(4)(x)])))

    assert list(palette(browser, "remove", "skip")) == ["x", "dense1"]
    build(browser, "remove", "skip", "dense1")
    assert names(drawn(browser)) == ["x", "dense1"]
    browser.ask("undo")
    assert (names(drawn(browser))[-1], script_of(browser)) == ("skip", "")
    browser.ask("redo")
    assert script_of(browser) == 'model.remove("skip", keep="dense1")'


@pytest.mark.parametrize(
    "text", ["Dense(open('made', 'w'))", "__import__('os')", "Dense(4); x", "Input((3,))", "Nothing()"]
)
def test_what_is_typed_into_the_palette_runs_no_code(connect, model, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert build(connect(GraphView, model), "insert", "dense1", text)["kind"] == "failed"

    assert (model.edits, list(tmp_path.iterdir())) == ([], [])


def test_the_view_of_a_tensor_undoes_an_edit_of_its_trained_model(connect, model, data):
    model.fit(*data, loss="cross_entropy")
    trained, browser = model.get_params()["dense1_weight"], connect(GraphView, model.output)

    browser.ask("configure", key=key_of(browser, "dense1"), setting="units", text="5")
    assert browser.state["status"]["undo"] == "dense1: units 3 → 5"
    browser.ask("undo")

    np.testing.assert_array_equal(model.get_params()["dense1_weight"], trained)


def test_pooling_has_strides_and_a_wrapper_its_layers_settings(connect):
    model = nbnn.Sequential(
        [nbnn.Input((8, 2)), L.MaxPooling1D(2, name="pool"), L.Bidirectional(L.GRU(3), name="both")]
    )
    browser = connect(GraphView, model)

    browser.ask("configure", key=key_of(browser, "pool"), setting="strides", text="1")
    browser.ask("configure", key=key_of(browser, "both"), setting="layer.units", text="5")

    assert shapes(drawn(browser))[1:] == ["(batch, 7, 2)", "(batch, 10)"]


def test_a_shape_error_shows_the_users_lines_and_none_of_nbnns(notebook):
    error = notebook.error_of(f"{START}\ndef block(x):\n    return x + L.Conv2D(3, 5)(x)\nblock(image)")

    text = "\n".join(error._render_traceback_())

    assert "block" in text
    assert "differ" in text
    assert "layer.py" not in text
