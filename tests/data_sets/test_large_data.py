import threading
import time
import traceback

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import f1_score
from torch.utils.data import DataLoader, TensorDataset

import nbnn
from nbnn import layers as L
from nbnn.backends.reference import ReferenceDevice
from nbnn.data import lazy_rows, row_orders
from nbnn.errors import DataError, DeviceError, TrainingError
from nbnn.training.run import autosave, stored_data

X = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float16).astype(np.float32)
Y = (X[:, 0] > 0).astype(np.int64)
BATCHES = [(X[at : at + 32], Y[at : at + 32]) for at in range(0, 100, 32)]


def classifier(device="reference"):
    return nbnn.Sequential([nbnn.Input((4,)), L.Dense(2)], seed=0, device=device)


def fit(model, *data, **arguments):
    return model.fit(*data, loss="cross_entropy", optimizer=nbnn.optimizers.SGD(0.1), **arguments)


def generated():
    yield from BATCHES


def assert_same(history, expected):
    assert history.keys() == expected.keys()
    for name in expected:
        assert_allclose(history[name], expected[name], rtol=1e-5, err_msg=name)


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_rows, "MOST_LOADED_BYTES", 0)
    monkeypatch.setattr(lazy_rows, "PART_BYTES", 700)

    def written(array):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", array)
        return np.load(path, mmap_mode="r")

    return written


class Sliced:
    """Like a data set of h5py, it takes only slices and rising rows."""

    shape, dtype = X.shape, X.dtype

    def __getitem__(self, rows):
        assert isinstance(rows, slice) or (np.diff(rows) > 0).all()
        return X[rows]


@pytest.mark.parametrize("form", ["f2", ">f8", "fortran", "strided", "sliced"])
def test_arrays_on_disk_train_as_those_in_memory_do(mapped, form):
    views = {"fortran": mapped(np.asfortranarray(X)), "strided": mapped(X.repeat(2, 1))[:, ::2], "sliced": Sliced()}
    x = views[form] if form in views else mapped(X.astype(form))
    arguments = {"epochs": 3, "validation_split": 0.2, "metrics": ["f1"], "class_weight": "balanced"}
    model, twin = (classifier("cpu" if form == "f2" else "reference") for _ in range(2))

    run = fit(model, x, mapped(Y), **arguments)

    assert_same(run.history, fit(twin, X, Y, **arguments).history)
    assert_allclose(model.predict(x), twin.predict(X), atol=1e-6)
    assert model.evaluate(x, mapped(Y)) == pytest.approx(twin.evaluate(X, Y))
    assert len(run.report().rows) == 20


@pytest.mark.parametrize("most_listed", [10, 1000])
def test_a_run_on_disk_rewinds_and_resumes_exactly(mapped, monkeypatch, tmp_path, most_listed):
    monkeypatch.setattr(row_orders, "MOST_LISTED_ROWS", most_listed)
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path / "runs")
    x = mapped(X)
    run = fit(classifier(), x, Y, epochs=3, validation_split=0.2)
    losses = run.history["step_loss"]

    assert_array_equal(run.rewind(4).wait().history["step_loss"], losses)
    run.join()
    resumed = nbnn.resume(run.saved_to, x, Y).wait()
    assert_same(resumed.extend(1).history, run.extend(1).history)


def test_a_run_on_arrays_in_memory_resumes_on_a_map_of_them(mapped, monkeypatch, tmp_path):
    monkeypatch.setattr(row_orders, "MOST_LISTED_ROWS", 10)
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path / "runs")
    run = fit(classifier(), X, Y).wait()
    run.join()

    assert_same(nbnn.resume(run.saved_to, mapped(X), Y).extend(1).history, run.extend(1).history)


def test_scattered_wide_rows_come_in_the_order_asked_for(mapped):
    x = np.arange(40 * 3000.0).reshape(40, -1)

    assert_array_equal(lazy_rows.LazyRows(mapped(x)[3:], np.asarray)[np.array([36, 0, 17])], x[[39, 3, 20]])


def test_a_computed_order_has_each_row_once():
    first, second = (row_orders.shuffled(np.arange(1000), [seed])[:] for seed in (0, 1))

    assert_array_equal(np.sort(first), np.arange(1000))
    assert abs(np.corrcoef([first, second, np.arange(1000)]) - np.eye(3)).max() < 0.1


