"""Near lengths of sequence share a program. The reference device computes each at its exact length."""

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn.graph.node import ancestry
from tests.support import assert_close

WORDS, CLASSES = 50, 3


def transformer():
    ids = nbnn.Input((None,), dtype="int32")
    x = L.Embedding(WORDS, 8)(ids)
    x = L.Dropout(0.2)(x + L.PositionEmbedding(34)(x))
    x = L.LayerNormalization()(x + L.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    return nbnn.Model(ids, L.Dense(WORDS)(x), seed=0)


def recurrent():
    layers = [L.Embedding(WORDS, 8, mask_zero=True), L.Bidirectional(L.LSTM(4)), L.Dense(CLASSES)]
    return nbnn.Sequential([nbnn.Input((None,), dtype="int32"), *layers], seed=0)


def convolutional():
    layers = [L.Conv1D(8, 3, padding="same", use_bias=False), L.BatchNormalization(), L.MaxPooling1D(2)]
    head = [L.GlobalAveragePooling1D(), L.Dense(CLASSES)]
    return nbnn.Sequential([nbnn.Input((None,), dtype="int32"), L.Embedding(WORDS, 8), *layers, *head], seed=0)


each_model = pytest.mark.parametrize("build", [transformer, recurrent, convolutional])


def on(device, build):
    model = build()
    model.device = device
    return model


def ids_of(rows, length):
    ids = np.random.default_rng(length).integers(1, WORDS, (rows, length), np.int32)
    ids[1:, -3:] = 0
    return ids


def batches_for(build, lengths):
    batches = [ids_of(4, length) for length in lengths]
    return [(ids, np.roll(ids, 1, 1) if build is transformer else ids[:, 0] % CLASSES) for ids in batches]


@each_model
@pytest.mark.parametrize(("rows", "lengths"), [(1, [17, 18, 25, 31]), (3, [21, 22, 23])])
def test_a_growing_input_is_compiled_once_for_a_capacity(build, rows, lengths, compiled):
    model, exact = on("cpu", build), on("reference", build)

    for length in lengths:
        ids = ids_of(rows, length)
        first, again = model.predict(ids), model.predict(ids)
        assert_close(first, exact.predict(ids), 1e-5)
        assert first.tobytes() == again.tobytes()

    assert len(compiled) == 1


def test_a_prediction_does_not_depend_on_the_lengths_before_it():
    fresh, used = on("cpu", recurrent), on("cpu", recurrent)
    for length in (31, 32, 17):
        used.predict(ids_of(1, length))

    assert used.predict(ids_of(1, 20)).tobytes() == fresh.predict(ids_of(1, 20)).tobytes()


def test_mistakes_are_refused_at_a_length_that_shares_a_program():
    model = on("cpu", transformer)
    model.predict(ids_of(2, 21))

    with pytest.raises(nbnn.DataError, match="50"):
        model.predict(np.full((2, 22), WORDS, np.int32))
    with pytest.raises(nbnn.ShapeError, match="knows 34 places, but got 35"):
        model.predict(ids_of(2, 35))


@pytest.mark.parametrize("rows", [1, 4])
def test_a_length_whose_capacity_lies_beyond_the_table_of_positions_stays_exact(rows):
    ids = ids_of(rows, 33)

    assert_close(on("cpu", transformer).predict(ids), on("reference", transformer).predict(ids), 1e-5)


@each_model
def test_batches_of_near_lengths_train_with_one_program(build, compiled):
    batches = batches_for(build, [12, 17, 24, 19, 19, 12, 22])
    settings = {"loss": "cross_entropy", "optimizer": nbnn.optimizers.SGD(0.5), "validation_data": batches[:4]}
    model, exact = on("cpu", build), on("reference", build)

    history, wanted = (each.fit(batches, epochs=2, **settings).wait().history for each in (model, exact))

    assert len(compiled) == 4  # To train and to validate, at the first length and at all others.
    for name in ("loss", "accuracy", "val_loss"):
        assert_close(history[name], wanted[name], 1e-5)
    for ours, theirs in zip(model.get_weights(), exact.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


@each_model
def test_batches_of_near_lengths_are_evaluated_with_one_program(build, compiled):
    batches, settings = batches_for(build, [21, 23, 22]), {"loss": "cross_entropy", "metrics": ["accuracy"]}

    measured = on("cpu", build).evaluate(batches, **settings)

    assert len(compiled) == 1
    assert measured == pytest.approx(on("reference", build).evaluate(batches, **settings), rel=1e-5)


def test_targets_that_are_as_wide_as_a_batch_is_long_are_not_padded():
    def build():
        return nbnn.Sequential([nbnn.Input((None, 2)), L.GlobalMaxPooling1D(), L.Dense(7)], seed=0)

    random = np.random.default_rng(0)
    batches = [(random.random((4, length, 2)), random.random((4, 7))) for length in (6, 7, 5)]

    ours, exact = (on(device, build).evaluate(batches, loss="mse") for device in ("cpu", "reference"))

    assert ours == pytest.approx(exact, rel=1e-5)


def test_targets_are_seen_to_have_the_shape_of_an_output_that_is_shorter_than_its_input():
    layer = L.Conv1D(3, 3, strides=2, padding="same", data_format="channels_first")
    model, random = nbnn.Sequential([nbnn.Input((4, None)), layer], seed=0), np.random.default_rng(0)
    batches = [(random.standard_normal((3, 4, 2 * n - 1)), random.integers(0, 2, (3, 3, n))) for n in (10, 14, 15)]
    right = np.concatenate([((model.predict(x) > 0) == y).ravel() for x, y in batches])

    still = {"optimizer": nbnn.optimizers.SGD(1e-12), "loss": "binary_cross_entropy", "metrics": ["accuracy"]}
    history = model.fit(batches, epochs=1, validation_data=batches, **still).wait().history

    assert history["val_accuracy"][-1] == pytest.approx(right.mean())
    assert model.evaluate(batches)["accuracy"] == pytest.approx(right.mean())


def test_an_import_keeps_to_the_lengths_that_it_was_imported_for():
    torch = pytest.importorskip("torch")

    class Halved(torch.nn.Module):
        def forward(self, x):
            return x.sum(1) / (2 if x.shape[1] > 18 else 1)

    model, x = nbnn.from_torch(Halved(), torch.ones(2, 25, 3), device="cpu"), np.ones((1, 21, 3), np.float32)

    assert_close(model.predict(x), np.full((1, 3), 10.5))
    with pytest.raises(nbnn.ShapeError, match="was imported for"):
        model.predict(x[:, :17])


def test_many_batches_of_one_length_get_a_program_for_that_length(compiled):
    model, ids = on("cpu", convolutional), ids_of(17, 21)

    few, many = model.predict(ids[:4]), model.predict(ids, batch_size=4)

    inputs = [
        {x.shape for x in ancestry([each.value for each in program]) if x.dtype == np.int32} for program in compiled
    ]
    assert [(4, 24) in shapes for shapes in inputs] == [True, False]
    assert_close(many, on("reference", convolutional).predict(ids), 1e-5)
    assert_close(few, many[:4], 1e-5)


def test_two_inputs_may_differ_in_length(compiled):
    def build():
        source, target = (nbnn.Input((None, 4)) for _ in range(2))
        return nbnn.Model([source, target], L.MultiHeadAttention(2, 4)(target, source), seed=0)

    model, exact, random = on("cpu", build), on("reference", build), np.random.default_rng(0)
    for lengths in ((21, 9), (22, 12), (24, 10)):
        x = [random.standard_normal((2, length, 4), np.float32) for length in lengths]
        assert_close(model.predict(x), exact.predict(x), 1e-5)

    assert len(compiled) == 1


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_run_on_many_lengths_repeats_bit_for_bit_across_a_stop(precision):
    batches, settings = (
        batches_for(transformer, [12, 17, 24, 19, 22]),
        {"loss": "cross_entropy", "precision": precision},
    )
    whole, stopped = on("cpu", transformer), on("cpu", transformer)

    whole.fit(batches, steps=8, **settings).wait()
    run = stopped.fit(batches, steps=3, **settings).wait()
    run.extend(steps=5)
    run.wait()

    assert [each.tobytes() for each in whole.get_weights()] == [each.tobytes() for each in stopped.get_weights()]
