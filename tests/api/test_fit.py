"""What a run computes."""

import numpy as np
import pytest
import torch
from nbnn.optimizers import SGD, Adam
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional as F

import nbnn
from nbnn import layers as L
from nbnn import ops
from tests.api.samples import Gate, assert_same, blobs, classifier, fit, linear, stateful_classifier
from tests.support import assert_close

STILL = SGD(0)


def rows_seen(model, rows, **settings):
    """With the loss as the target's value and batches of one row, the history lists the rows in their order."""
    numbers = np.arange(rows, dtype=np.float32)
    loss = lambda y_true, y_pred: y_true + 0 * y_pred  # noqa: E731
    return model.fit(numbers, numbers, loss=loss, **{"batch_size": 1} | settings).history


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (SGD(0.1, 0.9, weight_decay=0.01), lambda p: torch.optim.SGD(p, 0.1, 0.9, weight_decay=0.01)),
        (Adam(0.05), lambda p: torch.optim.Adam(p, 0.05)),
    ],
)
def test_training_follows_pytorch(device_name, ours, theirs):
    (x, y), model = blobs(), classifier(device=device_name, activation="softmax")
    weights = {name: torch.tensor(value, requires_grad=True) for name, value in model.get_params().items()}
    optimizer, expected, (w1, b1, w2, b2) = theirs(weights.values()), [], weights.values()
    for _ in range(10):
        optimizer.zero_grad()
        loss = F.cross_entropy(F.linear(F.linear(torch.tensor(x), w1, b1).tanh(), w2, b2), torch.tensor(y))
        loss.backward()
        optimizer.step()
        expected.append(loss.item())

    run = model.fit(x, y, loss="cross_entropy", optimizer=ours, epochs=10, batch_size=1000)

    assert_close(run.history["step_loss"], expected)
    for name, value in model.get_params().items():
        assert_close(value, weights[name].detach().numpy())


def test_a_convolutional_model_learns_from_bytes():
    random = np.random.default_rng(0)
    y, x = np.arange(64) % 2, random.integers(60, size=(64, 6, 6), dtype=np.uint8)
    x[y == 1, :3] += 150
    layers = [L.Rescaling(1 / 255), L.Conv2D(4, 3, activation="relu"), L.MaxPooling2D(2), L.Flatten(), L.Dense(1)]
    model = nbnn.Sequential([nbnn.Input((6, 6, 1)), *layers], seed=0, device="cpu")

    model.fit(x, y, loss="binary_cross_entropy", optimizer=Adam(0.02), epochs=30)

    assert model.evaluate(x, y)["accuracy"] == 1
    assert_close(model.predict(x), model.predict(x.astype(np.float32)))


def test_each_epoch_takes_every_row_once_in_a_new_order(monkeypatch):
    monkeypatch.setattr("nbnn.data.row_orders._BLOCK_ROWS", 60)

    epochs = rows_seen(linear(1), 20, epochs=7)["step_loss"].reshape(7, 20)

    assert_array_equal(np.sort(epochs), np.tile(np.arange(20), (7, 1)))
    assert len(np.unique(epochs, axis=0)) == 7


def test_a_short_last_batch_counts_by_its_rows():
    history = rows_seen(linear(1), 10, batch_size=4, epochs=2)

    assert_allclose(history["step_loss"].reshape(2, 3) @ [4, 4, 2], [45, 45])
    assert_allclose(history["epoch_loss"], [4.5, 4.5])
    assert_array_equal(history["epoch_step"], [3, 6])


def test_a_second_fit_validates_on_the_same_rows_and_trains_on_none_of_them():
    model = linear(1)

    first, second = (rows_seen(model, 20, validation_split=0.25, seed=seed) for seed in (1, 2))

    held_out = set(range(20)) - set(first["step_loss"])
    assert len(held_out) == 5
    assert held_out != set(range(15, 20))
    assert set(second["step_loss"]) == set(first["step_loss"])
    assert_allclose([first["val_loss"], second["val_loss"]], np.mean(list(held_out)), rtol=1e-6)


def test_validation_measures_the_weights_at_each_epochs_end_without_dropout():
    model, held_out, evaluated = stateful_classifier(), blobs(521, seed=1), []

    run = fit(
        model, epochs=3, validation_data=held_out, callbacks=lambda _: evaluated.append(model.evaluate(*held_out))
    )

    for name in ("loss", "accuracy"):
        assert_allclose(run.history[f"val_{name}"], [each[name] for each in evaluated], rtol=1e-5)


def test_steps_may_end_within_an_epoch_which_is_then_validated():
    history = fit(classifier(), steps=6, validation_data=blobs(9)).history

    assert len(history["step_loss"]) == 6
    assert_array_equal(history["epoch_step"], [4, 6])
    assert len(history["val_loss"]) == 2
    assert history["epoch_loss"][1] == pytest.approx(history["step_loss"][4:].mean())


def test_the_seeds_decide_the_bits():
    def outcome(model_seed, run_seed):
        model = stateful_classifier(model_seed)
        fit(model, epochs=2, seed=run_seed)
        return model.get_params()

    assert_same(outcome(0, None), outcome(0, None))
    assert_same(outcome(0, 5), outcome(0, 5))
    assert not np.array_equal(outcome(0, 5)["dense1_weight"], outcome(0, 6)["dense1_weight"])


def test_a_drawn_seed_is_recorded():
    first = fit(stateful_classifier(None), epochs=2)

    again = fit(stateful_classifier(first.model.seed), epochs=2, seed=first.seed)

    assert_same(first.history, again.history)


