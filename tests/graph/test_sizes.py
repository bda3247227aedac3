"""A formula of free sizes has, at every size, the value that Python's arithmetic gives."""

import copy
import itertools
import math
import operator
import pickle
import random

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.graph import sizes
from nbnn.graph.branches import Branch, Unfollowable, explored
from nbnn.graph.movement import chosen_by
from nbnn.graph.shapes import BATCH, free_shape, is_known

_, H, W, _ = free_shape((None, None, None, 3))
STEPS = [
    (operator.add,) * 2,
    (operator.sub,) * 2,
    (operator.mul,) * 2,
    (operator.floordiv,) * 2,
    (operator.mod,) * 2,
    (sizes.minimum, min),
    (sizes.maximum, max),
    (sizes.at_most, lambda a, b: int(a <= b)),
    (sizes.equal, lambda a, b: int(a == b)),
    (lambda a, b: math.ceil(a / b),) * 2,
    (lambda a, b: math.trunc(a * 0.7) + abs(b),) * 2,
]


def value_at(size, h, w=1):
    return sizes.folded(size, lambda axis: {"h": h, "w": w}[repr(axis)], sizes.FUNCTIONS)


def formula(seed, h, w, side, depth=3):
    chance = random.Random(seed)

    def grown(level):
        if not level or chance.random() < 0.15:
            return chance.choice([h, h, h, w, -3, -1, 2, 2, 3, 4, 7])
        return chance.choice(STEPS[:5] + STEPS)[side](grown(level - 1), grown(chance.randrange(level)))

    return grown(depth)


def test_random_formulas_have_pythons_values_and_keep_to_their_bounds():
    compared = 0
    for seed in range(600):
        for h, w in itertools.product((1, 2, 3, 4, 9, 30), (1, 5)):
            try:
                wanted = formula(seed, h, w, side=1, depth=4)
            except ZeroDivisionError:
                continue
            size = formula(seed, H, W, side=0, depth=4)
            low, high = sizes.bounds(size)
            assert low <= value_at(size, h, w) == wanted <= high, (seed, size, h, w)
            compared += 1
    assert compared > 3000


def test_a_slice_chooses_what_python_does_at_every_length():
    ends = [lambda n: None, *(lambda n, k=k: k for k in (-7, -1, 0, 2, 6)), lambda n: n - 3, lambda n: n // 2]
    for start, stop, step in itertools.product(ends, ends, (1, 3, -1, -2)):
        chosen = chosen_by(slice(start(H), stop(H), step), H)
        for length in range(1, 12):
            if wanted := range(length)[start(length) : stop(length) : step]:
                assert [value_at(each, length) for each in chosen] == [wanted[0], len(wanted), step]


def test_what_cancels_leaves_an_int():
    found = [
        H + 2 - H,
        (H - 2) * (W - 2) * 8 // ((W - 2) * (H - 2)),
        6 * H % 3,
        -(-H // 2) - (H + 1) // 2,
        H // 2 // 2 - H // 4,
    ]

    assert found == [2, 8, 0, 0, 0]
    assert all(map(is_known, found))


def test_a_size_prints_as_its_formula():
    x = L.MaxPooling2D()(L.Conv2D(2, 3, padding="same")(nbnn.Input((None, None, 3))))

    assert str(x.node.shape) == "(batch, h/2, w/2, 2)"
    assert x.shape == (None, None, None, 2)
    assert list(map(str, [(H + 1) // 2, H - 2, BATCH * 4, sizes.minimum(10, H)])) == [
        "(h+1)/2",
        "h-2",
        "batch*4",
        "min(h, 10)",
    ]


def test_a_size_survives_copying():
    size = sizes.minimum(H // 2, W) * BATCH

    for other in (copy.deepcopy(size), pickle.loads(pickle.dumps(size))):
        assert is_known(other - size)


def test_long_inputs_decide_the_shape_of_a_slice():
    x = nbnn.Input((None, 2))
    model = nbnn.Model(x, L.Dense(3)(L.Flatten()(x[:, :10])))

    assert [each.shape[1] for each in (x[:, :10], x[:, -3:], x[:, 2:], x[:, 1:9:2])] == [10, 3, None, 4]
    assert model(nbnn.Input((None, 2))).shape == (None, 3)


class Own(nbnn.Layer):
    function: object

    def build(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: ops.reshape(x, (int(x.shape[0]), int(x.shape[1]) * 2)), (None, None)),
        (lambda x: ops.reshape(x, (-1, np.prod(x.shape[1:]))), (None, None)),
        (lambda x: ops.reshape(x, np.array([x.shape[0], -1, 1])), (None, None, 1)),
        (lambda x: x[:, : int(x.shape[1]) // 2], (None, None, 2)),
        (lambda x: x[:, : int(math.sqrt(x.shape[1]))], (None, None, 2)),
        (lambda x: x[:, : x.shape[1] >> 1 | 1], (None, None, 2)),
        (lambda x: x * (np.ones(2) / x.shape[1]) * np.log(x.shape[1] / 2) * x.shape[1].bit_length(), (None, None, 2)),
        (lambda x: x[:, :20] * np.arange(x[:, :20].shape[1])[:, None], (None, 20, 2)),
        (lambda x: x[:, 0] if isinstance(x.shape[1], int) else x, (None, 2)),
        (lambda x: ops.constant(np.ones((50, 2)))[None, : x.shape[1]], (1, None, 2)),
    ],
)
def test_a_layer_may_treat_a_free_size_as_an_int(function, shape):
    assert Own(function)(nbnn.Input((None, 2))).shape == shape


def test_each_open_comparison_is_followed_both_ways_once():
    def steps():
        if H < 3:
            raise ValueError("too short")
        return "long" if H > 20 and H > 10 and H >= 1 else "short" if H <= 30 else "never"

    tree = explored(steps)

    assert isinstance(tree, Branch)
    assert (str(tree.test), tree.then, tree.otherwise) == ("h <= 20", "short", "long")


def test_a_loop_over_a_limited_size_is_refused_and_does_not_hang():
    with pytest.raises(Unfollowable, match="plain int"):
        explored(lambda: sum(range(min(H, 100))))


@pytest.mark.parametrize(
    "scale", [lambda n: 2 if n < 4 else 3, lambda n: math.log(n + 1), lambda n: 1 / (n * n), lambda n: n % 2 + 1]
)
def test_predict_does_not_pad_rows_that_a_layer_counts(scale):
    model = nbnn.Sequential([nbnn.Input((2,)), Own(lambda x: x * scale(x.shape[0]))], device="reference")

    np.testing.assert_allclose(model.predict(np.ones((3, 2))), scale(3), rtol=1e-6)


def test_predict_does_not_pad_rows_that_a_sum_of_ones_counts():
    model = nbnn.Sequential([nbnn.Input((2,)), Own(lambda x: x * ops.ones_like(x).sum())], device="reference")

    np.testing.assert_array_equal(model.predict(np.ones((3, 2))), 6)
