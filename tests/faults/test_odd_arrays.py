"""Arrays in every layout and type, through every call that hands them to native code."""

import sys
from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import layers as L
from nbnn.backends.device import LEAST_LENT

ROWS = 16
# The wider rows are read in place.
WIDTHS = [4, LEAST_LENT // ROWS // 4]


def unaligned(x):
    result = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    result[...] = x
    return result


FORMS = {
    "strided": lambda x: np.repeat(x, 2, 1)[:, ::2],
    "backwards": lambda x: x[::-1, ::-1],
    "fortran": np.asfortranarray,
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "unaligned": unaligned,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "masked": np.ma.array,
    **{name: lambda x, name=name: x.astype(name) for name in ("float16", "float64", "object", "int64", "uint8")},
}


def numbers(width):
    return np.random.default_rng(0).integers(0, 5, (ROWS, width)).astype(np.float32)


def linear(width):
    return nbnn.Sequential([nbnn.Input((width,)), L.Dense(2, name="d")], seed=0)


def lookup(width):
    return nbnn.Sequential([nbnn.Input((width,), dtype="int32"), L.Embedding(5, 2), L.Flatten(), L.Dense(2)], seed=0)


@cache
def callers(build, width):
    model = build(width)
    model.get_params()
    module, op = nbnn.Module(model, {model.input_names[0]: (None, width)}), nbnn.CachedOp(model)

    def forward(x):
        module.forward(x)
        return module.get_outputs()[0]

    return model, [model.predict, nbnn.Predictor(model).predict, lambda x: op(x)[0], forward]


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("form", FORMS)
def test_any_layout_or_type_computes_what_numpy_does(form, width):
    (model, calls), x = callers(linear, width), FORMS[form](numbers(width))
    weight, bias = model.get_params().values()
    want = np.array(x, float) @ weight.T + bias

    for call in calls:
        for _ in range(2):
            call(numbers(width) + 1)
            assert_allclose(call(x), want, atol=1e-4)
    assert model.evaluate(x, x[:, :2], loss="mse")["loss"] == pytest.approx(np.mean((want - x[:, :2]) ** 2), 1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_any_layout_or_type_trains_like_a_plain_copy(form):
    x = FORMS[form](numbers(4))
    plain = np.array(x, np.float32, order="C")

    runs = [
        linear(4).fit(*data, loss="mse", epochs=2, seed=0).wait()
        for data in [(x, x[:, :2]), ([(x, x[:, :2])],), (plain, plain[:, :2])]
    ]

    for run in runs[:2]:
        assert_allclose(run.curves()["step_loss"], runs[2].curves()["step_loss"], rtol=1e-5)


def test_no_rows_give_no_rows_however_often():
    model, calls = callers(linear, 4)

    for call in calls[:2]:
        call(numbers(4)[:1])
        assert [call(numbers(4)[:0]).shape for _ in range(3)] == [(0, 2)] * 3
    for call in calls[2:]:
        with pytest.raises(nbnn.NbnnError, match=r"empty|no rows"):
            call(numbers(4)[:0])
    for call in (model.evaluate, model.fit):
        with pytest.raises(nbnn.DataError):
            call(numbers(4)[:0], numbers(2)[:0], loss="mse")


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    "wrong",
    [np.int32(5), np.int32(-1), np.int32(2**31 - 1), np.int32(-(2**31)), np.int64(2**32), np.uint8(255), np.nan],
)
def test_an_id_out_of_range_is_refused_and_harms_no_later_call(wrong, width):
    (model, calls), good = callers(lookup, width), numbers(width).astype(type(wrong))
    bad, y = good.copy(), numbers(2)
    bad[3, 1] = wrong

    for call in calls:
        before = call(good)
        with pytest.raises(nbnn.DataError, match="Row 3"):
            call(bad)
        assert_array_equal(call(good), before)
    for call in (model.evaluate, model.fit):
        with pytest.raises(nbnn.DataError, match="Row 3"):
            call(bad, y, loss="mse")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let a mapped file shrink")
def test_a_map_whose_file_has_shrunk_is_refused(tmp_path):
    model, calls = callers(linear, WIDTHS[1])
    np.save(path := tmp_path / "x.npy", numbers(WIDTHS[1]))
    mapped = np.load(path, mmap_mode="r")
    model.predict(np.asarray(mapped))

    np.save(path, numbers(1))

    for call in [*calls, *(partial(each, y=numbers(2), loss="mse") for each in (model.evaluate, model.fit))]:
        for x in (mapped, mapped[8:], np.asarray(mapped)):
            with pytest.raises(nbnn.DataError, match="became shorter"):
                call(x)


def test_a_masked_value_is_refused():
    x = np.ma.array(numbers(4))
    x[3, 1] = np.ma.masked

    for call in callers(linear, 4)[1]:
        call(x.data)
        with pytest.raises(nbnn.DataError, match=r"Row 3.*masked"):
            call(x)
