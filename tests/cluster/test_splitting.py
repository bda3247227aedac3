"""Each graph is trained by three workers and by one process."""

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn import ops, optimizers
from tests.cluster.problems import FIT, assert_alike, convnet, pictures
from tests.cluster.threads import ThreadLink, use_threads

RANDOM = np.random.default_rng(0)
# In batches of 11, 11 and 2. No other axis is a multiple of 11, so a whole batch shows in a size.
ROWS, BATCH = 24, 11
FLAT, MAPS, STEPS = (RANDOM.normal(size=(ROWS, *row)).astype(np.float32) for row in ((6,), (8, 8, 3), (5, 4)))
IDS = RANDOM.integers(1, 50, (ROWS, 6)) * (np.arange(6) < RANDOM.integers(2, 7, (ROWS, 1)))
LABELS = RANDOM.integers(3, size=ROWS)


@pytest.fixture(autouse=True)
def _threads(monkeypatch):
    use_threads(monkeypatch)


class Function(nbnn.Layer):
    function: object

    def build(self, x):
        return self.function(x)


def sizes_exchanged(x, layers, *, y=LABELS, **settings):
    """In the first step, once the runs have been compared."""
    settings = {"loss": "cross_entropy", "optimizer": optimizers.SGD(0.1), "batch_size": BATCH, "seed": 0} | settings
    first = nbnn.Input(x.shape[1:], dtype="float32" if x.dtype.kind == "f" else "int32")
    model = nbnn.Sequential([first, *layers, L.Flatten(), L.Dense(3)], seed=0, device="cpu")
    shared = model.clone().fit(x, y, steps=1, client=3, **settings).wait()
    sizes = list(ThreadLink.meeting.sizes)
    assert_alike(shared.extend(steps=3), model.fit(x, y, steps=4, **settings), 2e-5)
    return sizes


