"""Padding changes no result, wherever its mask has to travel."""

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.backends.selection import choose
from nbnn.graph.node import variable
from nbnn.network.trace import Trace, tracing
from tests.layers.running import normal, randomize, run
from tests.support import assert_close

ROWS = [[3, 1, 4, 1, 5, 2, 6, 5], [2, 7, 1, 8, 2], [6, 3, 3, 2]]
AFTER = np.array([row + [0] * (8 - len(row)) for row in ROWS])
BEFORE = np.array([[0] * (8 - len(row)) + row for row in ROWS])


class Doubled(nbnn.Layer):
    def build(self, x):
        return x * 2


class Total(nbnn.Layer):
    def build(self, x, mask=None):
        return (x if mask is None else ops.where(mask[:, :, None], x, 0)).sum(1)


def transformer(x, causal=True):
    x = x + L.PositionEmbedding(8)(x)
    return L.LayerNormalization()(x + L.MultiHeadAttention(2, 4)(x, x, use_causal_mask=causal))


def nested(x):
    inner = nbnn.Input((None, 8))
    return nbnn.Sequential([L.Dropout(0.1), nbnn.Model(inner, L.GRU(8, return_sequences=True)(inner))])(x)


def model_of(*stages, **settings):
    x = ids = nbnn.Input((None,), dtype="int32")
    # As many features as steps, so that no mask can be told from a shape.
    for stage in (L.Embedding(9, 8, mask_zero=True), *stages):
        x = stage(x)
    model = nbnn.Model(ids, x, **{"device": "reference", "seed": 0} | settings)
    randomize(model)
    return model


STAGES = {
    "dense": lambda: [L.Dense(8), L.SpatialDropout1D(0.2), Doubled(), L.GlobalAveragePooling1D()],
    "merges": lambda: [lambda x: L.concatenate([L.add([x, ops.tanh(x)]), x[..., :2]]), L.GlobalMaxPooling1D()],
    "twice as long": lambda: [lambda x: L.concatenate([x, ops.flip(x, 1)], 1), L.LSTM(3)],
    "one score a step": lambda: [lambda x: x.sum(2)[:, :, None], L.GlobalAveragePooling1D()],
    "backwards": lambda: [L.GRU(8, return_sequences=True, go_backwards=True), L.SimpleRNN(3)],
    "both ways": lambda: [L.Bidirectional(L.GRU(4, return_sequences=True)), L.Bidirectional(L.LSTM(8), "sum")],
    "softmax over steps": lambda: [L.Softmax(axis=1), L.GlobalAveragePooling1D()],
    "group norm": lambda: [L.GroupNormalization(1), L.GlobalMaxPooling1D()],
    "nested": lambda: [nested, L.TimeDistributed(L.Dense(2)), L.GlobalAveragePooling1D()],
    "causal": lambda: [transformer, L.GlobalAveragePooling1D()],
    "encoder": lambda: [lambda x: transformer(x, causal=False), L.GlobalMaxPooling1D()],
    "windows": lambda: [L.Conv1D(4, 3, padding="same"), L.Conv1D(4, 2), L.MaxPooling1D(2, 1), L.LSTM(2)],
    "wide windows": lambda: [L.Conv1D(2, 2, padding=2), L.AveragePooling1D(3, 1, "same"), L.GlobalAveragePooling1D()],
    "own": lambda: [nested, Total()],
}


@pytest.mark.parametrize("name", STAGES)
def test_a_padded_batch_gives_what_each_row_gives_alone(name):
    model = model_of(*STAGES[name]())
    alone = np.concatenate([model.predict([row]) for row in ROWS])

    assert_close(model.predict(AFTER), alone)
    assert_close(model.predict(BEFORE), alone)
    assert np.isfinite(model.predict(np.zeros((1, 8)))).all()


def test_a_mask_that_arises_inside_a_layer_comes_out_of_it(tmp_path):
    class Scaled(L.Embedding):
        def build(self, ids):
            return super().build(ids) * 2

    model = nbnn.Sequential([nbnn.Input((None,)), Scaled(9, 4, mask_zero=True), L.GRU(2)], device="reference")
    model.save(tmp_path / "m.nbnn")

    assert_close(model.predict(AFTER)[2:], model.predict(ROWS[2:]))
    assert_close(nbnn.load(tmp_path / "m.nbnn").predict(BEFORE), model.predict(AFTER))


def test_strides_and_slices_apply_to_the_mask():
    stages = [lambda x: x[:, 1:], L.Conv1D(4, 3, 2, "causal"), L.AveragePooling1D(), L.GlobalAveragePooling1D()]
    model = model_of(*stages)

    assert_close(model.predict(AFTER), np.concatenate([model.predict([row]) for row in ROWS]))


