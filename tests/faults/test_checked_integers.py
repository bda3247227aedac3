"""An integer that overflows, or an index out of range, is an error wherever a model computes it."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn import DataError, TrainingError, ops
from nbnn import layers as L
from nbnn.graph.checks import checks_in
from nbnn.graph.node import variable
from nbnn.runtime.calls import trace_inference

MOST = 2**31 - 1
TABLE = np.arange(10, 60, 10)


class Applied(nbnn.Layer):
    function: object

    def build(self, x):
        return self.function(x)


def model_of(function, dtype="int32"):
    x = nbnn.Input((2,), dtype=dtype)
    return nbnn.Model(x, Applied(function, name="mine")(x))


def running_product(x):
    return ops.scan(lambda product, factor: product * factor, [x[:, 0] * 0 + 1], [x.T])[0].T


# The op, NumPy's in 64 bits, a row that just fits, and one that does not.
ARITHMETIC = {
    "add": (lambda x: x + 5, None, [MOST - 5, -MOST], [MOST - 4, 0]),
    "subtract": (lambda x: x - 5, None, [4 - MOST, MOST], [0, 3 - MOST]),
    "multiply": (lambda x: x * x, None, [46340, -46340], [1, 46341]),
    "multiply to zero": (lambda x: x * 2**16, None, [2**15 - 1, -(2**15)], [2**16, 0]),
    "power": (lambda x: x**5, None, [73, -73], [74, 0]),
    "negative": (lambda x: -x, None, [MOST, -MOST], [-MOST - 1, 0]),
    "division": (lambda x: x // x[:, ::-1], None, [-MOST - 1, -2], [-MOST - 1, -1]),
    "abs": (abs, None, [MOST, -MOST], [-MOST - 1, 0]),
    "sum": (lambda x: x.sum(1), None, [MOST - 1, 1], [MOST, 1]),
    "cumsum": (lambda x: ops.cumsum(x, 1), lambda x: x.cumsum(1), [MOST - 1, 1], [MOST, 1]),
    "matmul": (lambda x: x @ np.array([[3], [-1]]), None, [2**30, 2**30 + 1], [2**30, 2**30]),
    "scan": (running_product, lambda x: x.cumprod(1), [2**15, 2**15], [2**16, 2**15]),
    "two masks": (lambda x: ((y := x * 1000) > 0) * (y > 5), None, [2_000_000, -5], [3_000_000, 0]),
    "behind a comparison": (lambda x: x * 1000 > 0, None, [2_000_000, -5], [3_000_000, 0]),
}


@pytest.mark.parametrize("case", ARITHMETIC)
def test_integers_are_exact_or_an_error(on_device, case):
    function, in_numpy, fitting, beyond = ARITHMETIC[case]
    model, good = model_of(function), np.array([fitting, [1, 2]], np.int32)

    for _ in range(2):  # The second call takes a shortcut.
        assert_array_equal(model.predict(good), (in_numpy or function)(good.astype(np.int64)))
        with pytest.raises(DataError, match='"mine" made an integer beyond'):
            model.predict(np.array([[1, 2], beyond], np.int32))


def test_a_float_that_no_integer_holds_is_an_error(on_device):
    model = model_of(lambda x: x.astype(int), "float32")

    assert model.predict([[-(2.0**31), 2.0**31 - 128]]).tolist() == [[-(2**31), 2**31 - 128]]
    with pytest.raises(DataError, match="made an integer beyond"):
        model.predict([[0, 2.0**31]])


def test_an_index_that_was_nan_is_an_error(on_device):
    model = model_of(lambda x: ops.take(TABLE, ops.sqrt(x).astype(int)), "float32")

    assert model.predict([[4, 9]]).tolist() == [[30, 40]]
    with pytest.raises(DataError, match="or one from NaN"):
        model.predict([[4, -9]])


def test_division_of_the_largest_integers_is_no_error(on_device):
    x = np.array([[MOST, MOST - 1], [-MOST, 7], [5, -MOST]])

    got = model_of(lambda x: ops.stack([x[:, 0] // x[:, 1], x[:, 0] % x[:, 1]], 1)).predict(x)

    assert_array_equal(got, np.stack(np.divmod(*x.T), 1))


LOOKUPS = {
    "take": lambda x: ops.take(TABLE, x - 1),
    "take_along_axis": lambda x: ops.take_along_axis(ops.constant(TABLE)[None], x - 1, 1),
    "scan": lambda x: ops.scan(lambda _, i: ops.take(TABLE, i - 1), [x[:, 0]], [x.T])[0].T,
}


@pytest.mark.parametrize("case", LOOKUPS)
@pytest.mark.parametrize("wrong", [6, -5])
def test_a_computed_index_is_in_range_or_an_error(on_device, case, wrong):
    model, good = model_of(LOOKUPS[case]), np.array([[5, -4], [0, 1]])

    assert_array_equal(model.predict(good), TABLE[good - 1])
    with pytest.raises(DataError, match=r'"mine" took an index that is out of range, along an axis of size 5'):
        model.predict([[1, 1], [1, wrong]])


GUARDED = {
    "where": lambda x: ops.where(x > 5, 0, ops.take(TABLE, x - 1)),
    "product": lambda x: -ops.take_along_axis(ops.constant(-TABLE)[None], x - 1, 1) * (x <= 5),
    "mask of numbers": lambda x: ops.take(TABLE, x - 1) * (1 - (x > 5)),
    "and": lambda x: ((ops.take(TABLE, x - 1) > 0) & (x <= 5)) * x * 10,
    "after a sum": lambda x: ops.where(x > 5, 0, ops.take(np.stack([TABLE - 1, TABLE * 0 + 1], 1), x - 1).sum(-1)),
    "after joining": lambda x: ops.where(x > 5, 0, ops.stack([ops.take(TABLE, x[:, i] - 1) for i in (0, 1)], 1)),
}


@pytest.mark.parametrize("case", GUARDED)
def test_a_layer_may_throw_away_what_a_wrong_index_gave(on_device, case, tmp_path):
    model, x = model_of(GUARDED[case]), np.array([[1, 6], [99, 5]], np.int32)
    model.export_onnx(tmp_path / "model.onnx")

    assert model.predict(x).tolist() == nbnn.load(tmp_path / "model.onnx").predict(x).tolist() == [[10, 0], [0, 50]]
    with pytest.raises(DataError, match="out of range"):
        model.predict([[1, -9]])


def test_a_loss_may_leave_out_labels_of_no_class():
    def loss(labels, scores):
        labels = ops.reshape(labels, (-1, 1))
        return ops.where(labels >= 0, -ops.log(ops.take_along_axis(ops.softmax(scores), labels, 1)), 0)

    model = nbnn.Sequential([nbnn.Input(1), L.Dense(2, kernel_initializer="zeros")])
    run = model.fit(np.ones((4, 1)), np.array([0, -100, 1, -100]), loss=loss, steps=1).wait()

    assert run.history["loss"][0] == pytest.approx(np.log(2) / 2)
    assert run.inspect().step == 1


def test_a_later_layer_may_throw_an_overflow_away(on_device):
    """As the buckets of T5's and MPNet's relative positions do, imported op by op."""
    x = nbnn.Input((2,))
    model = nbnn.Model(x, ops.where(x < 8, 0, ops.minimum(ops.cast(x * x - 1 / x, "int32") + 8, 99)))

    assert model.predict([[0, 9], [-1, 20]]).tolist() == [[0, 88], [0, 99]]
    assert "cast1" in model.activations([[0, 9]])
    for compute in (model.predict, model.activations):
        with pytest.raises(DataError, match='"cast1" made an integer beyond'):
            compute([[0, 1e9]])


@pytest.mark.parametrize(
    "function", [lambda x: x // 3600 + x % -7, lambda x: ops.random_uniform(ops.fold_in(x[0, 0], 3), x.shape)]
)
def test_an_export_opens_again_with_the_largest_integers(function, tmp_path):
    model, x = model_of(function), np.array([[MOST, -MOST]], np.int32)
    model.export_onnx(tmp_path / "model.onnx")

    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_array_equal(nbnn.load(tmp_path / "model.onnx").predict(x), session.run(None, {model.input_names[0]: x})[0])


CLASSIFIED = {
    "encoding": lambda: L.CategoryEncoding(3),
    "cross-entropy": lambda: Applied(lambda x: ops.sparse_categorical_crossentropy(x, ops.ones((*x.shape, 3)))),
}


@pytest.mark.parametrize("case", CLASSIFIED)
@pytest.mark.parametrize("wrong", [-1, 3])
def test_a_number_of_no_class_is_an_error_on_the_shortcut_too(case, wrong):
    model = nbnn.Sequential([nbnn.Input((2,), dtype="int32"), CLASSIFIED[case]()])
    model.predict(np.array([[0, 2]], np.int32))

    with pytest.raises(DataError, match=r"out of range|whole numbers from 0 to 2"):
        model.predict(np.array([[0, wrong]], np.int32))


def test_ids_in_the_data_may_be_clipped():
    assert model_of(lambda x: ops.take(TABLE, x, from_end=False)).predict([[9, -9]]).tolist() == [[50, 10]]


def test_an_exported_lookup_fails_too(tmp_path):
    model_of(LOOKUPS["take"]).export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    name = session.get_inputs()[0].name

    assert session.run(None, {name: np.array([[5, -4]], np.int32)})[0].tolist() == [[50, 10]]
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {name: np.array([[6, 1]], np.int32)})


def test_an_index_beyond_the_real_steps_is_an_error_as_it_is_without_the_padding():
    ids = nbnn.Input((None,), dtype="int32")
    third = Applied(lambda x: ops.take_along_axis(x, np.array([[[2]]]), 1))
    model = nbnn.Model(ids, third(L.Embedding(9, 2, mask_zero=True)(ids)))

    assert_array_equal(model.predict([[0, 4, 5, 6]]), model.predict([[4, 5, 6]]))
    with pytest.raises(DataError, match="out of range"):
        model.predict([[4, 5, 0, 0]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.take(TABLE, ops.clip(x, 0, 4)),
        lambda x: ops.take(TABLE, x, from_end=False) * 1000,
        lambda x: x // 3600,
        lambda x: (x > 0).sum(1) * 7 + ops.argmax(x),
        lambda x: x.astype("uint8") @ np.ones((2, 3), np.uint8),
        lambda x: ops.random_uniform(ops.fold_in(x[0, 0], 3), (4,)),
    ],
)
def test_what_cannot_go_wrong_costs_no_check(function):
    assert not checks_in(trace_inference(lambda given: [function(*given)], [variable((3, 2), "int32")]))


@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        ((8, 8, 1), lambda: [L.RandomRotation(0.1), L.RandomCrop(6, 6), L.Flatten()]),
        ((5,), lambda: [L.Embedding(2, 2, mask_zero=True), L.PositionEmbedding(5), L.GlobalAveragePooling1D()]),
    ],
)
def test_a_usual_step_has_no_check(shape, layers):
    model = nbnn.Sequential([nbnn.Input(shape, dtype="uint8"), *layers(), L.Dense(2)], device="reference")
    x, y = np.ones((2, *shape), np.uint8), np.arange(2)

    run = model.fit(x, y, loss="cross_entropy", class_weight={0: 1, 1: 2}, steps=1).wait()

    assert [each.message for each in run._loop._graph.problems if "embedding1" not in each.message[:24]] == []


def regression(device_name):
    x = nbnn.Input((1,), dtype="int32")
    return nbnn.Model(x, L.Dense(1)(L.Flatten()(L.Embedding(8, 2)(x * 2))), device=device_name, seed=0)


IDS, TARGETS = np.arange(40).reshape(-1, 1) % 4, np.arange(40.0).reshape(-1, 1) % 4
SETTINGS = {"loss": "mse", "batch_size": 4, "shuffle": False, "seed": 1}


def test_a_run_fails_at_that_step_with_the_weights_before_it(device_name):
    spoilt, model, twin = IDS.copy(), regression(device_name), regression(device_name)
    spoilt[21] = 4
    twin.fit(IDS, TARGETS, steps=5, **SETTINGS).wait()

    run = model.fit(spoilt, TARGETS, epochs=2, **SETTINGS)

    with pytest.raises(TrainingError, match=r'At step 6: The layer "embedding1" took an index(?s:.*)after step 5'):
        run.wait()
    assert run.step == 5
    assert_array_equal(model.predict(IDS), twin.predict(IDS))


def test_a_search_for_a_rate_names_the_layer():
    with pytest.raises(DataError, match='"embedding1" took an index'):
        regression("cpu").find_learning_rate(IDS + 1, TARGETS, loss="mse")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_validation_and_an_evaluation_fail_too(streamed):
    model, twin, wrong = regression("cpu"), regression("cpu"), (IDS + 1, TARGETS)
    twin.fit(IDS, TARGETS, epochs=1, **SETTINGS).wait()

    run = model.fit(IDS, TARGETS, epochs=3, validation_data=(lambda: iter([wrong])) if streamed else wrong, **SETTINGS)

    with pytest.raises(TrainingError, match=r"In the validation after step 10: .* out of range"):
        run.wait()
    assert_array_equal(model.predict(IDS), twin.predict(IDS))
    with pytest.raises(DataError, match="out of range"):
        model.evaluate(*wrong, loss="mse")