def test_a_bad_row_on_disk_fails_the_run_with_its_number(mapped):
    x = X.copy()
    x[77, 2] = np.nan
    run = fit(classifier(), mapped(x), Y)

    with pytest.raises(TrainingError, match=r"Row 77 of the input .* nan at \[2\]"):
        run.wait()
    with pytest.raises(DataError, match="Row 77"):
        classifier().predict(mapped(x))


def test_data_that_the_device_has_no_room_for_is_fed(monkeypatch):
    expected = fit(classifier(), X, Y, epochs=2, validation_split=0.2).history

    def refuse(self, values):
        raise DeviceError("out of memory")

    monkeypatch.setattr(ReferenceDevice, "borrow", refuse)
    assert_same(fit(classifier(), X, Y, epochs=2, validation_split=0.2).history, expected)


class Indexed:
    def __len__(self):
        return len(BATCHES)

    def __getitem__(self, place):
        return BATCHES[place % len(BATCHES)]


def reusing():
    x = np.empty((32, 4), np.float32)
    for rows, labels in BATCHES:
        x[: len(rows)] = rows
        yield {"features": x[: len(rows)], "label": labels}


LOADER = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(Y)), batch_size=32)


@pytest.mark.parametrize("source", [BATCHES, generated, Indexed(), reusing, LOADER])
def test_a_source_trains_as_in_pytorch(source):
    model, twin = classifier("cpu" if source is LOADER else "reference"), torch.nn.Linear(4, 2)
    twin.load_state_dict(dict(zip(["weight", "bias"], map(torch.tensor, model.get_params().values()), strict=True)))
    optimizer, losses = torch.optim.SGD(twin.parameters(), 0.1), []
    for x, y in [*LOADER] * 3:
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(twin(x), y)).backward()
        optimizer.step()
        losses.append(loss.item())
    scores = twin(torch.tensor(X)).detach()

    history = fit(model, source, epochs=3, validation_data=source, metrics=["f1"]).history

    assert_allclose(history["step_loss"], losses, rtol=1e-4)
    assert_allclose(history["epoch_loss"], np.reshape(losses, (3, 4)) @ [0.32, 0.32, 0.32, 0.04], rtol=1e-4)
    assert_allclose(model.predict(source), scores, atol=1e-5)
    expected = {
        "loss": torch.nn.functional.cross_entropy(scores, torch.tensor(Y)).item(),
        "f1": f1_score(Y, scores.argmax(1)),
    }
    assert model.evaluate(source) == pytest.approx(expected, rel=1e-4)
    assert [history[name][-1] for name in ("val_loss", "val_f1", "f1")] == pytest.approx(
        [*expected.values(), expected["f1"]], rel=1e-4
    )


def test_arrays_and_sources_validate_each_other():
    assert_same(*(fit(classifier(), X, Y, epochs=2, validation_data=each).history for each in (generated, (X, Y))))
    assert_same(*(fit(classifier(), generated, steps=10, validation_data=each).history for each in (BATCHES, (X, Y))))


def test_two_batches_are_told_from_a_pair():
    forms = [(X[:64], Y[:64]), BATCHES[:2], tuple(BATCHES[:2]), ([X[:64]], [Y[:64]]), (list(X[:64]), list(Y[:64]))]
    first, *others = (fit(classifier(), X, Y, validation_data=each).history for each in forms)

    for history in others:
        assert_same(history, first)


def test_batches_may_have_weights_several_inputs_and_any_length():
    a, b = nbnn.Input((None, 1)), nbnn.Input((1,))
    model = nbnn.Model(
        [a, b], L.Dense(1)(L.Merge(mode="concat")([L.GlobalAveragePooling1D()(a), b])), device="reference"
    )
    source = [(np.ones((n, n + 1, 1)), np.ones((n, 1)), np.zeros(n), np.full(n, n - 1.0)) for n in (1, 2, 3)]
    error = model.predict([np.ones((1, 2, 1)), np.ones((1, 1))]).item() ** 2

    run = model.fit(source, loss="mse", optimizer=nbnn.optimizers.SGD(0), scale_targets=False)

    assert_allclose(run.history["step_loss"], error * np.arange(3), rtol=1e-4)