def test_dropout_differs_from_step_to_step():
    model = nbnn.Sequential([nbnn.Input((64,)), L.Dropout(0.5), L.Dense(1)], seed=0, device="cpu")

    losses = model.fit(np.ones((1, 64)), [0], loss="mse", optimizer=STILL, steps=8).history["step_loss"]

    assert len(set(losses)) == 8


def test_the_run_owns_its_data():
    (x, y), gate = blobs(), Gate()
    y = y.astype(np.int32)
    run = classifier().fit(x, y, loss="cross_entropy", batch_size=16, epochs=3, validation_data=(x, y), callbacks=gate)

    x[:], y[:] = 0, 0
    gate.opened.set()

    assert_same(run.history, fit(classifier(), epochs=3, validation_data=blobs()).history)


def test_a_small_memory_map_is_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((4, 1), np.float32))
    x = np.load(tmp_path / "x.npy", mmap_mode="r+")
    run = linear(1).fit(x, np.zeros(4), loss="mae", optimizer=STILL).wait()

    x[:] = 3

    assert_array_equal(run.extend(1).history["step_loss"], [1, 1])


def test_a_loss_function_uses_the_values_that_its_variables_had_at_the_call():
    model, runs, scale = linear(1), [], 0
    loss = lambda y_true, y_pred: scale * abs(y_pred - y_true)  # noqa: E731
    for scale in (1, 2, 3):  # noqa: B007
        runs.append(model.fit(np.ones(3), np.zeros(3), loss=loss, optimizer=STILL, batch_size=2))

    assert [run.history["step_loss"].tolist() for run in runs] == [[1, 1], [2, 2], [3, 3]]
    for scale in (4, 5):
        assert model.evaluate([1], [0]) == {"loss": scale}


def test_integer_one_hot_and_text_labels_train_alike():
    x, y = blobs()
    names = np.array(["ant", "bee", "cat"])
    forms = [
        y,
        y[:, None].astype(float),
        np.eye(3)[y],
        names[y].tolist(),
        names[y].astype(object),
        names[y].astype("S"),
    ]

    first, *others = (classifier().fit(x, form, loss="cross_entropy", epochs=2).history for form in forms)

    for history in others:
        assert_close(history["step_loss"], first["step_loss"])
        assert_array_equal(history["accuracy"], first["accuracy"])


def test_text_labels_keep_their_numbers_when_only_some_occur():
    (x, y), names, model = blobs(), np.array(["ant", "bee", "cat"]), classifier()

    model.fit(x, names[y], loss="cross_entropy")

    assert model.class_names == {"scores": ["ant", "bee", "cat"]}
    assert model.evaluate(x[y == 2], names[y[y == 2]]) == model.evaluate(x[y == 2], y[y == 2])


def test_several_outputs_each_have_a_loss_and_the_total_is_their_sum():
    x, y = blobs()
    left, right = nbnn.Input((4,), name="left"), nbnn.Input((4,), name="right")
    shared = L.Dense(8, "relu")
    joined = L.Merge(mode="concat")([shared(left), shared(right)])
    nested_softmax = nbnn.Sequential([L.Dense(3), L.Softmax(), L.Reshape((3, 1)), L.Flatten()], name="kind")
    outputs = [nested_softmax(joined), L.Dense(1, name="size")(joined)]
    model = nbnn.Model([left, right], outputs, seed=0, device="cpu")
    targets = {"size": x[:, 3], "kind": y}

    run = model.fit({"right": -x, "left": x}, targets, loss={"size": "mse", "kind": "cross_entropy"}, epochs=2)

    scores, (kind, size) = model.evaluate([x, -x], targets), model.predict([x, -x])
    assert list(scores) == ["loss", "kind_loss", "kind_accuracy", "size_loss"]
    assert scores["kind_loss"] == pytest.approx(-np.log(kind[np.arange(50), y]).mean(), rel=1e-5)
    assert scores["kind_accuracy"] == pytest.approx((kind.argmax(1) == y).mean())
    assert scores["size_loss"] == pytest.approx(((size[:, 0] - x[:, 3]) ** 2).mean(), rel=1e-5)
    assert_allclose(run.history["epoch_loss"], run.history["kind_loss"] + run.history["size_loss"], rtol=1e-5)


def test_metrics_are_names_or_functions():
    def worst(y_true, y_pred):
        return ops.max(abs(y_true - y_pred), axis=1)

    history = linear(2).fit([1, 2], [0, 0], loss="mse", metrics=["mae", worst], optimizer=STILL).history

    assert {name: history[name].tolist() for name in ("epoch_loss", "mae", "worst")} == {
        "epoch_loss": [10],
        "mae": [3],
        "worst": [3],
    }


def test_frozen_layers_keep_their_weights_and_statistics():
    model = stateful_classifier()
    model["dense1"].trainable = model["bn1"].trainable = False
    before = model.get_params()

    fit(model)

    changed = [name for name, value in model.get_params().items() if not np.array_equal(value, before[name])]
    assert changed == ["dense2_weight", "dense2_bias"]


def test_adding_a_layer_does_not_reach_a_run_that_is_under_way():
    model = classifier()
    run = fit(model, epochs=2)

    model.add(L.Dense(7))

    assert_same(run.history, fit(classifier(), epochs=2).history)
    assert run.snapshot().predict(blobs()[0]).shape == (50, 3)
    assert model.predict(blobs()[0]).shape == (50, 7)
