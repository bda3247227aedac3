"""Each form of kernel, on shapes that leave remainders in its tiles, warps and parts."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbnn.backends.cuda import chunks, source
from nbnn.backends.cuda.card import Card, Form
from nbnn.backends.cuda.device import CudaDevice
from nbnn.backends.cuda.launches import module_source
from nbnn.backends.cuda.routines import own_layout
from nbnn.backends.cuda.scalars import OPTIONS
from nbnn.backends.cuda.self_check import CheckedDevice, trial_card, trial_program
from nbnn.backends.reference import ReferenceDevice, evaluate
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import INT32, UINT8
from nbnn.graph.elementwise import typed_map
from nbnn.graph.node import made_by, variable
from nbnn.graph.program import Assignment
from tests.backends.cpu.test_cpu_device import after, training_step
from tests.backends.cuda import shim
from tests.backends.cuda.count_launches import launches, routines
from tests.support import assert_close, compute


@pytest.fixture
def no_chains(monkeypatch):
    """Each kernel gets the form that it would have in a large model."""
    monkeypatch.setattr(chunks, "MOST_WORK", 0)


def normal(*shapes):
    random = np.random.default_rng(0)
    return {variable(shape): random.standard_normal(shape, np.float32) for shape in shapes}


def routines_for(outputs):
    return routines([Assignment(variable(y.shape, y.dtype), y) for y in outputs])


def forms(outputs):
    return [each.form for each in routines_for(outputs)]


def assert_matches_reference(device, outputs, values):
    wanted = evaluate(outputs, values, np.dtype(np.float64))
    for got, want in zip(compute(device, outputs, values), wanted, strict=True):
        assert_close(got, want, 1e-5)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ((5, 3), (3, 7), ["product"]),
        ((67, 33), (33, 50), ["product"]),
        ((3, 17, 19), (3, 19, 21), ["product"]),
        ((17, 1031), (1031, 9), ["product", "fold"]),
        ((2, 9, 3001), (2, 3001, 5), ["product", "fold"]),
        ((16500, 3), (3, 6), ["product"]),
        ((1019, 5), (5, 509), ["product"]),
        ((1019, 17), (17, 1021), ["product"]),
        ((1531, 3), (3, 1403), ["product"]),
        ((1, 70), (70, 50), ["fold"]),
        ((50, 70), (70, 2), ["fold"]),
    ],
    ids=str,
)
def test_a_product_and_its_epilogue(cuda, no_chains, left, right, expected):
    a, b, bias = values = normal(left, right, right[-1:])
    outputs = [ops.relu(a @ b + bias)]

    assert forms(outputs) == expected
    assert_matches_reference(cuda, outputs, values)


@pytest.mark.parametrize(
    ("shape", "kernel", "options"),
    [
        ((1, 9, 7, 1), (3, 3, 1, 17), {"padding": "same"}),
        ((3, 17, 15, 5), (3, 2, 5, 7), {"padding": "same"}),
        ((2, 11, 9, 17), (3, 3, 17, 6), {"strides": 2, "padding": "same"}),
        ((2, 9, 9, 10), (2, 3, 5, 14), {"groups": 2, "dilation": 2}),
    ],
    ids=str,
)
def test_a_convolution_and_both_gradients_are_tiled_products(cuda, no_chains, shape, kernel, options):
    x, weights = values = normal(shape, kernel)
    y = ops.conv(x, weights, **options)
    outputs = [y, *gradients([(y, ops.tanh(y))], [x, weights])]

    # With one channel the input's gradient has one column, which no tile could reuse.
    assert forms(outputs).count("product") == 2 + (shape[-1] > 1)
    assert_matches_reference(cuda, outputs, values)


@pytest.mark.parametrize("flips", [(0, 0), (0, 1), (1, 0), (1, 1)], ids=str)
@pytest.mark.parametrize(
    ("rows", "terms", "columns", "tile"),
    [(252, 36, 248, (128, 128)), (508, 24, 60, (128, 64)), (60, 48, 188, (64, 64)), (28, 20, 12, (16, 16))],
    ids=str,
)
def test_aligned_factors_are_loaded_in_fours_whichever_way_they_lie(cuda, no_chains, rows, terms, columns, tile, flips):
    card = Card(multiprocessors=3)
    shapes = [
        shape[::-1] if flip else shape for shape, flip in zip([(rows, terms), (terms, columns)], flips, strict=True)
    ]
    values = normal(*shapes)
    a, b = (x.T if flip else x for x, flip in zip(values, flips, strict=True))

    [routine] = routines([Assignment(variable((rows, columns)), a @ b)], card)
    layout = own_layout(routine.kernel, card)

    assert ((layout.rows.tile, layout.columns.tile), routine.text.count("(const float4*)")) == (tile, 2)
    assert_matches_reference(CudaDevice(cuda._gpu, card), [a @ b], values)


@pytest.mark.parametrize(("channels", "filters", "strides"), [(16, 64, 1), (21, 61, 2), (36, 120, 1)])
def test_convolutions_and_their_gradients_in_large_tiles(cuda, no_chains, channels, filters, strides):
    x, weights = values = normal((2, 11, 14, channels), (3, 2, channels, filters))
    y = ops.conv(x, weights, strides=strides, padding="same")
    outputs = [y, *gradients([(y, ops.tanh(y))], [x, weights])]
    card = Card(multiprocessors=1)

    found = routines([Assignment(variable(each.shape), each) for each in outputs], card)

    assert sum("traded" in each.text for each in found) >= 2
    assert_matches_reference(CudaDevice(cuda._gpu, card), outputs, values)


def test_what_starts_between_fours_is_loaded_singly(cuda, no_chains):
    """A slice does so always, and a loop's window at some turns."""
    x, steps, weights = values = normal((12, 24), (3, 66), (8, 8))
    [turned] = ops.scan(lambda state, row: row[:64].reshape((8, 8)) @ state, [weights], [steps])

    assert_matches_reference(cuda, [x[:, 1:9] @ weights, turned], values)


