import numpy as np
import pytest
from nbnn.callbacks import ReduceLROnPlateau
from nbnn.optimizers import SGD
from numpy.testing import assert_allclose

import nbnn
from tests.api.samples import assert_same_run, linear, walk


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "settings", [{"patience": 2}, {"patience": 1, "cooldown": 3, "min_lr": 0.2}, {"patience": 0, "min_delta": 1.5}]
)
def test_the_rate_falls_when_it_does_in_keras(keras, settings):
    one = np.ones((1, 1))
    theirs = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    theirs.set_weights([8 * one])
    theirs.compile(keras.optimizers.SGD(1.0), "mae")
    rule = keras.callbacks.ReduceLROnPlateau(factor=0.5, **settings)
    expected = theirs.fit(one, 0 * one, validation_data=(one, 5 * one), epochs=14, callbacks=[rule], verbose=0).history

    run = walk(epochs=14, callbacks=ReduceLROnPlateau(factor=0.5, **settings))

    assert_allclose(run.history["val_loss"], expected["val_loss"], rtol=1e-6)
    assert run.learning_rate == pytest.approx(float(theirs.optimizer.learning_rate.numpy()))
    assert run.learning_rate < 0.3


def lowering(**settings):
    return walk(**{"epochs": 12, "callbacks": [ReduceLROnPlateau(factor=0.5, patience=2)]} | settings).wait()


@pytest.mark.parametrize("step", [4, 5, 6])
def test_each_way_to_go_on_lowers_the_rate_once_at_each_plateau(step, tmp_path):
    whole = lowering()
    assert [change[:2] for change in whole.changes][:2] == [(5, {"learning_rate": 0.5}), (7, {"learning_rate": 0.25})]

    assert_same_run(lowering().fork(step), whole)
    assert_same_run(lowering(epochs=step).extend(12 - step), whole)
    (rewound := lowering().rewind(step)).save(tmp_path / "saved.nbnn-run")
    assert_same_run(rewound.wait(), whole)
    assert_same_run(nbnn.resume(tmp_path / "saved.nbnn-run", [1], [0], validation_data=([1], [5])), whole)
    exec(whole.to_code(), names := {"model": linear(8), "x": [1], "y": [0], "x_val": [1], "y_val": [5]})
    assert_same_run(names["run"], whole)


def test_a_schedule_and_a_measure_that_the_run_lacks_are_refused():
    with pytest.raises(ValueError, match="would end the optimizer's schedule"):
        walk(optimizer=SGD(nbnn.schedules.Cosine(1, 5)), callbacks=[ReduceLROnPlateau()])
    with pytest.raises(ValueError, match="Give fit a validation_split"):
        walk(validation_data=None, callbacks=[ReduceLROnPlateau()])
