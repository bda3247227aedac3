"""Ops against NumPy at the ends of their ranges, casts, and sums of very many terms."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbnn import Input, Layer, Model, ShapeError, from_config, load
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.node import variable
from tests.graph.test_arithmetic import SPECIAL, apply
from tests.support import compute

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about the expected values.

LARGE = np.array([2**31 - 1, 2**31 - 2, 2**30 + 1, 2**24 + 1, 2**24, 46341, 41, 7, 2, 1])
INTS = np.concatenate([LARGE, -LARGE, [0, -(2**31)]]).astype(np.int32)


def floats(count, seed=0):
    """Of all magnitudes but the denormal ones, which the CPU takes for 0."""
    x = np.random.default_rng(seed).integers(2**32, size=count, dtype=np.uint32).view(np.float32)
    return np.concatenate([x[abs(x) > 1e-30], SPECIAL])


def together(device, function, *arrays):
    nodes = [variable(array.shape, array.dtype) for array in arrays]
    return compute(device, function(ops, *nodes), dict(zip(nodes, arrays, strict=True))), function(np, *arrays)


def assert_like_numpy(device, function, *arrays):
    for place, (got, want) in enumerate(zip(*together(device, function, *arrays), strict=True)):
        assert_array_equal(got, want, err_msg=f"result {place}")


def test_sin_and_cos_keep_the_phase_of_any_angle(device):
    near_zeros = np.float32(np.pi / 2) * np.arange(-300, 300, dtype=np.float32)
    x = np.concatenate([floats(4000), near_zeros, np.float32([1e7, 16367173 * 2.0**72])])

    assert_allclose(apply(device, ops.sin, x), np.sin(x.astype(float)), rtol=3e-7)
    assert_allclose(apply(device, ops.cos, x), np.cos(x.astype(float)), rtol=3e-7)


def test_integer_arithmetic_is_exact(device):
    def results(xp, a, b):
        tests = [a < b, a <= b, xp.equal(a, b), xp.maximum(a, b), xp.clip(a, b, 2**30)]
        return [a // b, a % b, a // 7, 1000 % a, a * b, a - b, abs(a), a**2, a**13, a**0, a @ b, *tests]

    assert_like_numpy(device, results, *np.meshgrid(INTS, INTS))


def test_large_integers_pass_through_ops_unrounded(device):
    def results(xp, a):
        joined = xp.concatenate([a, a > 0])
        return [xp.floor(a), xp.ceil(a), xp.round(a), xp.argmin(a, 0), xp.argmax(a, 0), xp.max(a), xp.sign(a), joined]

    assert_like_numpy(device, results, INTS)
    assert_array_equal(apply(device, lambda a: ops.top_k(a, 22)[0], INTS[::-1]), np.sort(INTS)[::-1])


def test_large_integers_are_not_rounded_before_they_meet_a_float(device):
    def results(xp, a, b):
        return [a < b, a <= b, xp.equal(a, b), a < 2.0**31, a > 16777216.5, xp.equal(a, 16777217.0)]

    assert_like_numpy(device, results, *np.meshgrid(INTS, np.concatenate([INTS.astype(np.float32), SPECIAL])))
    stamps = np.arange(1_800_000_000, 1_800_000_600, dtype=np.int32)
    assert_like_numpy(device, lambda xp, t: [t - 1_800_000_001.5, 1.8e9 - t, t + -1.8e9, t % 86400.0], stamps)
    assert_allclose(apply(device, ops.var, stamps), np.var(stamps), rtol=1e-6)


def test_float_remainders_are_exact(device):
    usual = np.float32([0.1, 0.3, 1, 7, -2.5, 1e7, 360, 2 * np.pi])
    a, b = np.meshgrid(np.concatenate([floats(90), usual]), np.concatenate([floats(40, seed=1), usual]))

    (rest, whole), expected = together(device, lambda xp, a, b: [a % b, a // b], a, b)

    assert_allclose(rest, expected[0], rtol=0, atol=2e-38)
    assert_array_equal(whole, expected[1])


def test_powers_are_accurate_to_rounding(device):
    bases = np.concatenate([floats(100), np.float32([2, 3, 10, -2, -3, 0.5, 1.0000001, 0.999])])
    exponents = np.concatenate([np.float32([0.5, -0.3, 2, 3, 10, 15, -7, 37.7, 127, 1e4, 1e8 + 8]), SPECIAL])
    a, b = np.meshgrid(bases[(bases != 0) | ~np.signbit(bases)], exponents)

    assert_allclose(apply(device, lambda x: x**-2, np.float32([7e-20])), 7e-20**-2, rtol=3e-7)
    assert_allclose(apply(device, ops.power, a, b), (a.astype(float) ** b).astype(np.float32), rtol=3e-7, atol=2e-38)


def test_nan_and_infinity_go_where_numpy_puts_them(device):
    def results(xp, x):
        a, b, c = x[:, 0], x[:, 1], x[:, 2]
        return [xp.argmax(x, 1), xp.argmin(x, 1), xp.max(x, 1), xp.min(x, 1), xp.clip(a, b, c), xp.clip(a, 1, -1)]

    assert_like_numpy(device, results, np.stack(np.meshgrid(SPECIAL, SPECIAL, SPECIAL), -1).reshape(-1, 3))
    assert apply(device, lambda x: ops.top_k(x, 3)[1], np.float32([1, np.inf, np.nan, 2])).tolist() == [2, 1, 3]


def test_halves_round_to_even(device):
    halves = np.concatenate([np.arange(-4, 4), [2**22, 2**23 - 1, -(2**22) - 2]]).astype(np.float32) + np.float32(0.5)
    x = np.concatenate([halves, np.nextafter(halves, np.inf), np.nextafter(halves, -np.inf), floats(200)])

    assert_like_numpy(device, lambda xp, x: [xp.round(x), xp.ceil(x), xp.floor(x), xp.sign(x)], x)


def test_negative_indices_count_from_the_end(device):
    table, rows = variable((5, 2)), np.int32([-1, -5, 4, 2])
    y = ops.take(table, ops.constant(rows))

    got, slopes = compute(device, [y, *gradients([(y, ops.ones(y.shape))], [table])], {table: np.eye(5, 2)})

    assert_array_equal(got, np.eye(5, 2)[rows])
    assert_array_equal(slopes[:, 0], [1, 0, 1, 0, 2])
    assert_like_numpy(
        device,
        lambda xp, x, i: [xp.take(x, i, 1), xp.take(x, i, -1)],
        INTS[:20].reshape(2, 2, 5),
        rows[:2, None] % 2 - 2,
    )


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_floats_of_16_bits_round_as_in_numpy(device, half):
    every = np.arange(0, 2**16, 7, dtype=np.uint16).view(half)
    ties = every.astype(np.float32) / 2 + np.nextafter(every, half(np.inf)).astype(np.float32) / 2
    x = np.concatenate([floats(3000), ties[abs(ties) > 1e-30], np.float32([65519.9, 65520, 2**-25, 3e-8])])

    def results(xp, x):
        y = x.astype(half)
        return [y, y.astype("float32") + 1, y * y + y, xp.maximum(y, y[::-1]), xp.pad(y, [(1, 2)]), y + x]

    for got, want in zip(*together(device, results, x), strict=True):
        assert got.dtype == want.dtype
        assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=2e-38)


def test_products_of_halves_are_summed_in_float32_and_have_gradients(device):
    x = variable((3000,))
    y = x.astype("float16") @ ops.ones(3000, "float16")

    total, slopes = compute(device, [y, *gradients([(y, ops.ones(()))], [x])], {x: np.ones(3000)})

    assert (total, total.dtype) == (3000, np.float16)  # A float16 stops counting at 2048.
    assert_array_equal(slopes, 1)


def test_narrow_integers_wrap(device):
    def results(xp, a, x):
        narrow = [each.astype(dtype) for dtype in ("int8", "uint8", "int16", "uint16") for each in (a, x)]
        return [*narrow, *(each.astype("float32") for each in narrow)]

    assert_like_numpy(device, results, INTS, np.float32([200.7, -129.9, 300, 70000.5, -1, 0.9]))


def test_a_model_gives_the_type_that_it_casts_to():
    x, array = Input((2,)), np.float32([[0.1, 300.7]])
    model = Model(x, [x.astype("float16") * 3, ops.cast(x, np.int8), x.astype(int).astype(float)])

    got = from_config(model.to_config()).predict(array)

    assert [y.dtype for y in got] == [np.float16, np.int8, np.float32]
    assert [y.tolist() for y in got] == [(array.astype("float16") * 3).tolist(), [[0, 44]], [[0, 300]]]


@pytest.mark.parametrize("dtype", ["float64", np.int64, "uint32"])
def test_a_cast_to_more_bits_than_devices_have_is_refused(dtype):
    with pytest.raises(ShapeError, match="models compute in 32 bits"):
        Input((2,)).astype(dtype)


def test_operators_on_the_bits_of_integers_are_refused():
    ids = Input((2,), dtype="int32")

    for spelling in (lambda: ids & 1, lambda: ids | ids, lambda: ~ids):
        with pytest.raises(ShapeError, match="bit by bit"):
            spelling()


def test_long_sums_stay_accurate(device):
    count = 300_000
    x, w, table, kernel = variable((count, 4)), variable((count, 5)), variable((2, 4)), variable((1, 4, 5))
    looked_up, convolved = ops.take(table, ops.zeros(count, "int32")), ops.conv(x.reshape(3, -1, 4), kernel)
    sums = [x.T @ w, x[:, 0] @ w, x.sum(0), x.mean() * count, ops.cumsum(x, 0)[-1], ops.cumsum(x, 0)[2999] * 100]
    sums.append(gradients([(looked_up, x)], [table])[0][0])
    sums += gradients([(convolved, w.reshape(convolved.shape))], [kernel])
    values = {x: np.full(x.shape, 0.1), w: np.ones(w.shape), table: np.ones(table.shape), kernel: np.ones(kernel.shape)}

    for place, total in enumerate(compute(device, sums, values)):
        assert_allclose(total, 0.1 * count, rtol=1e-4, err_msg=f"sum {place}")


def test_a_long_running_sum_has_each_total_in_its_place(device):
    assert_like_numpy(device, lambda xp, x: [xp.cumsum(x, 1)], np.arange(10_002, dtype=np.int32).reshape(2, -1) % 9)


def test_an_export_to_mxnet_keeps_the_meaning_of_indices_remainders_and_casts(tmp_path):
    x, array = Input((4,)), np.float32([[-3.7, 300.1, 0.1, -1]])
    picks = [
        ops.take(np.arange(5.0), x % 5 - 4),
        ops.take(x, np.array([-1, 0]), 1),
        ops.take_along_axis(x, np.array([[-1, 1]]), 1),
    ]
    paths = Model(x, [*picks, x // 2, x.astype("float16") * 3, x.astype("int8")]).export_mxnet(tmp_path / "net")

    got = load(*paths, input_shapes={x.name: (1, 4)}).predict(array)

    picked = [np.arange(5)[(array % 5 - 4).astype(int)], array[:, [-1, 0]], array[:, [-1, 1]]]
    for y, want in zip(got, [*picked, array // 2, array.astype("float16") * 3, [[-3, 44, 0, -1]]], strict=True):
        assert_array_equal(y, want)


def test_a_layer_may_return_a_comparison():
    class IsTwo(Layer):
        def build(self, x):
            return [x == 2, (x != 2).mean(1), 1 - (x == 2) * 1.0]

    x = Input((2,))

    assert [y.tolist() for y in Model(x, IsTwo()(x)).predict([[2, 3]])] == [[[True, False]], [0.5], [[0, 1]]]
