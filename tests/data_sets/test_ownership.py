"""Nothing that the user does after `fit` changes a run, and reading ahead takes nothing from them."""

import itertools
import os
from functools import partial

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset, default_collate

import nbnn
from nbnn import layers as L
from nbnn.data import lazy_rows, memory_maps, sources
from nbnn.training.run import autosave

LEVEL = 1.0


def fit(*data, **arguments):
    """The loss of each step is the mean of its inputs."""
    model = nbnn.Sequential([nbnn.Input((1,)), L.Dense(1, kernel_initializer="ones")], device="reference")
    return model.fit(*data, loss="mae", optimizer=nbnn.optimizers.SGD(0), **arguments)


def losses(run):
    return run.history["step_loss"].tolist()


def batch(value):
    return np.full((2, 1), float(value)), np.zeros(2)


class Levels:
    def __init__(self):
        self.factor = 1

    def __len__(self):
        return 1

    def __getitem__(self, place):
        return batch(LEVEL * self.factor)


def test_a_source_keeps_the_variables_and_arrays_that_it_had(monkeypatch):
    level, array, settings, passes, log = 1.0, np.ones(1), {"level": 1}, [0], []

    def helper():
        return level * array[0] * settings["level"] * LEVEL

    def batches(factor=array):
        passes[0] += 1
        log.append("read")
        yield batch(helper() * factor[0])

    listed, indexed = [batch(1)], Levels()
    runs = [fit(each).wait() for each in (batches, partial(batches, array), listed, indexed)]
    level = array[0] = settings["level"] = listed[0][0][:] = indexed.factor = 2
    monkeypatch.setitem(globals(), "LEVEL", 2)

    assert [losses(run.extend(1)) for run in runs] == [[1, 1]] * 4
    assert (passes, log) == ([4], ["read"] * 4)


def test_a_started_generator_fails_rather_than_read_a_rebound_variable():
    level = 1
    run = fit((batch(level) for _ in range(9)), steps=2).wait()
    level = 2

    with pytest.raises(nbnn.TrainingError, match='variable "level"'):
        run.extend(steps=2).wait()


def test_a_started_generator_fails_rather_than_read_an_array_that_another_has_changed():
    def batches(x, buffer):
        while True:
            np.add(buffer, 1, out=buffer)
            yield x * buffer, np.zeros(2)

    run = fit(batches(x := np.ones((2, 1)), np.zeros((2, 1))), steps=2).wait()
    assert losses(run.extend(steps=1)) == [1, 2, 3]
    x -= 1

    with pytest.raises(nbnn.TrainingError, match='array "x"'):
        run.extend(steps=2).wait()


class Examples(Dataset):
    def __init__(self, x):
        self.x = x

    def __len__(self):
        return 2

    def __getitem__(self, place):
        return self.x[place] * LEVEL, 0.0


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_a_data_loader_keeps_the_variables_and_arrays_that_it_had(monkeypatch):
    x, factor = np.ones((2, 1)), 1

    def collate(examples):
        inputs, targets = default_collate(examples)
        return inputs * factor, targets

    loaders = [
        DataLoader(Examples(x), 2, num_workers=1, multiprocessing_context="fork"),
        DataLoader(Subset(Examples(x), [1, 0]), 2, shuffle=True),
        DataLoader(TensorDataset(torch.from_numpy(x), torch.zeros(2)), 2, collate_fn=collate),
    ]
    runs = [fit(each).wait() for each in loaders]
    x[:] = factor = 2
    monkeypatch.setitem(globals(), "LEVEL", 2)

    assert [losses(run.extend(1)) for run in runs] == [[1, 1]] * 3


def test_short_generators_in_a_loop_each_give_their_own_batches(monkeypatch):
    monkeypatch.setattr(sources, "_HEAD_START", 60)
    runs = [fit(batch(level) for _ in range(2)) for level in (1, 2, 3)]

    assert list(map(losses, runs)) == [[1, 1], [2, 2], [3, 3]]


class Stream:
    def __init__(self):
        self._numbers = itertools.count()

    def __iter__(self):
        return self

    def __next__(self):
        return batch(next(self._numbers))


@pytest.mark.parametrize("make", [lambda: (batch(n) for n in range(99)), lambda: map(batch, range(99)), Stream])
def test_an_iterator_is_read_no_further_than_the_steps(make):
    source = make()
    first = fit(source, steps=3)

    assert [losses(first), losses(fit(source, steps=2))] == [[0, 1, 2], [3, 4]]
    assert losses(first.extend(steps=1))[-1] == 5
    assert next(source)[0][0] == 6


