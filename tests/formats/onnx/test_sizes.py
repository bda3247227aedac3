"""Free sizes stay free, or the layer that cannot keep them so is named."""

import math

import numpy as np
import pytest
import torch

import nbnn
from nbnn import layers as L
from nbnn import ops
from tests.formats.onnx.checking import (
    assert_agrees,
    assert_exports,
    declared_shape,
    exported,
    made_up,
    model_of,
    runner,
)
from tests.support import assert_close

TABLE = np.random.default_rng(0).normal(size=(40, 2))
EVERY_LENGTH = [(1 + length % 3, length) for length in range(1, 41)]


def halves(x):
    pairs = ops.pad(x, [(0, 0), (0, x.shape[1] % 2), (0, 0)])
    return ops.reshape(pairs, (x.shape[0], -1, 4)).mean(1)


BUILDS = {
    "root": lambda x: x / math.sqrt(x.shape[1]),
    "mean of all": lambda x: x - x.mean(),
    "part of a table": lambda x: x + ops.constant(TABLE)[: x.shape[1]],
    "first ten": lambda x: x[:, :10].mean(1),
    "last third": lambda x: x[:, x.shape[1] * 2 // 3 :].mean(1),
    "places": lambda x: x * ops.sin(ops.arange(x.shape[1]) / x.shape[1])[:, None],
    "padded to pairs": halves,
    "padded to eights": lambda x: ops.pad(x, [(0, 0), (0, -x.shape[1] % 8), (0, 0)]),
    **{f"every {n}th": lambda x, n=n: ops.concatenate([x, x], 1)[:, :-1:n].mean(1) for n in (5, 11, 13)},
    "at least one": lambda x: x * max(x.shape[1], 1),
    "limited": lambda x: x * min(x.shape[1], 20),
    "twice a root": lambda x: x * (2 / math.sqrt(x.shape[1])),
    "through int and float": lambda x: ops.reshape(x, (-1, int(x.shape[1]) * 2)) / float(x.shape[1]),
    "seven tenths": lambda x: x[:, : int(x.shape[1] * 0.7 + 1)],
    "through NumPy": lambda x: x[:, : int(np.ceil(x.shape[1] / 2))] * np.float32(x.shape[1]) / np.prod(x.shape),
    "as the value of padding": lambda x: ops.pad(x, [(0, 0), (1, 0), (0, 0)], x.shape[1]),
    "as a slope": lambda x: ops.leaky_relu(x, 1 / float(x.shape[1])) + ops.elu(x, x.shape[1]),
    "as a window": lambda x: ops.max_pool(x, int(x.shape[1])) + x[:, :: x.shape[1]],
    "all but the first": lambda x: x[:, 1 - x.shape[1] :],
    "rounded half": lambda x: x * round(x.shape[1] / 2) + (7 - x.shape[1]) // 3,
    "branch on short": lambda x: x * 2 if x.shape[1] < 12 else x + 2,
    "branch on rows": lambda x: x if x.shape[0] > 2 else ops.tanh(x),
    "switched number": lambda x: x * (3 if x.shape[1] < 12 else 4),
    "branch on one step": lambda x: -x if x.shape[1] == 1 else x,
    "branch on one row": lambda x: x * (2 if x.shape[0] == 1 else 3),
    "branch on a computed size": lambda x: -x if x.shape[1] // 3 == 11 else x,
    "padded if odd": lambda x: ops.pad(x, [(0, 0), (0, 1), (0, 0)]) if x.shape[1] % 2 else x,
    "picked by a remainder": lambda x: x * (2, 5, 7)[x.shape[1] % 3],
    "three ranges": lambda x: x[:, :4] if x.shape[1] > 30 else x[:, -2:] if x.shape[1] > 9 else x.sum(1, True),
    "short loop": lambda x: sum(x[:, step] for step in range(min(x.shape[1], 3))),
}
REFUSED = {
    "branch on a plain int": lambda x: -x if int(x.shape[1]) == 77 else x,
    "half of a plain int": lambda x: x[:, : (int(x.shape[1]) + 1) // 2],
    "branch by a set": lambda x: -x if x.shape[1] in {33, 55} else x,
    "logarithm": lambda x: x * math.log(x.shape[1]),
    "loop": lambda x: sum(x[:, step] for step in range(min(x.shape[1], 5000))),
}


class Own(nbnn.Layer):
    case: str

    def build(self, x):
        return (BUILDS | REFUSED)[self.case](x)


@pytest.mark.parametrize("case", BUILDS)
def test_arithmetic_on_a_length_holds_for_every_length(case):
    assert_exports(model_of(Own(case), (None, 2)), EVERY_LENGTH)


@pytest.mark.parametrize("case", BUILDS)
def test_a_saved_layer_holds_for_every_length_and_exports(case, tmp_path):
    model = model_of(Own(case), (None, 2))
    model.save(tmp_path / "m.nbnn")
    loaded = nbnn.load(tmp_path / "m.nbnn", device="reference")
    run = runner(exported(loaded))

    for sizes in EVERY_LENGTH:
        arrays = made_up(model, *sizes)
        np.testing.assert_array_equal(loaded.predict(arrays), model.predict(arrays))
        assert_agrees(model, run, arrays)


@pytest.mark.parametrize("case", REFUSED)
def test_a_layer_that_no_graph_stands_for_is_named_and_nothing_is_written(case, tmp_path):
    model = model_of(lambda x: L.Dense(2)(Own(case, name="odd")(L.Dense(2)(x))), (None, 2))

    with pytest.raises(nbnn.FormatError, match=r'(?s)ONNX cannot express Own "odd".*fixed sizes'):
        model.export_onnx(tmp_path / "m.onnx")

    assert not list(tmp_path.iterdir())
    assert_exports(model_of(Own(case), nbnn.Input((5, 2), batch_size=2)))


def test_branches_are_followed_in_functions_and_wrappers():
    assert_exports(model_of(L.Dense(2, BUILDS["branch on one step"]), (None, 2)), EVERY_LENGTH[:3])
    assert_exports(model_of(L.TimeDistributed(Own("branch on one step")), (3, None, 2)), EVERY_LENGTH[:3])


@pytest.mark.parametrize(
    ("wire", "shape", "title"),
    [(ops.squeeze, (None, 2), "Op"), (L.CategoryEncoding(5, "one_hot"), (None,), "CategoryEncoding")],
)
def test_an_output_whose_rank_depends_on_a_size_is_refused(wire, shape, title, tmp_path):
    with pytest.raises(nbnn.FormatError, match=f"ONNX cannot express {title}.*by whether t == 1"):
        model_of(wire, shape).export_onnx(tmp_path / "m.onnx")


SLICES = np.s_[:6, -6:, -6:-1, 2:9:3, 8::-2, :-7:-1, ::-3, -7::2, :4096]


@pytest.mark.parametrize("key", SLICES, ids=str)
def test_a_slice_and_the_layer_after_it_hold_at_every_length(key, tmp_path):
    model = model_of(lambda x: [x[:, key], Own("root")(x[:, key])], (None, 2))
    model.save(tmp_path / "m.nbnn")
    loaded = nbnn.load(tmp_path / "m.nbnn", device="reference")
    from_mxnet = nbnn.load(*model.export_mxnet(tmp_path / "m"), device="reference")

    for run in (runner(exported(model)), runner(exported(loaded)), loaded.predict, from_mxnet.predict):
        for length in (3, 4, 7, 8, 13, 6000):
            (x,) = made_up(model, 1, length)
            part, scaled = run([x])
            np.testing.assert_array_equal(part, x[:, key])
            assert_close(scaled, x[:, key] / math.sqrt(x[:, key].shape[1]))


def test_a_branch_hands_its_mask_on():
    model = model_of(lambda x: L.GlobalAveragePooling1D()(Own("branch on rows")(L.Masking()(x))), (None, 2))
    run = runner(exported(model))

    for rows, function in ((1, np.tanh), (3, np.positive)):
        (x,) = made_up(model, rows, 5)
        x[:, 3:] = 0
        assert_close(run([x])[0], function(x[:, :3]).mean(1))


def test_a_crop_to_an_aspect_ratio_fits_every_map():
    assert_exports(
        model_of(L.Resizing(4, 6, crop_to_aspect_ratio=True), (None, None, 1)), [(1, 5, 17), (2, 20, 7), (1, 1, 1)]
    )


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_a_pool_that_rounds_up_fits_every_length(kind):
    attributes = {"kernel": (3,), "stride": (2,), "pool_type": kind, "pooling_convention": "full"}
    run = runner(exported(model_of(L.Operator("Pooling", attributes), (2, None))))
    pool = {"max": torch.nn.functional.max_pool1d, "avg": torch.nn.functional.avg_pool1d}[kind]

    for length in range(3, 12):
        x = np.random.default_rng(length).random((1, 2, length), np.float32)
        assert_close(run([x])[0], pool(torch.tensor(x), 3, 2, ceil_mode=True).numpy())


class Trimmed(nbnn.Layer):
    multiple: int

    def build(self, x):
        return x[:, : x.shape[1] // self.multiple * self.multiple]


@pytest.mark.parametrize("multiple", [2, 3, 4, 5])
def test_a_slice_that_cuts_nothing_at_some_lengths_cuts_at_the_others(multiple):
    assert_exports(model_of(Trimmed(multiple), (None, 1)), EVERY_LENGTH[4:])


def test_two_inputs_may_have_other_lengths():
    model = model_of(L.MultiHeadAttention(2, 2), nbnn.Input((None, 3), name="a"), nbnn.Input((None, 3), name="b"))
    written, random = exported(model), np.random.default_rng(0)

    assert [declared_shape(x) for x in written.graph.input] == [["batch", "a_axis1", 3], ["batch", "b_axis1", 3]]
    assert_agrees(model, runner(written), [random.random((2, length, 3), np.float32) for length in (1, 9)])


def test_a_mask_of_two_free_lengths_fits_or_broadcasts():
    def wire(query, value, key, mask):
        attended = L.MultiHeadAttention(2, 2)(query, value, key, attention_mask=mask, use_causal_mask=True)
        return attended + ops.mean(key, 1, True)

    model = model_of(wire, (None, 3), (None, 3), (None, 3), nbnn.Input((None, None), dtype="bool"))
    written, random = exported(model), np.random.default_rng(0)

    arrays = [random.random((2, length, 3), np.float32) for length in (4, 7, 7)]
    assert_agrees(model, runner(written), [*arrays, random.random((2, 4, 7)) < 0.7])
    assert_agrees(model, runner(written), [*arrays, random.random((2, 1, 7)) < 0.7])


def test_a_unet_that_takes_only_multiples_takes_all_of_them():
    def level(x, depth):
        x = L.Conv2D(2, 3, padding="same", activation="tanh")(x)
        return L.concatenate([x, L.Conv2DTranspose(2, 2, 2)(level(L.MaxPooling2D()(x), depth - 1))]) if depth else x

    assert_exports(model_of(lambda x: level(x, 4), (None, None, 1)), [(1, 16, 16), (2, 48, 32)])


def test_padding_that_some_sizes_do_not_need_is_kept_for_the_others():
    model = model_of(lambda x: L.UpSampling2D((3, 2))(L.AveragePooling2D(3, 3, "same")(x)), (None, None, 2))

    assert_exports(model, [(1, 34, 41), (2, 9, 8), (1, 5, 6)])


def test_a_crop_of_a_crop_may_have_nothing_left_to_cut():
    model = model_of(lambda x: L.CenterCrop(3, 4)(L.Cropping2D(((2, 0), (0, 1)))(x)), (None, None, 2))

    assert_exports(model, [(1, 5, 5), (2, 6, 9), (1, 11, 6)])


@pytest.mark.parametrize(
    "layer",
    [L.Conv1D(2, 2, 3, "same"), L.MaxPooling1D(2, 3, "same"), L.AveragePooling1D(3, 4, "same")],
    ids=lambda layer: layer.title,
)
def test_windows_with_gaps_between_them_fit_every_length(layer):
    assert_exports(model_of(layer, (None, 2)), EVERY_LENGTH)


def test_strided_windows_fit_every_length():
    def wire(x):
        return [L.Conv1D(2, 3, 2, "same")(L.MaxPooling1D(3, 2, "same")(x)), L.AveragePooling1D(4, 3, "same")(x)]

    assert_exports(model_of(wire, (None, 2)), EVERY_LENGTH)
