"""What a run measures of binary layers, and what the graph says of them."""

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn.views.graph.diagram import diagram_of
from tests.layers.running import normal

X, Y = normal(32, 64), normal(32, 125)


def binary():
    return nbnn.Sequential([nbnn.Input((64,)), L.QActivation(name="a"), L.QDense(125, None, False, name="q")], seed=0)


def test_a_run_measures_cancelled_gradients_and_flipping_weights():
    model = binary()
    run = model.fit(X, Y, loss="mse", optimizer=nbnn.optimizers.SGD(0.5), batch_size=32, steps=1)

    health = run.wait().inspect()

    weight, signs = model.get_params()["q_weight"], np.where(X < 0, -1, 1)
    slope = (signs @ np.where(weight < 0, -1, 1).T - Y).T @ signs * 2 / Y.size
    activation, dense = health.layers[model["a"]], health.layers[model["q"]]
    assert activation.cancelled_share == pytest.approx((abs(X) > 1).mean())
    assert dense.flip_share == pytest.approx(((weight < 0) != (weight - 0.5 * slope < 0)).mean())
    assert dense.flip_share > 0
    assert (activation.flip_share, dense.cancelled_share) == (None, None)


def test_the_graph_marks_bit_widths_and_true_sizes():
    model = binary()

    tags = [[box.tags for box in diagram_of(each).boxes] for each in (model, model.pack())]

    assert tags[0] == [(), ("1 bit",), ("1 bit", "32 kB in float")]
    assert tags[1] == [(), ("1 bit",), ("1 bit", "1 kB packed", "frozen")]