def test_what_a_stopped_or_refused_run_had_read_goes_to_the_next():
    source = map(batch, range(8))
    with pytest.raises(ValueError, match="no metric"):
        fit(source, metrics=["none"])

    stopped = fit(source, changes={3: {"stop": True}})

    assert [losses(stopped), losses(fit(source))] == [[0, 1, 2], [3, 4, 5, 6, 7]]


@pytest.fixture
def on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_rows, "MOST_LOADED_BYTES", 0)
    np.save(tmp_path / "x.npy", np.ones((5000, 1), "f"))
    os.utime(tmp_path / "x.npy", (0, 0))
    return tmp_path / "x.npy"


def edit_one_row(path):
    np.load(path, mmap_mode="r+")[1234] = 9


CHANGES = {
    "truncated": lambda path: os.truncate(path, 0),
    "shorter": lambda path: np.save(path, np.ones((9, 1), "f")),
    "rewritten": lambda path: np.save(path, np.zeros((5000, 1), "f")),
    "edited": edit_one_row,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("through_a_source", [False, True])
def test_a_change_to_a_large_file_fails_the_run(on_disk, change, through_a_source):
    x, y = np.load(on_disk, mmap_mode="r"), np.zeros(5000)
    run = (fit(lambda: [(x[np.arange(5000)], y)]) if through_a_source else fit(x, y, batch_size=5000)).wait()
    CHANGES[change](on_disk)

    with pytest.raises(nbnn.TrainingError, match="while it was mapped"):
        run.extend(1).wait()


def test_a_write_through_an_older_map_fails_the_run(on_disk):
    writer = np.load(on_disk, mmap_mode="r+")
    writer[:] = 1
    run = fit(np.load(on_disk, mmap_mode="r"), np.zeros(5000), batch_size=5000).wait()
    writer[:] = 2

    with pytest.raises(nbnn.TrainingError, match="was changed"):
        run.extend(1).wait()


def test_a_run_keeps_the_file_that_another_has_replaced(on_disk):
    x = np.load(on_disk, mmap_mode="r")
    run = fit(x, np.zeros(5000), batch_size=5000).wait()
    np.save(other := on_disk.with_name("new.npy"), np.zeros((9, 1), "f"))
    other.replace(on_disk)

    assert losses(run.extend(1)) == losses(fit(x, np.zeros(5000), batch_size=2500)) == [1, 1]


def test_data_that_is_overwritten_in_place_fails_the_run(on_disk):
    with h5py.File(on_disk.with_name("x.h5"), "w") as file:
        for x in (np.load(on_disk, mmap_mode="c"), file.create_dataset("x", data=np.ones((5000, 1)))):
            run = fit(x, np.zeros(5000), batch_size=5000).wait()
            x[:] = 2
            with pytest.raises(nbnn.TrainingError, match="was changed"):
                run.extend(1).wait()


def test_a_file_that_is_cut_short_during_a_read_gives_an_error(on_disk, monkeypatch):
    x = np.load(on_disk, mmap_mode="r")
    monkeypatch.setattr(memory_maps, "require_whole_file", lambda _: os.truncate(on_disk, 0))

    with pytest.raises(nbnn.DataError, match="became shorter"):
        memory_maps.unmapped(x)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("key", [..., np.s_[::-2, 1:, ::-1], np.s_[:, 0], np.s_[5:, :, 7], np.s_[:, None, ::2, ::90]])
def test_a_map_is_read_whatever_its_strides(tmp_path, monkeypatch, order, key):
    monkeypatch.setattr(memory_maps, "_MOST_BYTES", 5000)
    array = np.arange(60 * 3 * 200.0).reshape(60, 3, 200).copy(order)
    np.save(tmp_path / "x.npy", array)
    file = memory_maps.MappedFile(np.load(tmp_path / "x.npy", mmap_mode="r")[key])

    for rows in (np.array([29, 0, 7, 7]), slice(None), slice(3, 20, 4), slice(0)):
        assert_array_equal(file.read(rows), array[key][rows])


def test_resume_notices_one_changed_row_on_disk(on_disk, monkeypatch):
    monkeypatch.setattr(nbnn.settings, "runs_folder", on_disk.parent / "runs")
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    run = fit(np.load(on_disk, mmap_mode="r"), np.zeros(5000), batch_size=5000).wait()
    run.join()
    edit_one_row(on_disk)

    with pytest.raises(nbnn.DataError, match="not the data"):
        nbnn.resume(run.saved_to, np.load(on_disk, mmap_mode="r"), np.zeros(5000))
