"""A model that samples draws anew at each call, and its seed repeats them all."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn import layers as L

X, LABELS = np.ones((64, 8), np.float32), np.arange(64) % 2


class Noise(nbnn.Layer):
    def build(self, x):
        return x + self.random_normal(x.shape)


def sampler(seed=0):
    x = nbnn.Input((8,), name="x")
    hidden = Noise()(L.Dropout(0.5)(L.Dense(16, kernel_initializer="ones")(x), training=True))
    return nbnn.Model(
        x, L.Dense(2, kernel_initializer=nbnn.initializers.Constant(0.01))(hidden) * [1, -1] - [1.3, -1.3], seed=seed
    )


def through_module(model):
    module = nbnn.Module(model, [(None, 8)])
    module.forward(X, is_train=False)
    return module.get_outputs()[0]


CALLS = {
    "predict": lambda model: model.predict(X),
    "one row": lambda model: model.predict(X[:1]),
    "a source": lambda model: model.predict(iter([X, X])),
    "predict_classes": lambda model: model.predict_classes(X),
    "evaluate": lambda model: model.evaluate(X, LABELS, loss="cross_entropy")["loss"],
    "CachedOp": lambda model: nbnn.CachedOp(model)(X)[0],
    "Predictor": lambda model: nbnn.Predictor(model).predict(X),
    "Module": through_module,
}


@pytest.mark.parametrize("name", CALLS)
def test_each_call_draws_anew_and_the_seed_repeats_the_calls(name):
    first, again, other = ([CALLS[name](model) for _ in range(3)] for model in (sampler(), sampler(), sampler(seed=1)))

    assert_array_equal(first, again)
    assert len({np.asarray(each).tobytes() for each in first + other}) == 6


@pytest.mark.parametrize("batch_size", [None, 1, 7])
def test_no_two_rows_get_the_same_noise(batch_size):
    model = sampler()

    rows = np.concatenate([model.predict(X, batch_size), model.predict(iter([X, X]), batch_size)])

    assert len(np.unique(rows, axis=0)) == len(rows)


def test_looking_at_a_model_does_not_change_its_later_draws(tmp_path):
    model = sampler()

    model.activations(X), model.summary(), model.profile(X), model._repr_mimebundle_(), model.clone().predict(X)
    model.save(tmp_path / "m.nbnn")

    assert_array_equal([model.predict(X), nbnn.load(tmp_path / "m.nbnn").predict(X)], [sampler().predict(X)] * 2)


def test_predicting_and_training_do_not_change_each_others_draws():
    used, fresh = sampler(), sampler()
    used.predict(X)

    runs = [model.fit(X, LABELS, loss="cross_entropy", epochs=2, validation_split=0.25) for model in (used, fresh)]

    assert_array_equal(*(run.history["step_loss"] for run in runs))
    assert_array_equal(used.predict(X), [fresh.predict(X), fresh.predict(X)][1])


def test_a_modules_predictions_do_not_change_its_training():
    outputs = []
    for predictions in (0, 2):
        module = nbnn.Module(sampler(), [(None, 8)], for_training=True)
        for is_train in [*[False] * predictions, True]:
            module.forward(X, is_train=is_train)
        outputs.append(module.get_outputs()[0])

    assert_array_equal(*outputs)


def test_the_metrics_of_one_evaluation_see_the_same_sample():
    scores = sampler().evaluate(X, np.ones(64, int), loss="cross_entropy", metrics=["accuracy", "recall"])

    assert 0 < scores["accuracy"] < 1
    assert scores["recall"] == pytest.approx(scores["accuracy"])
