"""Attention a block of queries at a time, against PyTorch in float64."""

import math
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional as F

import nbnn
from nbnn import layers as L
from nbnn.backends import selection
from nbnn.backends.cpu import executable
from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.cpu.routines import routine_of
from nbnn.backends.cpu.schedule import chains_in, schedule
from nbnn.backends.cpu.target import host
from nbnn.backends.reference import evaluate
from nbnn.compiler.plan import plan
from nbnn.compiler.precision import in_precision
from nbnn.graph import ops, random
from nbnn.graph.autodiff import gradients
from nbnn.graph.node import made_by, variable
from nbnn.graph.program import Assignment
from nbnn.layers.imported.attention import as_bias, attention_weights, for_each_head
from tests.backends.cpu.guards import guard
from tests.support import assert_close, avx2_device, compute

LOWEST = float(np.finfo(np.float32).min)


class Case(NamedTuple):
    weights: Callable
    """From `ops` or `torch`, the scores, a causal mask, and which keys of each row of the batch are real."""
    skips: bool
    queries: int = 150
    keys: int = 150
    stack: tuple[int, int, int] = (2, 2, 2)
    """The batch, the heads of the queries and those of the keys."""
    width: int = 16


def or_zeros(xp, scores, allowed):
    if xp is ops:
        return attention_weights(scores, as_bias(allowed))
    return torch._safe_softmax(torch.where(allowed, scores, -math.inf), -1)


def softmax(xp, x):
    return xp.softmax(x, -1)


def causal(xp, scores, earlier, real):
    return softmax(xp, xp.where(earlier, scores, -math.inf))


def distances(xp, scores):
    return abs(xp.arange(scores.shape[-2])[:, None] - xp.arange(scores.shape[-1]))


def by_hand(xp, scores, earlier, real):
    """The gradient also passes through the maximum."""
    powers = xp.exp(scores - (scores.max(-1, keepdims=True) if xp is ops else scores.amax(-1, keepdims=True)))
    return powers / powers.sum(-1, keepdims=True)


CASES = {
    "plain": Case(lambda xp, s, earlier, real: softmax(xp, s), False, 128, 128),
    "causal": Case(causal, True, 256, 256, width=32),
    "odd sizes": Case(causal, True, 193, 211, width=9),
    "more queries than keys": Case(causal, True, 301, 130, (1, 1, 1)),
    "few queries": Case(lambda xp, s, earlier, real: or_zeros(xp, s, real), True, 33, 200),
    "grouped queries": Case(causal, True, stack=(2, 4, 2)),
    "one head of keys": Case(causal, True, stack=(1, 3, 1)),
    "rows that see nothing get zeros": Case(lambda xp, s, earlier, real: or_zeros(xp, s, earlier & real), True),
    "rows that see nothing get the mean": Case(
        lambda xp, s, earlier, real: softmax(xp, s + xp.where(earlier & real, 0.0, LOWEST)), True
    ),
    "capped, with a bias and a window": Case(
        lambda xp, s, earlier, real: softmax(
            xp, xp.where(distances(xp, s) < 20, xp.tanh(s) * 5 - distances(xp, s) / 8, -1e30)
        ),
        True,
    ),
    "a mask that scores overcome": Case(
        lambda xp, s, earlier, real: softmax(xp, s * 4 + xp.where(earlier, 0.0, -5.0)), True
    ),
    "hidden keys get a share": Case(lambda xp, *arguments: causal(xp, *arguments) + 0.01, False),
    "a mask that depends on scores": Case(
        lambda xp, s, earlier, real: softmax(xp, xp.where(earlier | (s > 1), s, -1e9)), False
    ),
    "NaNs replaced, as in ONNX files": Case(
        lambda xp, *given: xp.where(xp.not_equal(x := causal(xp, *given), x), 0.5, x), True
    ),
    "by hand": Case(by_hand, False),
    "more keys than one sum takes": Case(lambda xp, s, earlier, real: or_zeros(xp, s, real), True, 32, 4300, (2, 1, 1)),
}


