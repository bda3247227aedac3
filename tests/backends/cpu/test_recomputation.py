import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn.backends.cpu import executable, recomputation
from tests.support import assert_close, compile_afresh

ROWS, WIDTH, BLOCKS = 256, 1024, 8


def trained(precision):
    blocks = [layer for _ in range(BLOCKS) for layer in (L.Dense(WIDTH, activation="gelu"), L.Dense(16))]
    model = nbnn.Sequential([nbnn.Input(16), *blocks], seed=0, device="cpu")
    model.precision = precision
    x = np.random.default_rng(0).standard_normal((ROWS, 16), np.float32)
    model.fit(x, x, loss="mse", optimizer=nbnn.optimizers.SGD(0.5), batch_size=ROWS, steps=2, seed=0).wait()
    return model.get_params()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_activation_function_is_repeated_to_save_memory(precision, monkeypatch):
    sizes, grow = [], executable.Heap.grow
    monkeypatch.setattr(executable.Heap, "grow", lambda heap, nbytes: (sizes.append(nbytes), grow(heap, nbytes)))
    monkeypatch.setattr(recomputation, "_LARGE_BYTES", ROWS * WIDTH)
    monkeypatch.setattr(recomputation, "_LONG_WAIT", 4)
    compile_afresh(monkeypatch)
    want, stored = trained(precision), sizes.pop()
    monkeypatch.setattr(recomputation, "_MANY_BYTES", 0)
    compile_afresh(monkeypatch)

    got, repeated = trained(precision), sizes.pop()

    assert stored - repeated > ROWS * WIDTH * BLOCKS
    for name in want:
        assert_close(got[name], want[name])
