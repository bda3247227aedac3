"""Each worker updates a shard of a large table. The workers are threads here."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbnn
from nbnn import layers as L
from nbnn import optimizers
from tests.cluster.problems import FIT, WORDS, assert_alike, embedder, sentences
from tests.cluster.threads import ThreadLink, use_threads

DATA = sentences(34)
# Three steps an epoch, of which the last has fewer rows than there are workers.
SHORT = FIT | {"steps": 7}


@pytest.fixture(autouse=True)
def _threads(monkeypatch):
    use_threads(monkeypatch)


def rows_updated(run):
    """By each worker, in any program that has shards."""
    members = run._controller.placement.cluster.latest._crew.members
    shards = (
        {(x.start, x.stop) for each in member._programs.values() for x in each.shards.values()} for member in members
    )
    return [rows for each in shards for rows in each]


OPTIMIZERS = {
    "adam": optimizers.AdamW(0.01, epsilon=1e-4, weight_decay=0.1, global_clipnorm=0.1),
    "accumulated": optimizers.SGD(0.5, momentum=0.9, gradient_accumulation_steps=2, clipvalue=0.01),
    "averaged": optimizers.RMSprop(0.01, epsilon=1e-4, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=3),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_weights_slots_and_validation_are_those_of_one_process(name):
    settings = SHORT | {"optimizer": OPTIMIZERS[name], "validation_data": sentences(16)}

    run, alone = (embedder().fit(*DATA, **settings, client=each) for each in (3, None))

    assert_alike(run, alone, 2e-5)
    assert rows_updated(run) == [(0, 1376), (1376, 2752), (2752, WORDS)]
    for found, expected in zip(*(each._loop.moment().slots for each in (run, alone)), strict=True):
        assert_allclose(found, expected, 1e-3, 1e-5 * abs(expected).max())


def test_only_the_rows_of_the_batch_travel_until_the_table_is_read():
    run = embedder().fit(*DATA, **SHORT, client=2).wait()

    sizes = np.array(ThreadLink.meeting.sizes)
    assert (sizes[: 2 * run.step] < 2 * 16 * 4 * 256).all()
    assert list(sizes[2 * run.step :]) == [WORDS * 256] * 3


def test_a_fork_repeats_the_run_and_a_file_goes_on_with_other_workers(tmp_path):
    settings = SHORT | {"optimizer": OPTIMIZERS["adam"]}
    whole = embedder().fit(*DATA, **settings, client=3).wait()
    embedder().fit(*DATA, **settings, changes={4: {"stop": True}}, client=3).wait().save(
        path := tmp_path / "a.nbnn-run"
    )

    assert_alike(whole.fork(4), whole, 0)
    assert_alike(nbnn.resume(path, *DATA, client=2), whole, 2e-5)


@pytest.mark.parametrize(
    ("table", "batch_size"), [({"embeddings_regularizer": "l2"}, 16), ({"trainable": False}, 16), ({}, 128)]
)
def test_a_table_stays_whole_if_all_of_it_is_used_or_none_is_updated_or_much_is_looked_up(table, batch_size):
    def run(client):
        layers = [nbnn.Input((4,), dtype="int32"), L.Embedding(WORDS, 256, **table), L.Flatten(), L.Dense(3)]
        settings = FIT | {"steps": 2, "optimizer": optimizers.SGD(0.5), "batch_size": batch_size}
        return nbnn.Sequential(layers, seed=0).fit(*sentences(128), **settings, client=client)

    assert_alike(shared := run(2), run(None), 2e-5)
    assert rows_updated(shared) == []


def test_a_divergence_is_found_and_retried():
    settings = SHORT | {"optimizer": optimizers.SGD(0.5, momentum=0.9)}
    run = embedder().fit(*DATA, **settings, changes={3: {"learning_rate": 1e38}}, client=2)

    with pytest.raises(nbnn.TrainingError, match="first layer to go wrong"):
        run.wait()
    assert_alike(run.retry(3, 0.5), embedder().fit(*DATA, **settings), 2e-5)
