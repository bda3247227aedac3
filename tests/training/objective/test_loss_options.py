"""Smoothing, ignored and missing targets, CTC, and the metrics that rank, against PyTorch and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import torch
from nbnn.losses import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    Huber,
    MeanSquaredError,
    SparseCategoricalCrossentropy,
)
from numpy.testing import assert_allclose
from sklearn import metrics as sk
from torch.nn import functional as F

import nbnn
from nbnn import layers as L
from tests.api.samples import assert_same_run, blobs, classifier

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(14, 6, 3)).astype(np.float32)
LABELS, VALUES = RANDOM.integers(0, 4, (14, 6)), RANDOM.uniform(size=(14, 6, 4)).astype(np.float32)
GAPS, HOLES = RANDOM.random(LABELS.shape) < 0.4, RANDOM.random(VALUES.shape) < 0.4
WORDS = np.array([[1, 2, 3], [2, 2, 0], [0, 0, 0], [3, 0, 0], [1, 1, 1], [3, 1, 3], [2, 1, 0]] * 2)


def tagger(device="cpu", shape=(6, 3)):
    return nbnn.Sequential([nbnn.Input(shape), L.Dense(4)], seed=0, device=device)


def entropy(scores, y, **options):
    return F.cross_entropy(scores.movedim(2, 1), y.long(), **options)


def in_ctc(scores, y, steps=None):
    steps = torch.full((len(y),), scores.shape[1]) if steps is None else steps
    return F.ctc_loss(scores.log_softmax(2).movedim(0, 1), y, steps, (y > 0).sum(1), reduction="none").mean()


CASES = {
    "smoothing": (
        CategoricalCrossentropy(label_smoothing=0.2),
        LABELS,
        lambda p, y: entropy(p, y, label_smoothing=0.2),
    ),
    "smooth one-hot": (
        "categorical_crossentropy(label_smoothing=0.2)",
        np.eye(4)[LABELS],
        lambda p, y: entropy(p, y.argmax(2), label_smoothing=0.2),
    ),
    "-100": (
        SparseCategoricalCrossentropy(True, -100, label_smoothing=0.1),
        np.where(GAPS, -100, LABELS),
        lambda p, y: entropy(p, y, label_smoothing=0.1),
    ),
    "255": (
        SparseCategoricalCrossentropy(ignore_class=255),
        np.where(GAPS, 255, LABELS).astype(np.uint8),
        lambda p, y: entropy(p, y, ignore_index=255),
    ),
    "a real class": (SparseCategoricalCrossentropy(ignore_class=0), LABELS, lambda p, y: entropy(p, y, ignore_index=0)),
    "missing labels": (
        CategoricalCrossentropy(ignore_missing=True),
        np.where(GAPS, np.nan, LABELS),
        lambda p, y: entropy(p, y.nan_to_num(-100)),
    ),
    "binary": (
        BinaryCrossentropy(label_smoothing=0.2, ignore_class=-1),
        np.where(HOLES, -1, VALUES.round()),
        lambda p, y: F.binary_cross_entropy_with_logits(p[y >= 0], y[y >= 0] * 0.8 + 0.1),
    ),
    "missing values": (
        Huber(0.3, ignore_missing=True),
        np.where(HOLES, np.nan, VALUES),
        lambda p, y: F.huber_loss(p[y == y], y[y == y], delta=0.3),
    ),
    "ctc": (nbnn.losses.CTC(), WORDS, in_ctc),
}


@pytest.mark.parametrize("case", CASES)
def test_a_loss_trains_and_evaluates_as_in_pytorch(case):
    assert_like_pytorch(tagger(), *CASES[case])


def test_ctc_on_each_device(device_name):
    assert_like_pytorch(tagger(device_name), *CASES["ctc"])


def assert_like_pytorch(model, loss, y, in_torch):
    weights = [torch.tensor(each, requires_grad=True) for each in model.get_params().values()]
    optimizer, losses = torch.optim.SGD(weights, 0.3), []
    for rows in [slice(0, 7), slice(7, 14)] * 2:
        optimizer.zero_grad()
        (value := in_torch(F.linear(torch.tensor(X[rows]), *weights), torch.tensor(y[rows]))).backward()
        optimizer.step()
        losses.append(value.item())
    final = in_torch(F.linear(torch.tensor(X), *weights), torch.tensor(y)).item()

    settings = {"epochs": 2, "batch_size": 7, "shuffle": False, "validation_data": (X, y)}
    run = model.fit(X, y, loss=loss, optimizer=nbnn.optimizers.SGD(0.3), **settings)

    assert_allclose(run.history["step_loss"], losses, rtol=1e-5)
    assert_allclose([run.history["val_loss"][-1], model.evaluate(X, y, batch_size=4)["loss"]], final, rtol=1e-5)
    assert_allclose(model.get_params()["dense1_weight"], weights[0].detach(), atol=1e-5)
    repr(run), run.report()


def test_ctc_reads_only_the_real_steps_of_probabilities():
    layers = [nbnn.Input((None, 3)), L.Masking(), L.Dense(4, "softmax", bias_initializer="ones")]
    model, steps = nbnn.Sequential(layers, seed=0), np.array([6, 3, 1, 2, 5, 3, 4] * 2)
    x = X * (np.arange(6) < steps[:, None])[..., None]
    scores = F.linear(torch.tensor(x), *map(torch.tensor, model.get_params().values()))
    expected = in_ctc(scores, torch.tensor(WORDS), torch.tensor(steps)).item()

    assert model.evaluate(x, WORDS, loss="ctc")["loss"] == pytest.approx(expected, rel=1e-5)
    assert model.fit(x, WORDS, loss="ctc").history["step_loss"][0] == pytest.approx(expected, rel=1e-5)


def test_metrics_and_weights_leave_ignored_labels_out():
    model, y, weights = tagger(), np.where(GAPS, 255, LABELS), RANDOM.uniform(size=14)
    names = ["accuracy", "top_2_accuracy", "f1", "auc", "average_precision"]
    found = model.evaluate(X, y, loss="cross_entropy(ignore_class=255)", metrics=names, sample_weight=weights)

    true, shares = LABELS[~GAPS], torch.tensor(model.predict(X)).softmax(2).numpy()[~GAPS]
    weighted = {"sample_weight": np.broadcast_to(weights[:, None], GAPS.shape)[~GAPS]}
    expected = [
        sk.accuracy_score(true, shares.argmax(1), **weighted),
        sk.top_k_accuracy_score(true, shares, k=2, **weighted),
        sk.f1_score(true, shares.argmax(1), average="macro", **weighted),
        sk.roc_auc_score(true, shares, multi_class="ovr", **weighted),
        sk.average_precision_score(true, shares, **weighted),
    ]
    assert_allclose([found[name] for name in names], expected, rtol=1e-5)
    run = model.fit(X, y, loss="cross_entropy(ignore_class=255)", class_weight="balanced").wait()
    assert_allclose(run._loop.recipe.objective.heads[0].class_weights, len(true) / 4 / np.bincount(true))


def test_missing_targets_of_a_channels_first_map():
    model = nbnn.Sequential([nbnn.Input((3, 3, 3)), L.Conv2D(3, 1, data_format="channels_first")], seed=0)
    x, y, holes = (
        X.reshape(-1)[:243].reshape(9, 3, 3, 3),
        RANDOM.integers(0, 2, (9, 3, 3, 3)),
        RANDOM.random((9, 3, 3, 3)) < 0.4,
    )
    scores, loss = model.predict(x), BinaryCrossentropy(ignore_missing=True)

    found = model.evaluate(x, np.where(holes, np.nan, y), loss=loss, metrics=["acc", "AUC"])

    assert found["acc"] == pytest.approx(np.mean(((scores > 0) == y)[~holes]))
    areas = [sk.roc_auc_score(y[:, c][~holes[:, c]], scores[:, c][~holes[:, c]]) for c in range(3)]
    assert found["AUC"] == pytest.approx(np.mean(areas))


def test_a_frame_of_targets_with_gaps_is_scaled_split_and_reported():
    x, _ = blobs(200)
    y = pd.DataFrame({"price": 1000 + 100 * x[:, 0], "size": x[:, 1]}).mask(RANDOM.random((200, 2)) < 0.4)
    model = nbnn.Sequential([nbnn.Input((4,)), L.Dense(2), L.TargetScaling(name="out")], seed=0)
    settings = {"metrics": ["rmse", "mean_absolute_error"], "validation_split": 0.2, "epochs": 2}

    run = model.fit(x, y, loss=MeanSquaredError(ignore_missing=True), **settings).wait()

    assert_allclose(model["out"].statistics, y.iloc[run.split.training_rows].agg(["mean", "std"]), rtol=0.12)
    errors = (model.predict(x) - y).iloc[run.split.validation_rows]
    assert run.history["val_rmse"][-1] == pytest.approx(((errors**2).mean() ** 0.5).mean(), rel=1e-4)
    assert run.history["val_mean_absolute_error"][-1] == pytest.approx(np.nanmean(errors.abs()), rel=1e-4)
    assert f"mean absolute error {np.nanmean(errors.abs()):.4g}" in repr(run.report())


def test_text_labels_with_gaps_keep_their_loss_in_files_and_code(tmp_path):
    (x, numbers), model = blobs(), classifier()
    y = pd.Series(np.array(["ant", "bee", "cat"])[numbers]).mask(np.arange(50) % 5 == 1)
    loss = CategoricalCrossentropy(label_smoothing=0.1, ignore_missing=True)

    run = model.fit(x, y, loss=loss, epochs=2, validation_split=0.3).wait()

    assert model.classes == ["ant", "bee", "cat"]
    assert run.report().confusion.sum() == y.iloc[run.split.validation_rows].count() < 15
    model.save(tmp_path / "m.nbnn")
    whole = model.evaluate(x[y.notna()], y.dropna(), loss="cross_entropy(label_smoothing=0.1)")
    assert nbnn.load(tmp_path / "m.nbnn").evaluate(x, y) == pytest.approx(whole)
    exec(run.to_code(), names := {"model": classifier(), "x": x, "y": y})
    assert_same_run(names["run"], run)


def test_no_byte_is_taken_for_a_negative_ignored_label():
    model, y = nbnn.Sequential([nbnn.Input((6, 3)), L.Dense(200)], seed=0), np.full((14, 6), 156, np.uint8)

    found = model.evaluate(X, y, loss="cross_entropy(ignore_class=-100)")

    assert found == pytest.approx(model.evaluate(X, y, loss="cross_entropy"))


def test_a_batch_whose_labels_are_all_ignored_teaches_nothing():
    model = tagger()
    run = model.fit(
        X[:2], [LABELS[0], [-100] * 6], loss="cross_entropy(ignore_class=-100)", batch_size=1, shuffle=False
    )

    assert run.history["step_loss"][1] == 0
    assert run.history["loss"][0] == pytest.approx(run.history["step_loss"][0])


@pytest.mark.parametrize("units", [1, 2])
@pytest.mark.parametrize("positive", [0, 1])
def test_average_precision_is_about_the_positive_class(units, positive):
    x, y = RANDOM.integers(0, 3, (60, 2)), RANDOM.integers(0, 2, 60)
    model = nbnn.Sequential([nbnn.Input((2,)), L.Dense(units)], seed=0)
    scores = model.predict(x) @ [-1, 1][-units:]

    loss = "binary_crossentropy" if units == 1 else "sparse_categorical_crossentropy"
    found = model.evaluate(x, y, loss=loss, metrics=["average_precision", "auc"], pos_label=positive)

    expected = sk.average_precision_score(y, scores * (2 * positive - 1), pos_label=positive)
    assert_allclose([found["average_precision"], found["auc"]], [expected, sk.roc_auc_score(y, scores)])


def test_a_constant_output_is_not_always_among_the_best():
    model = nbnn.Sequential([nbnn.Input((1,)), L.Dense(10, kernel_initializer="zeros")])

    found = model.evaluate(np.ones(10), np.arange(10), loss="cross_entropy", metrics=["top_k_categorical_accuracy"])

    assert found["top_k_categorical_accuracy"] == 0.5


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("cross_entropy", np.where(GAPS, 255, LABELS), r'use loss="cross_entropy\(ignore_class=255\)"'),
        ("mse", np.where(HOLES, np.nan, VALUES), r'use loss="mse\(ignore_missing=True\)"'),
        ("cross_entropy(ignore_class=255)", np.where(GAPS, 254, LABELS), "has 254"),
        ("cross_entropy(ignore_class=0)", np.eye(4)[LABELS], "needs labels of"),
        ("mse(ignore_missing=True)", np.where(HOLES, np.inf, VALUES), "has inf"),
        ("mse(ignore_missing=True)", VALUES * np.nan, "ignores all of"),
        ("mse(label_smoothing=0.1)", VALUES, "It has: ignore_missing"),
        ("huber(delta=print(1))", VALUES, "must be given by name"),
        ("cross_entropy(label_smoothing=1.5)", LABELS, "below 1"),
        (nbnn.losses.Huber, VALUES, r"Write Huber\(\)"),
        ("ctc", WORDS[:, ::-1], "Row 1 .* only pads"),
        ("ctc", np.ones((14, 4)), "has 7, labels and blanks between repeats, but the output has 6 steps"),
    ],
)
def test_a_mistake_is_named(loss, y, message):
    with pytest.raises((nbnn.NbnnError, TypeError, ValueError), match=message):
        tagger().fit(X, y, loss=loss)
