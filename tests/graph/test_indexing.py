"""The gradient of a large table, of which a batch uses few rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn.compiler.plan import plan
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import INT32
from nbnn.graph.node import variable
from nbnn.graph.program import Assignment
from tests.support import compute

WORDS, WIDTH = 8200, 33


def table_gradient(shape):
    table, ids, dy = variable((WORDS, WIDTH)), variable(shape, INT32), variable((*shape, WIDTH))
    return table, ids, dy, *gradients([(ops.take(table, ids), dy)], [table])


@pytest.mark.parametrize("shape", [(), (1,), (5, 37)])
def test_each_row_gets_the_sum_of_its_terms(device, shape):
    random = np.random.default_rng(0)
    _, ids, dy, gradient = table_gradient(shape)
    values = {ids: random.choice([0, 1, 77, 4000, WORDS - 1], shape), dy: random.integers(-99, 99, dy.shape)}
    np.add.at(expected := np.zeros((WORDS, WIDTH), np.float32), values[ids], values[dy])

    assert_array_equal(compute(device, [gradient], values)[0], expected)


def test_an_update_stores_no_table_of_gradients():
    table, *_, gradient = table_gradient((4, 50))

    kernels = plan([Assignment(table, table - gradient * gradient)])

    assert max(each.size for kernel in kernels for each in kernel.storages if each.is_temporary) < table.size / 20


def test_rows_that_a_batch_leaves_out_move_on_as_in_dense_adam():
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    x, y = random.integers(30, size=(24, 1)) * 200, random.standard_normal((24, WIDTH), np.float32)
    module = torch.nn.Sequential(torch.nn.Embedding(WORDS, WIDTH), torch.nn.Flatten())
    model, optimizer = nbnn.from_torch(module, x[:2]), torch.optim.Adam(module.parameters(), 0.01, eps=1e-12)

    model.fit(x, y, loss="mse", optimizer=nbnn.optimizers.Adam(0.01, epsilon=1e-12), batch_size=4, shuffle=False).wait()

    for ids, targets in zip(torch.tensor(x).split(4), torch.tensor(y).split(4), strict=True):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(module(ids), targets).backward()
        optimizer.step()
    assert_allclose(model.predict(x), module(torch.tensor(x)).detach(), atol=1e-5)
