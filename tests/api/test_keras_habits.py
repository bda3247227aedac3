"""A Keras user's first lines work, or raise an error that shows the line to write."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import layers as L
from nbnn import ops

X = np.random.default_rng(0).normal(size=(24, 3)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)
LOSS = "sparse_categorical_crossentropy"


def small():
    layers = [nbnn.Input((3,)), L.Dense(4, "relu", name="hidden"), L.Dense(2, "softmax")]
    return nbnn.Sequential(layers, seed=0, device="reference")


def test_the_first_example_of_keras_runs_as_it_stands(capsys):
    model = small()
    model.compile(optimizer="sgd", loss=LOSS, metrics=["accuracy"])

    history = model.fit(X, Y, batch_size=8, epochs=2, validation_split=0.25, verbose=2)
    assert len(history.history["val_accuracy"]) == 2
    loss, accuracy = model.evaluate(X, Y, verbose=0)

    probabilities = model.predict(X, verbose=0)
    assert accuracy == pytest.approx(np.mean(probabilities.argmax(1) == Y))
    assert loss == pytest.approx(-np.log(probabilities[range(24), Y]).mean())
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("Epoch 1/2 - loss: ")
    assert second.startswith(f"Epoch 2/2 - loss: {history.history['loss'][1]:.4g} - ")


def test_compile_gives_the_run_that_fits_own_arguments_give_and_those_come_first():
    compiled, plain = small(), small()
    compiled.compile(nbnn.optimizers.SGD(0.1), LOSS, metrics=["accuracy"])
    twin = compiled.clone()

    assert compiled.evaluate(X, Y) == plain.evaluate(X, Y, loss=LOSS, metrics=["accuracy"])
    compiled.fit(X, Y)
    plain.fit(X, Y, loss=LOSS, optimizer=nbnn.optimizers.SGD(0.1))

    assert_array_equal(compiled.get_weights()[0], plain.get_weights()[0])
    assert twin.fit(X, Y).optimizer == nbnn.optimizers.SGD(0.1)
    run = twin.fit(X, np.eye(2)[Y], loss="mse", optimizer="adam")
    assert (run.optimizer, list(run.history)) == (nbnn.optimizers.Adam(), ["loss"])


def test_weights_may_be_excluded_from_decay_after_compile():
    model, optimizer = small(), nbnn.optimizers.SGD(0.5, weight_decay=0.5)
    model.set_weights([np.ones_like(each) for each in model.get_weights()])
    model.compile(optimizer, "mse")
    optimizer.exclude_from_weight_decay(var_names=["bias"])

    model.fit(X, model.predict(X), steps=1)

    kernel, bias, *_ = model.get_weights()
    assert_allclose(kernel, 0.75)
    assert_allclose(bias, 1)


def test_metrics_that_are_compiled_without_a_loss_serve_the_loss_of_fit():
    model = small()
    model.compile(metrics=["auc"])
    stopping = nbnn.callbacks.EarlyStopping("auc", patience=2, verbose=1)

    assert list(model.fit(X, Y, loss=LOSS, callbacks=[stopping]).history) == ["loss", "auc"]


def test_compile_takes_the_optimizers_of_a_step():
    model = small()
    model.compile({"hidden": "sgd"})

    run = model.fit(X, train_step=lambda step, x: step.minimize(step.model(x)[:, 0], step["hidden"]))

    assert run.wait().optimizer == {"hidden": nbnn.optimizers.SGD()}


@pytest.mark.parametrize(
    ("name", "in_keras"),
    [
        ("hinge", 1.004832),
        ("squared_hinge", 1.184757),
        ("categorical_hinge", 0.8665956),
        ("kld", 0.9256024),
        ("poisson", 0.6418683),
        ("cosine_similarity", -0.6452405),
        ("log_cosh", 0.08386126),
        ("mape", 74.8792),
        ("msle", 0.09033159),
    ],
)
def test_the_line_for_another_loss_of_keras_gives_its_value(name, in_keras):
    model = nbnn.Sequential([nbnn.Input((3,)), L.Activation("softmax")], device="reference")
    x, y = np.array([[0.5, -1, 2], [1, 0, 0.25]]), np.array([[0, 0, 1.0], [0, 1, 0]]) + (name == "mape")
    with pytest.raises(ValueError, match="Write loss=") as caught:
        model.evaluate(x, y, loss=name)

    loss = eval(str(caught.value).partition("loss=")[2], {"ops": ops})

    assert model.evaluate(x, y, loss=loss)["loss"] == pytest.approx(in_keras, rel=1e-5)


def test_scores_stay_a_dict_and_give_values_by_place():
    scores = small().evaluate(X, Y, loss=LOSS, metrics=["accuracy"])
    plain = {name: scores[name] for name in scores}

    for _ in range(100):  # Python rewrites the instructions that run often.
        loss, *others = scores
        _, accuracy = scores

    assert [loss, *others] == [scores[0], accuracy] == [plain["loss"], plain["accuracy"]]
    assert list(scores) == [*scores] == ["loss", "accuracy"]
    assert dict(scores) == json.loads(json.dumps(scores)) == pickle.loads(pickle.dumps(scores)) == plain
    assert f"{small().evaluate(X, Y, loss=LOSS):.3f}" == f"{loss:.3f}"


def test_a_layer_is_found_and_gives_and_takes_its_weights():
    model = small()
    layer = model.get_layer("hidden")

    kernel, bias = layer.get_weights()
    layer.set_weights([kernel * 2, bias + 1])

    assert layer is model.get_layer(index=0)
    assert_array_equal(model.get_params()["hidden_weight"], small().get_params()["hidden_weight"] * 2)


def two_outputs():
    x = nbnn.Input((3,))
    _, _, _ = nbnn.Model(x, [L.Dense(3)(x), L.Dense(3)(x)], device="reference").evaluate(X, [X, X], loss="mse")


FOREIGN = type("Adam", (), {"__module__": "keras.src.optimizers.adam"})()


@pytest.mark.parametrize(
    ("attempt", "line"),
    [
        (lambda: small().compile(FOREIGN, LOSS), "optimizer=nbnn.optimizers.Adam"),
        (lambda: small().fit(X, Y, loss=LOSS, callbacks=[FOREIGN]), "nbnn.callbacks.EarlyStopping"),
        (lambda: small().compile(loss=LOSS, weighted_metrics=["accuracy"]), "metrics="),
        (lambda: small().save_weights("w.weights.h5"), "model.save_params"),
        (lambda: small().save("m.keras"), "m.nbnn"),
        (lambda: small().history.history, "run.history"),
        (lambda: small().fit(X, Y, loss=LOSS, verbose="yes"), "0, 1 or 2"),
        (lambda: L.Dense(2).set_weights([np.ones((3, 2)), np.ones(2)]), "Call it on a tensor"),
        (two_outputs, r'scores\["loss"\]'),
    ],
)
def test_the_rest_shows_the_line_to_write(attempt, line):
    with pytest.raises((TypeError, AttributeError, ValueError), match=line):
        attempt()
