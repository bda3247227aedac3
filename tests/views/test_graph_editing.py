import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn.views.graph.view import GraphView
from tests.support import real
from tests.views.pictures import drawn, key_of, names, shapes, stressed, texts


@pytest.fixture
def branched():
    x = nbnn.Input((4,))
    both = L.Merge(mode="sum", name="both")([L.Dense(6, name="left")(x), L.Dense(6, name="right")(x)])
    return nbnn.Model(x, L.Dense(3, name="scores")(L.Dense(5, name="hidden")(both)), seed=0, device="reference")


def configure(browser, name, setting, text):
    return browser.ask("configure", key=key_of(browser, name), setting=setting, text=text)


def note(browser):
    return browser.state["status"]["note"]


def at_fault(svg):
    return [lines[-3] for lines in texts(svg, "layer") if "does not fit" in lines]


def test_an_edit_redraws_every_view_and_names_the_weights_that_it_reset(connect, branched):
    browser, other = connect(GraphView, branched), connect(GraphView, branched)

    configure(browser, "hidden", "units", "7")

    for each in (browser, other):
        each.view.catch_up()
        assert "(batch, 7)" in shapes(drawn(each))
        assert "Reset hidden_weight, hidden_bias, scores_weight." in note(each)["text"]


def test_undo_takes_an_edit_back(connect, branched):
    browser = connect(GraphView, branched)
    before = drawn(browser)
    configure(browser, "both", "mode", "concat")
    assert "(batch, 12)" in shapes(drawn(browser))

    browser.ask("undo")

    assert drawn(browser) == before
    assert browser.state["status"]["undo"] is None


def test_undo_asks_before_it_discards_training(connect, branched, data):
    browser = connect(GraphView, branched)
    configure(browser, "hidden", "units", "7")
    branched.fit(*data, loss="cross_entropy").wait()

    browser.ask("undo")
    assert (note(browser)["tone"], branched["hidden"].units) == ("would_discard", 7)

    browser.ask("undo_anyway")
    assert branched["hidden"].units == 5


def test_a_refused_edit_is_drawn_with_the_shapes_that_it_would_give_until_dismissed(connect, branched):
    browser = connect(GraphView, branched)
    before = drawn(browser)

    configure(browser, "left", "units", "9")

    assert branched["left"].units == 6
    assert (at_fault(drawn(browser)), stressed(drawn(browser))) == (["both"], ["9", "6"])
    assert note(browser)["tone"] == "refused"
    assert note(browser)["remedies"]
    browser.ask("dismiss")
    assert (drawn(browser), note(browser)) == (before, None)


@pytest.mark.parametrize(
    ("setting", "text"), [("units", "many"), ("units", "0"), ("units", "2, 3"), ("activation", "x"), ("absent", "1")]
)
def test_a_value_that_makes_no_sense_is_named_and_changes_nothing(connect, branched, setting, text):
    outcome = configure(connect(GraphView, branched), "hidden", setting, text)

    assert outcome["kind"] == "failed"
    assert setting in outcome["message"]
    assert branched.edits == []


def test_each_kind_of_field_is_read_as_typed(connect):
    model = nbnn.Sequential([nbnn.Input((9, 9, 1)), L.Conv2D(2, 3), L.Dropout(0.5)])
    browser, (conv, dropout) = connect(GraphView, model), model.layers

    for setting, text in {"kernel_size": "5", "strides": "(1, 2)", "activation": "relu", "trainable": "False"}.items():
        configure(browser, conv.name, setting, text)
    configure(browser, dropout.name, "rate", ".25")

    assert (conv.kernel_size, conv.strides, conv.activation, conv.trainable) == ((5, 5), (1, 2), "relu", False)
    assert dropout.rate == 0.25


def test_a_layer_that_is_edited_inside_a_repeat_stays_in_sight(connect):
    browser = connect(GraphView, nbnn.Sequential([nbnn.Input((2,)), *(L.Dense(2) for _ in range(30))]))

    configure(browser, "dense15", "trainable", "False")

    assert "dense15" in names(drawn(browser))


def test_the_copied_code_rebuilds_the_edited_model(connect, branched):
    browser, variables = connect(GraphView, branched), {}
    configure(browser, "hidden", "units", "7")

    exec(browser.ask("code")["code"], variables)

    assert variables["model"]["hidden"].units == 7


def test_edits_are_refused_without_waiting_while_a_model_that_shares_the_layers_trains(connect, branched, data):
    browser = connect(GraphView, nbnn.Model(branched.input, branched["hidden"].output))
    configure(browser, "hidden", "units", "7")
    run = branched.fit(*data, loss="cross_entropy", steps=10**8, name="long")

    outcomes = [configure(browser, "hidden", "units", "8"), browser.ask("undo")]

    assert [each["message"].startswith("Locked while long") for each in outcomes] == [True, True]
    assert "long" in browser.state["status"]["locked"]
    run.stop()
    browser.wait_until(lambda: browser.state["status"]["locked"] is None)


def test_an_error_is_drawn_with_the_graph_so_far_and_its_fixes(connect):
    x, merge = nbnn.Input((8, 8, 1)), L.Merge(mode="sum", name="skip")
    with pytest.raises(nbnn.ShapeError) as raised:
        merge([L.Conv2D(64, 1)(x), L.Conv2D(32, 1)(x)])

    browser = connect(GraphView, raised.value)

    assert names(drawn(browser)) == ["input1", "conv1", "conv2", "skip"]
    assert (at_fault(drawn(browser)), stressed(drawn(browser))) == (["skip"], ["64", "32"])
    assert len(note(browser)["remedies"]) == len(raised.value.fixes) > 0
    assert browser.ask("inspect", key=key_of(browser, "conv1"), afresh=True)["settings"] == []
    assert browser.view.still().png


def test_a_nested_model_that_gets_the_wrong_shape_is_the_box_at_fault(connect):
    inner = nbnn.Sequential([nbnn.Input((3,)), L.Dense(2)], name="inner")
    with pytest.raises(nbnn.ShapeError) as raised:
        inner(nbnn.Input((4,)))

    svg = drawn(connect(GraphView, raised.value))

    assert (at_fault(svg), shapes(svg)) == (["inner"], ["(batch, 4)"])


def test_a_graph_without_an_input_shape_takes_one_from_the_form(connect):
    (path,) = real("lenet-2015").glob("*-symbol.json")
    model = nbnn.load(path)
    browser = connect(GraphView, model)
    assert browser.state["status"]["shapeless"] == ["data"]

    assert browser.ask("set_shapes", shapes={"data": "one"})["kind"] == "failed"
    browser.ask("set_shapes", shapes={"data": "1, 1, 6, 6"})
    assert len(at_fault(drawn(browser))) == 1
    browser.ask("set_shapes", shapes={"data": "(1, 1, 28, 28)"})

    assert (note(browser), browser.state["status"]["shapeless"]) == (None, [])
    assert shapes(drawn(browser))[-1] == "(batch, 10)"
    assert model.predict(np.zeros((2, 1, 28, 28))).shape == (2, 10)
