import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import nbnn
from nbnn import layers as L
from nbnn.data import lazy_rows

MATRIX = sparse.random_array((60, 30), density=0.1, rng=0)
Y = np.arange(60) % 2


def build(width=30):
    return nbnn.Sequential([nbnn.Input((width,)), L.Normalization(), L.Dense(2)], seed=0, device="cpu")


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    "kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_matrix, sparse.dok_array]
)
def test_a_sparse_matrix_trains_and_predicts_as_its_dense_twin(kind, is_large, monkeypatch):
    dense, model, twin = MATRIX.toarray(), build(), build()
    twin.fit(dense, Y, loss="cross_entropy", epochs=2, validation_split=0.2, seed=0).wait()
    if is_large:
        monkeypatch.setattr(lazy_rows, "MOST_LOADED_BYTES", 0)

    model.fit(kind(MATRIX), Y, loss="cross_entropy", epochs=2, validation_split=0.2, seed=0)

    assert_array_equal(model.predict(kind(MATRIX)), twin.predict(dense))
    assert model.evaluate(kind(MATRIX), Y) == pytest.approx(twin.evaluate(dense, Y))


def test_a_large_one_is_never_dense_whole_and_the_run_has_its_own_copy():
    matrix = sparse.random_array((6000, 30_000), density=3e-4, format="csr", dtype=np.float32, rng=0)  # 720 MB dense
    model = nbnn.Sequential([nbnn.Input((30_000,)), L.Dense(2)], seed=0, device="cpu")
    tracemalloc.start()
    try:
        run = model.fit(matrix, np.arange(6000) % 2, loss="cross_entropy", steps=20, validation_split=0.01)
        expected, matrix.data[:] = matrix.copy(), np.nan
        run.wait()
        found = model.predict(expected)
        _, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert most < 200e6
    weights = model.get_params()
    assert found == pytest.approx(expected @ weights["dense1_weight"].T + weights["dense1_bias"], abs=1e-6)
    assert run.split.kind == "stratified"
    with pytest.raises(nbnn.DataError, match="not a finite"):
        model.predict(matrix)