def padded(*sizes):
    return sum(-(-size // 16) * 16 for size in sizes)


def test_without_batch_norm_the_gradients_and_measures_are_one_exchange():
    assert sizes_exchanged(FLAT, [L.Dense(40, "tanh"), L.Dropout(0.5)]) == [padded(6 * 40, 40, 40 * 3, 3, 1, 1)]


def test_batch_norm_takes_two_exchanges_forwards_and_one_backwards():
    sizes = sizes_exchanged(MAPS, [L.Conv2D(16, 3, use_bias=False), L.BatchNormalization(), L.MaxPooling2D(2)])

    assert sizes == [16, 16, padded(16, 16, 144 * 3, 3, 1, 1), padded(3 * 3 * 3 * 16)]


def through_merged_steps(x):
    merged = ops.tanh(ops.reshape(ops.moveaxis(x, 1, 0), (-1, 3)))
    return ops.moveaxis(ops.reshape(merged, (5, -1, 3)), 0, 1)


APART = {
    "recurrent": (STEPS, lambda: [L.Bidirectional(L.GRU(4, return_sequences=True)), L.LSTM(3, dropout=0.3)]),
    "masked": (IDS, lambda: [L.Embedding(50, 4, mask_zero=True), L.LSTM(3)]),
    "separable": (
        MAPS,
        lambda: [L.SeparableConv2D(4, 3, strides=2), L.Conv2DTranspose(2, 2, 2), L.GroupNormalization(2)],
    ),
    "moved": (
        MAPS,
        lambda: [L.Conv2D(2, 1), L.RandomFlip(), L.RandomCrop(6, 6), L.RandomRotation(0.2), L.GaussianNoise(0.1)],
    ),
    "sorted": (FLAT, lambda: [L.Dense(5), Function(lambda x: ops.sort(x, -1))]),
    "rows within": (STEPS, lambda: [L.Dense(3), Function(through_merged_steps)]),
    "rows twice": (
        FLAT,
        lambda: [L.Dense(4), Function(lambda x: ops.tanh(ops.concatenate([x, 2 * x], 0))[x.shape[0] :])],
    ),
}


@pytest.mark.parametrize("name", APART)
def test_where_rows_stay_apart_all_is_summed_at_the_end(name):
    x, layers = APART[name]

    assert len(sizes_exchanged(x, layers())) == 1


def test_attention():
    class Block(nbnn.Layer):
        def __post_init__(self):
            self.attention = L.MultiHeadAttention(2, 4, dropout=0.2)

        def build(self, x):
            return x + self.attention(x, x)

    layers = [L.Embedding(50, 8, mask_zero=True), Block(), L.LayerNormalization(), L.GlobalAveragePooling1D()]

    assert len(sizes_exchanged(IDS, layers)) == 1


MIXING = {
    "similarities": lambda x: ops.softmax(x @ x.T) @ x,
    "extremes": lambda x: x / abs(x).max() - x.min(0),
    "counts": lambda x: x * (ops.argmax(x, -1) * 100_001 - 70_000).sum() / 1e6 + (x > 0).sum(0),
    "neighbours": lambda x: x - ops.flip(x, 0) * x[:1],
    "running sums": lambda x: ops.cumsum(x, 0),
    "ranks": lambda x: ops.sort(x, 0),
    "a loop over rows": lambda x: ops.scan(lambda state, row: ops.tanh(state + row), [x[0]], [x])[0],
    "a mean in a loop": lambda x: ops.scan(lambda s, c: ops.tanh(s - s.mean(0) + c), [x], [ops.stack([x, x])])[0][-1],
}


@pytest.mark.parametrize("name", MIXING)
def test_what_mixes_rows_sees_the_whole_batch(name):
    assert len(sizes_exchanged(FLAT, [L.Dense(4), Function(MIXING[name])])) > 1


@pytest.mark.parametrize(("rows", "width"), [(5000, 4), (500, 600)])
def test_a_large_table_sends_the_rows_of_its_gradient_and_a_few_numbers_for_each(rows, width):
    [size] = sizes_exchanged(IDS, [L.Embedding(rows, width)])

    assert size < BATCH * 6 * (width + 5) + 6 * width * 3


def test_weights_of_samples_clipping_and_metrics_of_whole_sets():
    optimizer = optimizers.SGD(0.1, momentum=0.9, global_clipnorm=0.5, weight_decay=0.01)
    settings = {"sample_weight": RANDOM.random(ROWS), "metrics": ["f1"], "validation_data": (FLAT[:7], LABELS[:7])}

    sizes_exchanged(FLAT, [L.Dense(4, "tanh", kernel_regularizer="l2")], optimizer=optimizer, **settings)


def test_bfloat16_rounds_the_same_factors():
    sizes_exchanged(MAPS, [L.Conv2D(4, 3), L.Flatten(), L.Dense(8)], precision="bfloat16")


def test_a_failed_check_on_one_workers_row_fails_the_run():
    lookup = Function(lambda x: ops.take(np.ones(9), abs(x).astype("int32")))
    model = nbnn.Sequential([nbnn.Input((6,)), lookup, L.Dense(3)])
    x = FLAT.copy()
    x[21, 0] = 50

    with pytest.raises(nbnn.TrainingError, match=r"At step 2: .* out of range"):
        model.fit(x, LABELS, loss="cross_entropy", batch_size=BATCH, shuffle=False, client=3).wait()


def test_a_step_of_ones_own_with_noise_a_penalty_on_gradients_and_two_updates():
    def gan_step(step, real):
        fake = step["generator"](step.random_normal((real.shape[0], 4)))
        slope = step.gradients(step["critic"](fake), fake)
        distance = ops.mean(step["critic"](real)) - ops.mean(step["critic"](fake))
        step.minimize(ops.mean(slope**2) - distance, step["critic"])
        step.minimize(-step["critic"](fake), step["generator"])
        return {"distance": distance}

    def run(client):
        generator = nbnn.Sequential([nbnn.Input((4,)), L.Dense(6, "tanh")], seed=0)
        critic = nbnn.Sequential([nbnn.Input((6,)), L.Dense(5, "tanh"), L.Dense(1)], seed=1)
        settings = {"optimizer": optimizers.SGD(0.1), "batch_size": BATCH, "epochs": 2, "seed": 0, "client": client}
        return nbnn.group(generator=generator, critic=critic).fit(FLAT, train_step=gan_step, **settings)

    assert_alike(run(3), run(None), 2e-5)


def test_a_source_of_batches():
    x, y = pictures()
    batches = [(x[start : start + 20], y[start : start + 20]) for start in range(0, 66, 20)]

    class Source:
        __iter__ = batches.__iter__

    assert_alike(*(convnet().fit(Source(), loss="cross_entropy", epochs=2, seed=0, client=each) for each in (3, None)))


@pytest.mark.parametrize("workers", [1, 2])
def test_batches_of_one_row(workers):
    settings = FIT | {"batch_size": 1, "steps": 5}

    assert_alike(*(convnet().fit(*pictures(), **settings, client=each) for each in (workers, None)))