def test_chunks_of_a_table_give_classes_statistics_and_balance(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.where(X[:, 0] > 1, "high", "low")).sort_values("a")
    frame.to_csv(tmp_path / "t.csv", index=False)

    def chunks():
        with pd.read_csv(tmp_path / "t.csv", chunksize=30) as reader:
            yield from ((each.drop(columns="kind"), each["kind"]) for each in reader)

    model = nbnn.Sequential([nbnn.Input((4,)), norm := L.Normalization(), L.Dense(2)], device="reference")
    run = fit(model, chunks, class_weight="balanced").wait()

    assert model.classes == ["high", "low"]
    assert_allclose(nbnn.Sequential([nbnn.Input((4,)), norm], device="reference").predict(X).mean(0), 0, atol=1e-5)
    assert str(float(50 / (X[:, 0] > 1).sum())) in run.to_code()
    assert set(model.predict_classes(chunks)) <= {"high", "low"}


def test_each_batch_of_a_source_gets_noise_of_its_own():
    class Noisy(nbnn.Layer):
        def build(self, x):
            return x + self.random_normal(x.shape)

    model = nbnn.Sequential([nbnn.Input((4,)), Noisy()], device="reference")

    assert len(np.unique(model.predict([np.zeros((3, 4))] * 3))) == 36


def test_byte_masks_have_the_fingerprint_of_int32_ones():
    model = nbnn.Sequential([nbnn.Input((4, 1)), L.Dense(2)], device="reference")
    runs = [fit(model, X, (X > 0).astype(dtype), steps=1).wait() for dtype in (np.uint8, np.int32)]

    assert stored_data.fingerprints(runs[0]._loop.recipe) == stored_data.fingerprints(runs[1]._loop.recipe)


def test_an_iterator_serves_one_pass():
    with pytest.raises(DataError, match="only once"):
        fit(classifier(), generated(), epochs=2)
    with pytest.raises(TrainingError, match="all of its 4 batches"):
        fit(classifier(), generated(), steps=5).wait()
    assert fit(classifier(), generated()).wait().step == 4
    assert fit(classifier(), generated(), steps=3).wait().extend(steps=1).wait().step == 4


def test_an_error_in_the_source_fails_the_run_at_its_step():
    def broken():
        yield from BATCHES
        raise OSError("disk gone")

    run = fit(classifier(), broken)

    with pytest.raises(TrainingError, match="OSError: disk gone") as caught:
        run.wait()
    assert run.step == 4
    assert "in broken" in "".join(traceback.format_exception(caught.value))
    with pytest.raises(TrainingError, match="In batch 4 of the source: Row 0"):
        fit(classifier(), [*BATCHES, (X[:4], Y[:4] + 2)]).wait()


def test_a_source_that_blocks_holds_up_no_command():
    release = threading.Event()

    def stuck():
        yield from BATCHES
        release.wait()

    run = fit(classifier(), stuck)
    while run.step < 4:
        time.sleep(0.01)
    run.pause()
    run.resume()
    run.stop()
    run.join()
    release.set()

    assert (run.state, run.step) == ("stopped", 4)


def test_a_run_on_a_source_keeps_its_best_weights_but_cannot_replay():
    model, stopper = classifier(), nbnn.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    run = fit(model, generated, epochs=9, validation_data=(X, 1 - Y), callbacks=stopper)

    assert len(losses := run.history["val_loss"]) == 3
    for each in (model, run.best()):
        assert each.evaluate(X, 1 - Y)["loss"] == pytest.approx(losses[0], rel=1e-5)
    for command in (run.rewind, run.fork):
        with pytest.raises(TrainingError, match="cannot be replayed exactly"):
            command(2)


def test_a_run_on_a_source_extends_resumes_and_repeats(monkeypatch, tmp_path):
    expected = fit(classifier(), generated, epochs=3).history
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path)
    run = fit(classifier(), generated, steps=6).wait()
    run.join()

    assert_same(nbnn.resume(run.saved_to, generated).extend(steps=6).history, expected)
    assert_same(run.extend(steps=6).history, expected)
    assert_same(fit(classifier(), generated).extend(2).history, expected)
    exec(run.to_code(), names := {"model": classifier(), "source": generated})
    assert_same(names["run"].history, expected)
