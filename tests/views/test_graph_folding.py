import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn.views.graph.view import GraphView
from tests.views.pictures import TIMES, drawn, groups, key_of, names, shapes, texts


def residual_net(blocks):
    x = y = nbnn.Input((4,))
    y = L.Dense(8)(y)
    for _ in range(blocks):
        y = y + L.Dense(8)(L.Dense(16, activation="relu")(y))
    return nbnn.Model(x, L.Dense(2)(y))


def test_repeated_blocks_are_one_box_with_the_sum_of_their_parameters(connect):
    svg = drawn(connect(GraphView, residual_net(12)))

    assert names(svg) == ["input1", "dense1", f"residual block {TIMES} 12", "dense26"]
    assert texts(svg, "layer")[2][1] == f"{12 * (8 * 16 + 16 + 16 * 8 + 8):,} params"
    assert shapes(svg) == ["(batch, 4)", "(batch, 8)", "(batch, 8)", "(batch, 2)"]


def test_a_repeat_unfolds_into_its_turns_with_the_first_one_open_and_folds_again(connect):
    browser = connect(GraphView, residual_net(12))
    folded, key = drawn(browser), key_of(browser, f"residual block {TIMES}")

    browser.ask("unfold", key=key)
    assert names(drawn(browser), "heading") == [f"residual block {TIMES} 12", "residual block"]
    assert names(drawn(browser))[2:4] == ["dense2", "dense3"]
    assert names(drawn(browser)).count("residual block") == 11

    browser.ask("fold", key=key)
    assert drawn(browser) == folded


def test_blocks_that_differ_in_a_setting_are_no_repeat(connect):
    model = residual_net(12)
    model["dense12"].configure(activation="tanh")

    shown = names(drawn(connect(GraphView, model)))

    assert [name for name in shown if TIMES in name] == [f"residual block {TIMES} 5", f"residual block {TIMES} 6"]
    assert "dense12" in shown


def test_each_call_of_a_nested_model_unfolds_by_itself(connect):
    x, tower = nbnn.Input((3,)), nbnn.Sequential([L.Dense(5), L.Dense(3)], name="tower")
    browser = connect(GraphView, nbnn.Model(x, tower(tower(x))))

    browser.ask("unfold", key=key_of(browser, "tower"))

    assert names(drawn(browser)) == ["input1", "dense1", "dense2", "tower"]
    assert shapes(drawn(browser)) == ["(batch, 3)", "(batch, 5)", "(batch, 3)", "(batch, 3)"]


def test_search_finds_folded_layers_by_name_or_kind_and_reveals_them(connect):
    browser = connect(GraphView, residual_net(12))

    assert browser.ask("find", query="DENSE2")["matches"][0]["name"] == "dense2"
    assert browser.ask("find", query="dense")["total"] == 26
    assert browser.ask("find", query="inputlayer")["total"] == 1
    assert browser.ask("find", query="absent")["matches"] == []
    browser.ask("reveal", key=key_of(browser, "dense20"))
    assert "dense20" in names(drawn(browser))


def test_a_long_chain_without_repeats_never_shows_more_than_500_boxes(connect):
    widths = np.random.default_rng(0).integers(1, 1000, 5000).tolist()
    browser = connect(GraphView, nbnn.Sequential([nbnn.Input((2,)), *map(L.Dense, widths)]))
    counts = []

    for name in (f"dense{number}" for number in range(5000, 0, -400)):
        browser.ask("reveal", key=key_of(browser, name))
        counts.append(len(shown := names(drawn(browser))))
        assert name in shown

    assert 400 < max(counts) <= 500


def test_a_wide_graph_is_folded_too(connect):
    inputs = [nbnn.Input((2,)) for _ in range(600)]

    svg = drawn(connect(GraphView, nbnn.Model(inputs, nbnn.merge([L.Dense(2)(x) for x in inputs]))))

    assert len(names(svg)) <= 100


def test_the_last_layer_of_a_tensor_is_not_folded_away(connect):
    y = nbnn.Input((2,))
    for _ in range(20):
        y = L.Dense(2)(y)

    assert names(drawn(connect(GraphView, y)))[-1] == "dense20"


def tangle(random, inputs, depth):
    tensors = list(inputs)
    for _ in range(8):
        parts = [tensors[i] for i in random.integers(len(tensors), size=random.integers(1, 4))]
        if depth and random.random() < 0.4:
            inner = [nbnn.Input((2,)) for _ in parts]
            tensors += nbnn.Model(inner, tangle(random, inner, depth - 1))(parts)
        else:
            tensors.append(nbnn.merge(parts) if len(parts) > 1 else L.Dense(2)(parts))
    return tensors[-2:]


@pytest.mark.parametrize("seed", range(15))
def test_unfolded_tangles_show_every_layer_that_matters_once(seed, tmp_path, capfd):
    inputs = [nbnn.Input((2,)) for _ in range(2)]
    model = nbnn.Model(inputs, tangle(np.random.default_rng(seed), inputs, depth=2))

    model.export_graph(tmp_path / "m.svg", unfold=True)

    svg = (tmp_path / "m.svg").read_text(encoding="utf-8")
    assert sorted(names(svg)) == sorted(name for layer, name in model.wiring.names.items() if layer.wiring is None)
    assert len(groups(svg, "region")) == len(groups(svg, "heading"))
    assert capfd.readouterr() == ("", "")
