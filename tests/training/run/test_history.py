"""The curves of a history belong together: one table, whose rows are epochs."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from nbnn.optimizers import SGD
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from tests.api.samples import assert_same, linear

ONES = np.ones((4, 1))


def descent(x=ONES, y=np.zeros(4), **settings):  # noqa: B008
    """The weight starts at 10, and falls by 1 at each step. Its loss is the weight."""
    return linear(10).fit(x, y, loss="mae", metrics=["mse"], optimizer=SGD(1), **settings)


def batches():
    return ((np.ones((2, 1)), np.zeros(2)) for _ in range(100))


@pytest.mark.parametrize("length", [{"epochs": 3}, {"steps": 6}])
def test_loss_metrics_and_validation_are_all_by_epoch(length):
    history = descent(batch_size=2, validation_data=([1], [0]), **length).history

    table = {"loss": [9.5, 7.5, 5.5], "mse": [90.5, 56.5, 30.5], "val_loss": [8, 6, 4], "val_mse": [64, 36, 16]}
    assert pd.DataFrame(history).to_dict("list") == table


def test_the_loss_is_by_epoch_without_validation_too():
    assert pd.DataFrame(descent(batch_size=2, epochs=2).history).to_dict("list") == {
        "loss": [9.5, 7.5],
        "mse": [90.5, 56.5],
    }


def test_names_that_say_their_unit_are_there_but_are_no_columns():
    history = descent(batch_size=2, epochs=2).history
    named = {"step_loss": [10, 9, 8, 7], "epoch_loss": [9.5, 7.5], "epoch_mse": [90.5, 56.5], "epoch_step": [2, 4]}

    for name, values in named.items():
        assert history[name].tolist() == history.get(name).tolist() == values
    assert named.keys().isdisjoint(history)
    assert history.get("val_loss") is None
    for twin in (copy.deepcopy(history), pickle.loads(pickle.dumps(history))):
        assert_same(history, twin)


def test_an_iterator_has_no_epochs_so_its_table_is_by_step():
    run = linear(10).fit(batches(), loss="mae", metrics=["mse", "rmse"], optimizer=SGD(1), steps=3)
    history = run.history

    assert_allclose(pd.DataFrame(history), [[10, 100, np.nan], [9, 81, np.nan], [8, 64, 7]])
    assert_array_equal(history["step_loss"], [10, 9, 8])
    assert_array_equal(history["epoch_loss"], [9])
    assert_array_equal(run.curves(2)["mse"], [64])


def test_a_validated_iterator_has_one_row():
    history = descent(batches(), None, steps=3, validation_data=([1], [0])).history

    assert list(zip(history["loss"], history["val_loss"], strict=True)) == [(9, 7)]


def two_outputs(*names):
    x = nbnn.Input((1,))
    heads = [nbnn.layers.Dense(1, name=name, kernel_initializer="ones") for name in names]
    return nbnn.Model(x, [head(x) for head in heads]).fit(
        ONES, [np.zeros(4), np.full(4, 4)], loss="mae", optimizer=SGD(0), batch_size=2
    )


def test_an_output_may_be_named_step():
    history = two_outputs("step", "size").history

    assert_same(dict(history), {"loss": [4], "step_loss": [1], "size_loss": [3]})
    assert history.to_frame("step")["loss"].tolist() == [4, 4]


@pytest.mark.parametrize("names", [("size", "val_size"), ("val_size", "size")])
def test_a_measure_cannot_take_the_name_of_anothers_validation(names):
    with pytest.raises(ValueError, match='named "val_size_loss"'):
        two_outputs(*names)