def drawn(case, seed=0):
    """Queries, keys, values, the loss's factors, and the real keys: padding is first in one row, and last in others."""
    draw, (batch, heads, shared) = np.random.default_rng(seed), case.stack
    of_queries, of_keys = (batch, heads, case.queries, case.width), (batch, shared, case.keys, case.width)
    arrays = [draw.standard_normal(shape, np.float32) for shape in (of_queries, of_keys, of_keys, of_queries)]
    real = np.arange(case.keys) < draw.integers(1, case.keys, (batch, 1, 1, 1))
    real[0] = np.arange(case.keys) >= 70
    return {variable(x.shape, x.dtype): x for x in (*arrays, real)}


def earlier_keys(xp, case):
    return xp.arange(case.keys) <= xp.arange(case.queries)[:, None]


def ours(case, values):
    """The result and the gradients. The loss is not linear, so that the backward pass must wait for the forward one."""
    q, k, v, factors, real = values
    with made_by("a layer"):
        scores = q @ ops.swapaxes(for_each_head(k, q), -1, -2) * case.width**-0.5
        y = case.weights(ops, scores, earlier_keys(ops, case), real) @ for_each_head(v, q)
    return [y, *gradients([(y, factors + y.mean())], [q, k, v])]


def theirs(case, values):
    *inputs, factors, real = map(torch.tensor, values.values())
    inputs = [x.double().requires_grad_() for x in inputs]
    q, k, v = (x.repeat_interleave(case.stack[1] // x.shape[1], 1) for x in inputs)
    y = case.weights(torch, q @ k.mT * case.width**-0.5, earlier_keys(torch, case), real) @ v
    return [x.detach().numpy() for x in (y, *torch.autograd.grad(y, inputs, factors + y.mean()))]


def program_of(outputs):
    return [Assignment(variable(y.shape), y) for y in outputs]


def routines_in(outputs):
    tasks = (task for chain, _ in chains_in(schedule(plan(program_of(outputs)), host())) for task in chain.tasks)
    return [routine for task in tasks if (routine := routine_of(task.kernel))]


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_match_pytorch(name):
    case = CASES[name]
    values = drawn(case)
    outputs = ours(case, values)

    results = compute(CpuDevice(), outputs, values)

    for got, want in zip(results, theirs(case, values), strict=True):
        assert_close(got, want, 2e-5)
    assert [routine.count_at is not None for routine in routines_in(outputs)] == [case.skips] * 2


@pytest.mark.parametrize("seed", range(int(os.environ.get("NBNN_ATTENTIONS", 4))))
def test_drawn_sizes_match_pytorch_and_touch_nothing_outside_their_arrays(seed, monkeypatch):
    draw = np.random.default_rng(seed)
    guard(monkeypatch, at_end=bool(seed % 3))
    heads = int(draw.integers(1, 4))
    case = list(CASES.values())[draw.integers(len(CASES))]._replace(
        queries=int(draw.integers(32, 300)),
        keys=int(draw.integers(128, 300)),
        stack=(int(draw.integers(1, 4)), heads * int(draw.integers(1, 3)), heads),
        width=int(draw.integers(2, 50)),
    )
    values = drawn(case, seed)

    results = compute(CpuDevice(avx2_device().target if seed % 2 else host(), 1), ours(case, values), values)

    for got, want in zip(results, theirs(case, values), strict=True):
        assert_close(got, want, 2e-5)


@pytest.mark.parametrize("name", ["causal", "odd sizes", "rows that see nothing get zeros"])
def test_bfloat16_matches_the_reference(name):
    values = drawn(CASES[name])
    outputs = [each.value for each in in_precision(program_of(ours(CASES[name], values)), "bfloat16")]

    for got, want in zip(compute(CpuDevice(), outputs, values), evaluate(outputs, values), strict=True):
        # A weight that lies between two bfloat16 may be rounded either way.
        assert_close(got, want, 4e-3)
        assert np.abs(got - want).mean() < 2e-5 * np.abs(want).max()


def test_dropout_draws_the_same_in_both_passes_and_on_any_number_of_threads():
    key = ops.constant(np.int32(7))
    case = Case(lambda *given: random.dropout(key, (x := causal(*given)), 0.3, x.shape), True)
    values = drawn(case)
    outputs = ours(case, values)

    alone, together = (compute(CpuDevice(threads=threads), outputs, values) for threads in (1, 5))

    for one, other, want in zip(alone, together, evaluate(outputs, values), strict=True):
        assert_array_equal(one, other)
        assert_close(one, want, 2e-5)
    assert [routine.count_at is not None for routine in routines_in(outputs)] == [True, True]


def test_dropout_in_a_product_that_is_long_enough_to_prefetch():
    key = ops.constant(np.int32(7))
    case = Case(lambda *given: random.dropout(key, (x := causal(*given)), 0.3, x.shape), True, 256, 256, (1, 1, 1), 64)
    values = drawn(case)
    outputs = ours(case, values)

    for got, want in zip(compute(CpuDevice(), outputs, values), evaluate(outputs, values), strict=True):
        assert_close(got, want, 2e-5)


def test_weights_that_are_returned_and_a_learned_bias_are_whole():
    case = CASES["causal"]
    values = drawn(case)
    values[bias := variable((2, 256, 256))] = np.random.default_rng(1).standard_normal((2, 256, 256), np.float32)
    q, k, v, factors, *_ = values
    weights = causal(ops, q @ ops.swapaxes(k, -1, -2) * 0.2 + bias, earlier_keys(ops, case), None)
    y = weights @ v
    outputs = [weights, *gradients([(y, factors + y.mean())], [q, k, v, bias])]

    for got, want in zip(compute(CpuDevice(), outputs, values), evaluate(outputs, values), strict=True):
        assert_close(got, want, 2e-5)


def test_the_values_of_hidden_keys_are_not_read():
    case = CASES["causal"]
    values = drawn(case)
    list(values.values())[2][:, :, 128:] = np.nan

    (y,) = compute(CpuDevice(), ours(case, values)[:1], values)

    assert np.isfinite(y[:, :, :128]).all()


def test_far_keys_count_when_the_scores_are_squared_distances():
    keys = np.arange(200, dtype=np.float32)[:, None] * np.float32([256, 256])
    nearest = np.arange(40) * 5
    values = {variable(x.shape): x for x in (keys[nearest], keys, np.eye(200, 8, dtype=np.float32) + keys[:, :1])}
    q, k, v = values
    y = ops.softmax(2 * (q @ k.T) - (k * k).sum(1)) @ v

    assert routines_in([y])
    assert_close(compute(CpuDevice(), [y], values)[0], values[v][nearest], 1e-6)


def built_in(steps):
    x = nbnn.Input((steps,), dtype="int32")
    hidden = L.Embedding(9, 16, mask_zero=True)(x)
    hidden = L.MultiHeadAttention(2, 8, dropout=0.1)(hidden, hidden, use_causal_mask=True)
    return nbnn.Model(x, L.Dense(3)(L.GlobalAveragePooling1D()(hidden)))


class Padded(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(9, 16), torch.nn.Linear(16, 3)

    def forward(self, ids):
        x, places = self.embedding(ids).unflatten(-1, (2, 8)).transpose(1, 2), torch.arange(ids.shape[1])
        allowed = (places <= places[:, None]) & (ids != 0)[:, None, None]
        return self.head(F.scaled_dot_product_attention(x, x, x, allowed).transpose(1, 2).flatten(2).mean(1))


@pytest.mark.parametrize("model_for", [built_in, lambda steps: nbnn.from_torch(Padded(), np.ones((2, steps), int))])
def test_the_memory_of_a_fit_grows_no_faster_than_the_length(model_for, monkeypatch):
    asked = []
    monkeypatch.setattr(selection, "choose", lambda name: selection.Choice(CpuDevice(), "under test"))
    monkeypatch.setattr(executable, "require_room", lambda nbytes, _: asked.append(nbytes))

    def nbytes(steps):
        asked.clear()
        x = np.random.default_rng(0).integers(9, size=(16, steps))  # With fewer, a longer one has more partial sums.
        model_for(steps).fit(x, np.arange(16) % 3, loss="cross_entropy", steps=1).wait()
        return max(asked)

    assert nbytes(1024) < 4 * nbytes(256)