@pytest.mark.parametrize(
    "stage",
    [
        L.LSTM(8),
        L.Permute((2, 1)),
        L.GlobalMaxPooling1D(),
        lambda x: x.mean(1),
        lambda x: x[:, 0],
        lambda x: ops.moveaxis(x, 1, 2),
        Total(),
    ],
)
def test_features_do_not_inherit_the_mask_of_steps(stage):
    with tracing(Trace()) as trace:
        (y,) = model_of(stage).trace([variable((3, 8), "int32")])

    assert y not in trace.masks


def test_a_mask_can_be_given_in_a_call():
    x, mask = nbnn.Input((None, 2)), nbnn.Input((None,))
    attended = L.MultiHeadAttention(1, 2)(x[:, :1], x, value_mask=mask)
    outputs = [L.GRU(3)(x, mask=mask), L.GlobalAveragePooling1D()(x, mask=mask), attended]
    model, data = nbnn.Model([x, mask], outputs, device="reference"), normal(1, 5, 2)

    padded, alone = model.predict([data, [[1, 1, 0, 1, 0]]]), model.predict([data[:, [0, 1, 3]], [[1, 1, 1]]])

    for got, want in zip(padded, alone, strict=True):
        assert_close(got, want)


def translator():
    source, target = (nbnn.Input((None,), dtype="int32", name=name) for name in ("source", "target"))
    embedding = L.Embedding(9, 4, mask_zero=True)
    encoder = L.Bidirectional(L.GRU(2, return_sequences=True, return_state=True), name="encoder")
    memory, *states = encoder(L.Conv1D(4, 2, padding="causal")(embedding(source)))
    x = L.GRU(4, return_sequences=True)(embedding(target), initial_state=L.concatenate(states), mask=target > 1)
    x = L.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True, attention_mask=np.tri(8) - np.tri(8, k=-3))
    x, scores = L.MultiHeadAttention(2, 3)(query=x, value=memory, return_attention_scores=True)
    y = L.TimeDistributed(L.Dense(9))(L.SpatialDropout1D(0.1)(L.LSTM(3, return_sequences=True)(x)))
    return nbnn.Model([source, target], [y, scores], seed=0, device="reference")


def test_the_keywords_of_calls_survive_files_code_and_copies(tmp_path):
    model = translator()
    model.save(tmp_path / "m.nbnn")
    exec(code := model.to_code(), made := {})
    copies = [nbnn.load(tmp_path / "m.nbnn"), nbnn.from_config(model.to_config()), made["model"], model.clone()]

    assert "from_config" not in code
    for each in copies:
        each.device = "reference"
        for got, want in zip(each.predict([AFTER, BEFORE]), model.predict([AFTER, BEFORE]), strict=True):
            assert_close(got, want)


def test_edits_reach_masks_and_wrapped_layers():
    model = model_of(L.Bidirectional(inner := L.LSTM(2)), L.Dense(1))

    inner.configure(units=3)
    assert model.get_params()["dense1_weight"].shape == (1, 6)
    assert_close(model.predict(AFTER), model.predict(BEFORE))
    model["embedding1"].configure(mask_zero=False)
    assert not np.allclose(model.predict(AFTER), model.predict(BEFORE))


def test_a_model_of_any_length_learns_from_padded_rows():
    random = np.random.default_rng(0)
    ids = random.integers(1, 9, (256, 8)) * (np.arange(8) < random.integers(1, 9, (256, 1)))
    last = ids[np.arange(256), (ids > 0).sum(1) - 1]
    layers = [nbnn.Input((None,), dtype="int32"), L.Embedding(9, 8, mask_zero=True), L.GRU(16), L.Dense(9)]
    model = nbnn.Sequential(layers, seed=0)

    model.fit(ids, last, loss="cross_entropy", optimizer=nbnn.optimizers.Adam(0.02), epochs=15)

    assert model.predict([[4, 2, 7], [1, 1, 3]]).argmax(1).tolist() == [7, 3]


class Shifted(nbnn.Layer):
    def build(self, x, mask=None):
        return self.with_mask(x[:, 1:], None if mask is None else mask[:, 1:])


def test_saved_layers_of_ones_own_still_see_and_give_masks(tmp_path):
    model = model_of(nbnn.Sequential([Shifted(), L.GRU(3, return_sequences=True), Total()]))
    model.save(tmp_path / "m.nbnn")

    assert_close(nbnn.load(tmp_path / "m.nbnn").predict(AFTER), np.concatenate([model.predict([x]) for x in ROWS]))


def test_batch_norm_takes_its_statistics_from_real_steps():
    model = model_of(L.BatchNormalization(epsilon=0, scale=False, center=False))

    real = run(choose("reference").device, model, AFTER.astype(np.int32), training=True).y[AFTER > 0]

    assert_close(real.mean(0), np.zeros(8))
    assert_close(real.var(0), np.ones(8))


def test_mxnet_export_refuses_masks_by_name(tmp_path):
    with pytest.raises(nbnn.FormatError, match='Embedding "embedding1": it has no padding masks'):
        model_of(L.GlobalAveragePooling1D()).export_mxnet(tmp_path / "m")