@pytest.mark.parametrize("multiprocessors", [40, 82, 132])
@pytest.mark.parametrize("shape", [(3136, 4608, 512), (576, 200704, 64), (4096, 512, 512)], ids=str)
def test_the_grid_of_a_large_product_keeps_the_card_busy(shape, multiprocessors):
    rows, terms, columns = shape
    product = variable((rows, terms)) @ variable((terms, columns))

    first = routines([Assignment(variable(product.shape), product)], Card(multiprocessors))[0]

    waves = first.blocks / multiprocessors
    assert waves / np.ceil(waves) >= 0.75


def test_an_infinity_stays_in_its_own_row_of_a_tile(cuda):
    a, b = values = normal((9, 19), (19, 5))
    values[a][8, 18] = np.inf

    [product] = compute(cuda, [a @ b], values)

    assert_array_equal(np.isfinite(product).all(1), np.arange(9) < 8)
    assert not np.isnan(product).any()


@pytest.mark.parametrize(
    ("shape", "axis", "launches", "shuffles", "shares"),
    [
        ((37, 11), 1, 1, True, False),
        ((7, 11, 53), 1, 1, False, True),
        ((3, 1001), 1, 1, True, True),
        ((301, 3), 0, 1, True, True),
        ((11, 70001), 0, 1, False, False),
        ((40009,), 0, 2, True, True),
        ((1201, 37), 0, 2, False, True),
    ],
    ids=str,
)
def test_sums_and_extremes(cuda, no_chains, shape, axis, launches, shuffles, shares):
    [x] = values = normal(shape)
    # Far from zero on either side, so that a lane without terms would show if it started from zero.
    outputs = [ops.sum(x, axis), ops.max(x - 9, axis), ops.min(ops.cast(x * 128, INT32) + 900, axis)]
    first = routines_for(outputs[:1])

    assert (len(first), "__shfl" in first[0].text, "__shared__" in first[0].text) == (launches, shuffles, shares)
    assert_matches_reference(cuda, outputs, values)


def test_a_nan_in_any_lane_reaches_the_extremes(cuda):
    [x] = values = normal((300, 300))
    values[x][np.arange(299), np.arange(299)] = np.nan

    for got in compute(cuda, [ops.max(x, 0), ops.max(x, 1), ops.min(x, 0), ops.min(x, 1)], values):
        assert_array_equal(np.isnan(got), np.arange(300) < 299)


