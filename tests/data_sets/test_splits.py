"""Which rows `validation_split` holds out."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris, make_circles
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import nbnn
from nbnn import layers as L
from nbnn.data import row_orders
from nbnn.data.batches import Parts, Signature
from nbnn.data.kinds import open_dataset
from nbnn.training.run import autosave
from nbnn.views.run.status import status_of
from tests.api.samples import assert_same_run
from tests.support import DATA

RANDOM = np.random.default_rng(0)
X, LABELS = RANDOM.normal(size=(200, 3)), np.repeat([0, 1, 2], [170, 20, 10])
WALK = RANDOM.normal(size=(700, 3)).cumsum(0) + 100
WINDOWS = sliding_window_view(WALK[:, 0], 20)
STILL = nbnn.optimizers.SGD(0)


def split_of(x, y=None, shuffle=True):
    return open_dataset(Parts(x, y), Signature()).split(0.2, shuffle=shuffle)


def linear(features=3, units=3, seed=0, first=()):
    return nbnn.Sequential([nbnn.Input((features,)), *first, L.Dense(units)], seed=seed, device="reference")


def test_any_two_models_validate_on_the_same_rows():
    names = np.array(["pear", "fig", "apple"])[LABELS]
    runs = [
        linear().fit(X, LABELS, loss="cross_entropy", validation_split=0.2),
        linear(seed=5).fit(X.tolist(), names, loss="cross_entropy", validation_split=0.2, seed=9),
        linear(seed=None).fit(pd.DataFrame(X), pd.get_dummies(names), loss="mse", validation_split=0.2),
        linear(units=1).fit(X / 2, LABELS[:, None] * 1.0, loss="mae", validation_split=0.2),
    ]

    for run in runs:
        assert_array_equal(run.wait().report().rows, runs[0].split.validation_rows)
        assert "40 rows held out at random, stratified" in repr(run)
    assert_array_equal(np.bincount(LABELS[runs[0].split.validation_rows]), [34, 4, 2])
    assert sorted([*runs[0].split.training_rows, *runs[0].split.validation_rows]) == list(range(200))


def test_values_too_rare_to_stratify_are_validated_on_too():
    counts = np.r_[np.zeros(900, int), np.arange(1, 101)]

    assert np.count_nonzero(counts[split_of(RANDOM.normal(size=(1000, 2)), counts).validation_rows]) == 20


# Each with the number of later rows that share a value with a row.
SERIES = {
    "plain": (WINDOWS, 19),
    "scaled as a whole": (((WINDOWS - 100) / 7).astype("f"), 19),
    "scaled by column": (StandardScaler().fit_transform(WINDOWS), 19),
    "into a range by column": (MinMaxScaler().fit_transform(WINDOWS).astype("f"), 19),
    "scaled by window": ((WINDOWS - WINDOWS.mean(1, keepdims=True)) / WINDOWS.std(1, keepdims=True), 19),
    "relative to the last": (WINDOWS / WINDOWS[:, -1:], 19),
    "stride 3": (WINDOWS[::3], 6),
    "stride 19": (WINDOWS[::19], 1),
    "features first": (sliding_window_view(WALK, 12, axis=0), 11),
    "features last": (sliding_window_view(WALK, 12, axis=0).transpose(0, 2, 1)[::2], 5),
    "flattened": (sliding_window_view(WALK, 100, axis=0).reshape(-1, 300), 99),
    "several series": (np.concatenate([sliding_window_view(each, 20) for each in WALK.T]), 19),
    "many short series": (sliding_window_view(WALK[:, 0].reshape(20, 35), 20, axis=1).reshape(-1, 20), 19),
    "some left out": (StandardScaler().fit_transform(WINDOWS[np.arange(681) % 20 > 0]), 19),
    "periodic": (sliding_window_view(np.sin(np.arange(900) * np.pi / 20), 25), 24),
    "tokens": (sliding_window_view(RANDOM.integers(0, 4, 600), 10), 9),
    "words": (sliding_window_view(RANDOM.choice(list("abcdefg"), 600), 5), 4),
    "a sine": (sliding_window_view(np.sin(np.arange(900) / 9), 25), 24),
    "a ramp": (sliding_window_view(np.arange(300.0), 8), 7),
    "lags in a table": (pd.DataFrame(WINDOWS[:, 3::-1]).add_prefix("lag").assign(shop="a", noise=WALK[19:, 1]), 3),
}


@pytest.mark.parametrize("name", SERIES)
def test_windows_are_held_out_from_the_end_after_a_gap(name):
    x, overlapping = SERIES[name]
    split, first = split_of(x), len(x) - round(len(x) * 0.2)

    assert split.kind == "windows"
    assert overlapping <= split.gap <= overlapping + 2
    assert_array_equal(split.validation_rows, np.arange(first, len(x)))
    assert_array_equal(split.training_rows, np.arange(first - split.gap))


def test_the_gap_covers_targets_that_lie_further_ahead():
    assert split_of(WINDOWS[:, :10], WINDOWS[:, 10:]).gap == 19
    assert split_of(WINDOWS[:, :10], WINDOWS[:, 14]).gap == 14


FEATURES = sliding_window_view(WALK, 20, axis=0).transpose(0, 2, 1)
STATIC = np.random.default_rng(1).normal(size=(len(WINDOWS), 4))
SHUFFLED = {
    "plain": WINDOWS,
    "scaled by column": StandardScaler().fit_transform(WINDOWS).astype("f"),
    "flattened and scaled by column": StandardScaler().fit_transform(FEATURES.reshape(len(WINDOWS), -1)),
    "scaled by window": SERIES["scaled by window"][0].astype("f"),
    "between static features": np.hstack([STATIC, WINDOWS, STATIC**2]),
    "scaled with static features": StandardScaler().fit_transform(np.hstack([STATIC, WINDOWS])),
    "after a constant feature": np.dstack([np.ones_like(WINDOWS), FEATURES]),
    "one-hot": np.eye(30)[sliding_window_view(np.random.default_rng(2).integers(0, 30, 700), 20)],
}


@pytest.mark.parametrize("kept", [681, 500])
@pytest.mark.parametrize("name", SHUFFLED)
def test_shuffled_windows_are_put_in_order(name, kept):
    starts = np.random.default_rng(0).permutation(len(WINDOWS))[:kept]
    split = split_of(SHUFFLED[name][starts])

    assert starts[split.training_rows].max() + 20 <= starts[split.validation_rows].min()


def test_a_few_shuffled_windows_are_put_in_order():
    starts = np.random.default_rng(0).permutation(50)

    assert sorted(starts[split_of(WINDOWS[starts, :10]).validation_rows]) == list(range(40, 50))


def lagged(*lags):
    series = pd.Series(WALK[:, 0])
    return (
        pd.DataFrame({f"lag{lag}": series.shift(lag) for lag in lags}).assign(day=series.index % 7, y=series).dropna()
    )


@pytest.mark.parametrize("lags", [(1, 7, 28), (7, 14)])
def test_the_gap_covers_the_longest_lag(lags):
    frame = lagged(*lags)

    assert split_of(frame.drop(columns="y"), frame.y).gap == max(lags)


def test_shuffled_lags_are_validated_on_the_latest_rows():
    frame = lagged(1, 2, 3, 4, 5).sample(frac=1, random_state=0)
    split = split_of(frame.drop(columns="y"), frame.y)

    assert sorted(frame.index[split.validation_rows]) == list(range(700 - 139, 700))
    assert frame.index[split.training_rows].max() == 700 - 139 - 5 - 1


@pytest.mark.parametrize(
    "x",
    [
        X,
        WALK,
        WINDOWS[::20],
        np.arange(600.0).reshape(200, 3),
        np.linspace(0, 1, 300)[:, None] ** np.arange(1, 5),
        np.eye(3)[np.arange(300) % 3],
        np.eye(10)[RANDOM.integers(0, 10, 300)],
        RANDOM.integers(0, 2, (2000, 24)),
        np.sort(RANDOM.integers(0, 9, (300, 4)), 0),
        np.repeat(X, 3, 0),
        np.arange(32)[:, None] >> np.arange(10) & 1,
        np.ones((50, 8)),
        load_digits().images,
        load_iris().data,
        make_circles(1000, shuffle=False)[0],
        np.pad(load_digits().images, [(0, 0), (6, 6), (6, 6)]),
        np.stack(np.meshgrid(np.arange(30.0), np.arange(30.0)), -1).reshape(-1, 2),
        RANDOM.integers(1, 50, (900, 20)) * (np.arange(20) > RANDOM.integers(0, 19, (900, 1))),
        RANDOM.normal(size=(900, 30)).cumsum(1),
    ],
)
def test_other_rows_are_not_taken_for_windows(x):
    assert split_of(x).kind == "random"
    assert split_of(x, np.eye(3)[np.arange(len(x)) % 3]).kind == "stratified"


def test_too_few_windows_for_a_gap_are_refused():
    with pytest.raises(nbnn.DataError, match="none is left to train on"):
        split_of(sliding_window_view(WALK[:159, 0], 100))


def test_layers_adapt_to_the_training_windows_alone():
    model = linear(20, 1, first=[L.Normalization()])
    run = model.fit(WINDOWS, WALK[19:, 1], loss="mse", validation_split=0.2).wait()

    assert_allclose(model.get_params()["normalization1_mean"], WINDOWS[: 545 - 19].mean(0), rtol=1e-6)
    for text in (repr(run), status_of(run, [])["split"]):
        assert "overlapping windows, after a gap of 19" in text


def in_order(model=None, **arguments):
    model = model or nbnn.Sequential([nbnn.Input((1,)), L.Dense(1, kernel_initializer="zeros")], device="reference")
    settings = {"loss": "mae", "optimizer": STILL, "batch_size": 2, "validation_split": 0.2, "shuffle": False}
    return model.fit(np.zeros(10), np.arange(10.0), **settings | arguments)


def test_without_shuffling_rows_keep_their_order_in_all_that_follows(tmp_path, monkeypatch):
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path)
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    run = in_order().wait()
    run.join()
    resumed = nbnn.resume(run.saved_to, np.zeros(10), np.arange(10.0)).wait()
    exec(run.to_code(), scope := {"model": run.model.clone(), "x": np.zeros(10), "y": np.arange(10.0)})

    for each in (run.fork(epochs=1), resumed.extend(1), scope["run"].extend(1), run.extend(1)):
        assert_allclose(each.history["step_loss"], [0.5, 2.5, 4.5, 6.5] * 2)
        assert_allclose(each.history["val_loss"], 8.5)
        assert str(each.split) == "2 rows held out from the end"


def test_a_sweep_keeps_the_order_and_the_split():
    settings = {"loss": "mse", "shuffle": False, "validation_split": 0.2, "seed": 1}
    sweep = nbnn.sweep(lambda seed: linear(units=1, seed=seed), {"seed": [3, 4]}, X, X[:, 0], drop=False, **settings)

    expected = [linear(units=1, seed=seed).fit(X, X[:, 0], **settings).history["val_loss"][0] for seed in (3, 4)]
    assert_allclose([trial.score for trial in sweep.wait().trials], expected, rtol=1e-6)


@pytest.mark.parametrize("most_listed", [10, 1000])
def test_a_run_on_windows_resumes_with_its_gap(tmp_path, monkeypatch, most_listed):
    monkeypatch.setattr(row_orders, "MOST_LISTED_ROWS", most_listed)
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path)
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    run = linear(20, 1).fit(WINDOWS, WALK[19:, 1], loss="mae", validation_split=0.2, batch_size=200).wait()
    run.join()

    resumed = nbnn.resume(run.saved_to, WINDOWS, WALK[19:, 1]).wait()

    assert str(resumed.split) == str(run.split)
    assert_same_run(resumed.extend(1), run.extend(1))


@pytest.mark.parametrize("name", ["listed", "computed"])
def test_a_run_of_version_1_resumes_on_the_rows_that_it_had(name, monkeypatch):
    """The files are of one epoch. In the second the data lay on disk, and had too many rows to list."""
    monkeypatch.setattr(row_orders, "MOST_LISTED_ROWS", 10 if name == "computed" else 1000)
    x, y = np.zeros((20, 1), "f"), 2.0 ** np.arange(20)

    history = nbnn.resume(DATA / "nbnn" / f"split-{name}.nbnn-run", x, y).wait().extend(1).history

    # The model gives 0, so a loss spells out its rows in binary.
    assert history["val_loss"][1] == history["val_loss"][0]
    assert history["val_loss"][1] * 4 + history["loss"][1] * 16 == 2**20 - 1
