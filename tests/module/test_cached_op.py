import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn import CachedOp, ParameterStore, Predictor
from nbnn import layers as L
from nbnn.backends import selection
from nbnn.backends.host import HostBuffer
from nbnn.backends.reference import ReferenceDevice
from tests.support import assert_close

A, B = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)


def difference():
    """Its output is twice the sum of a - b. It ignores its third input."""
    a, b, spare = (nbnn.Input((3,), name=name) for name in ("a", "b", "spare"))
    model = nbnn.Model([a, b, spare], L.Dense(1, use_bias=False, name="fc")(a - b))
    model.set_params({"fc_weight": [[2, 2, 2]]})
    return model


def expected(a=A, b=B):
    return 2 * (a - b).sum(1, keepdims=True)


def test_inputs_come_by_name_or_by_position(on_device):
    op = CachedOp(difference())

    for outputs in (
        op(A, B),
        op(A, B, B),
        op([A, B]),
        op(A, b=B),
        op(A.tolist(), B.tolist()),
        op.forward({"b": B, "a": A}),
        op.forward([("b", B), ("a", A)]),
        op.forward(ParameterStore(), [A, B], False),
    ):
        assert_close(outputs, [expected()])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": A, "c": B}, r"Unknown input name 'c'.*\['a', 'b', 'spare'\]"),
        ({"a": A, "spare": B}, "'b' is missing"),
        ([A, ("a", B)], "twice"),
        ([A, B, A, B], "Got 4"),
        ([A, B[:2]], "5 rows"),
        ([A, B.T], r"\(None, 3\)"),
    ],
)
def test_wrong_inputs_are_named(data, message):
    with pytest.raises(nbnn.NbnnError, match=message):
        CachedOp(difference())(data)


def test_each_signature_compiles_once_and_the_cache_is_bounded(compiled):
    op = CachedOp(difference(), cache_size=2)

    for rows in (1, 2, 1, 2, 3, 2, 1):
        assert_close(op(A[:rows], B[:rows])[0], expected()[:rows])

    assert (len(compiled), op.cached_signatures) == (4, 2)


def test_the_training_flag_drops_out_and_updates_statistics(on_device):
    model = nbnn.Sequential([nbnn.Input((3,)), L.BatchNormalization(name="bn", epsilon=0), L.Dropout(0.5)], seed=0)
    op = CachedOp(model)
    assert_close(op(A)[0], A)

    [first], [second] = op(A, training=True), op(A, training=True)

    assert_close(first, np.where(first, 2 * (A - A.mean(0)) / A.std(0), 0))
    assert first.any() and ((first == 0) != (second == 0)).any()
    assert_close(model.get_params()["bn_moving_mean"], A.mean(0))
    assert_close(op(A)[0], (A - A.mean(0)) / A.std(0))


def test_a_store_follows_the_model():
    model = difference()
    store = ParameterStore(model)
    op, predictor = CachedOp(model, store), Predictor(model, store)
    op(A, B)

    model.set_params({"fc_weight": [[4, 4, 4]]})
    store.get_value("fc_weight")[...] = 0

    assert_close(op(A, B)[0], 2 * expected())
    assert_close(predictor.predict(A, B), 2 * expected())
    assert_array_equal(store.get_value("fc_weight"), [[4, 4, 4]])
    assert store.devices == ["cpu"]


def test_calls_from_several_threads_do_not_mix():
    op = CachedOp(difference(), cache_size=2)
    batches = [(A[: 1 + n % 3] + n, B[: 1 + n % 3]) for n in range(90)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(op, batches))

    for [result], batch in zip(results, batches, strict=True):
        assert_close(result, expected(*batch))


@pytest.mark.parametrize("kind", [CachedOp, Predictor])
def test_closing_twice_is_harmless_and_later_calls_are_refused(kind):
    with kind(difference()) as caller:
        caller(A, B)
    caller.close()

    assert caller.cached_signatures == 0
    with pytest.raises(nbnn.NbnnError, match="closed"):
        caller(A, B)


def test_a_predictor_takes_any_number_of_rows_or_a_list_of_examples(compiled):
    predictor = Predictor(difference())

    for rows in (2, 3, 4):
        assert_close(predictor.predict({"a": A[:rows], "b": B[:rows]}), expected()[:rows])

    assert_close(predictor.batch_predict(zip(A[:3], B[:3], strict=True)), expected()[:3])
    assert predictor.batch_predict([]) == []
    assert len(compiled) == 1


class GpuArray(np.ndarray):
    """Stands for CuPy's. It has no `get`, so an array that is taken to the host fails the test."""

    device = nullcontext()


class Gpu(ReferenceDevice):
    name = "cuda"

    def zeros(self, shape, dtype):
        return HostBuffer(np.zeros(shape, dtype).view(GpuArray))


def test_parameters_follow_the_input_to_its_device_and_outputs_are_of_its_kind(monkeypatch):
    devices, stream = {"cuda": Gpu(), "cpu": ReferenceDevice()}, SimpleNamespace(synchronize=lambda: None)
    cupy = SimpleNamespace(ndarray=GpuArray, cuda=SimpleNamespace(get_current_stream=lambda: stream))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(selection, "choose", lambda name: selection.Choice(devices[name], "under test"))
    store = ParameterStore()
    op = CachedOp(difference(), store)

    [on_gpu], [on_host] = op(A.view(GpuArray), B.view(GpuArray)), op(A, B)

    assert (type(on_gpu), type(on_host), store.devices) == (GpuArray, np.ndarray, ["cuda", "reference"])
    assert_close([on_gpu, on_host], [expected()] * 2)
    with pytest.raises(nbnn.DataError, match="mix"):
        op(A.view(GpuArray), B)


def test_examples_that_are_rows_of_a_frame_are_read_by_name():
    frame = pd.DataFrame(A, columns=["a", "b", "c"])
    model = nbnn.Sequential([nbnn.Input((3,)), L.Dense(1, name="fc")])
    model.fit(frame, A[:, 0], loss="mse", steps=1).wait()
    model.set_params({"fc_weight": [[1, 10, 100]], "fc_bias": [0]})

    results = Predictor(model).batch_predict(row for _, row in frame[["c", "a", "b"]].iterrows())

    assert_close(np.ravel(results), A @ [1, 10, 100])