@pytest.mark.parametrize(
    ("rows", "ids", "row", "blocks"),
    [(5, 31, (), 1), (5, 41, (), 5), (5, 41, (3, 17), 5), (1000, 333, (259,), 82), (3, 8500, (2,), 3)],
    ids=str,
)
def test_a_scatter_adds_repeated_rows_in_order(cuda, monkeypatch, rows, ids, row, blocks):
    monkeypatch.setattr(shim, "seeks_races", True)
    table, dy = values = normal((rows, *row), (ids, *row))
    # The last third is padding.
    indices = np.arange(ids) ** 2 % rows * (np.arange(ids) < ids * 2 // 3)
    outputs = gradients([(ops.take(table, ops.constant(indices)), dy)], [table])
    want = np.zeros(table.shape, np.float32)
    np.add.at(want, indices, values[dy])

    assert [each.blocks for each in routines_for(outputs) if each.form == "scatter"] == [blocks]
    assert_array_equal(compute(cuda, outputs, values)[0], want)


def test_integers_wrap_as_in_numpy(cuda):
    edges = np.array([-(2**31), -7, -1, 0, 1, 31, 32, 2**31 - 1], INT32)
    a, b = variable((8, 1), INT32), variable((8,), INT32)
    values = {a: edges[:, None], b: edges}
    outputs = [a + b, a - b, a * b, -b, ops.abs(b), b + -(2**31), ops.cast(b, UINT8), ops.sum(ops.abs(a - b))]
    outputs += [typed_map(function, INT32, a, b) for function in ("xor", "shift_right")]

    for got, want in zip(compute(cuda, outputs, values), evaluate(outputs, values), strict=True):
        assert_array_equal(got, want, strict=True)


def test_literals_keep_every_bit(cuda):
    numbers = [0.1, -1 / 3, 16777215.0, 3.4028235e38, 1.1754944e-38, np.inf, -np.inf, np.nan]
    x = variable(())

    results = compute(cuda, [x * number for number in numbers], {x: 1})

    assert_array_equal(results, np.array(numbers, np.float32))


def test_training_steps_match_the_reference_and_repeat_bit_for_bit(cuda):
    step = training_step(batch=5)

    first, second = after(cuda, 2, *step), after(cuda, 2, *step)

    for got, again, want in zip(first, second, after(ReferenceDevice(), 2, *step), strict=True):
        assert_close(got, want)
        assert_array_equal(got, again)


@pytest.mark.parametrize("form", [None, *Form])
def test_every_form_works_with_64_bit_addresses(cuda, monkeypatch, form):
    monkeypatch.setattr(source, "_NARROW_LIMIT", 0)

    assert all("long long" in each.text for each in routines(trial_program(form), trial_card(form, Card())))
    assert CheckedDevice(cuda._gpu).agrees_with_reference(form)


def test_rows_beyond_two_gigabytes_are_reached():
    shim.need_tools()
    table, rows = variable((2**21 + 3, 1024), UINT8), variable((1,), INT32)
    target = variable((1, 1024), UINT8)
    # Pages of zeros that nobody touches take no memory.
    arrays = {node: np.zeros(node.shape, node.dtype) for node in (table, rows, target)}
    arrays[rows][0], arrays[table][-1] = 2**21 + 2, 7

    for launch in launches([Assignment(target, ops.take(table, rows))]):
        storages = launch.storages
        arrays = {each: np.zeros(each.size, each.dtype) for each in storages if each.is_temporary} | arrays
        given = [arrays[each if each.is_temporary else each.variable] for each in storages]
        shim.build(module_source([launch]), OPTIONS)[launch.name].run(launch.blocks, launch.threads, given)

    assert_array_equal(arrays[target], 7)


def test_names_never_enter_the_source():
    def sources(name):
        with made_by(name):
            x = variable((9, 9), name=name)
            return module_source(launches([Assignment(x, ops.softmax(x @ x))]))

    assert sources("dense") == sources('*/ } "; #error')
