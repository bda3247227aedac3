"""Free sizes stay free, or the layer that cannot keep them so is named."""

import math

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn import ops
from tests.formats.onnx.checking import assert_agrees, assert_exports, declared_shape, exported, model_of, runner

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
}
REFUSED = {
    "branch on short": lambda x: x * 2 if x.shape[1] < 12 else x + 2,
    "branch on long": lambda x: x if x.shape[1] < 1000 else -x,
    "branch on rows": lambda x: x if x.shape[0] > 4 else ops.tanh(x),
    "switched number": lambda x: x * (3 if x.shape[1] < 12 else 4),
    "branch on one step": lambda x: -x if x.shape[1] == 1 else x,
    "branch on one row": lambda x: x * (2 if x.shape[0] == 1 else 3),
    "branch on a computed size": lambda x: -x if x.shape[1] // 3 == 111 else x,
    "branch beyond the samples": lambda x: x * min(x.shape[1], 50_000),
    "branch by a set": lambda x: -x if x.shape[1] in {1, 7} else x,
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


@pytest.mark.parametrize("case", REFUSED)
def test_a_layer_that_no_graph_stands_for_is_named_and_nothing_is_written(case, tmp_path):
    model = model_of(lambda x: L.Dense(2)(Own(case, name="odd")(L.Dense(2)(x))), (None, 2))

    with pytest.raises(nbnn.FormatError, match=r'(?s)ONNX cannot express Own "odd".*fixed sizes'):
        model.export_onnx(tmp_path / "m.onnx")

    assert not list(tmp_path.iterdir())
    assert_exports(model_of(Own(case), nbnn.Input((5, 2), batch_size=2)))


def test_unseen_branches_are_found_in_functions_wrappers_and_built_in_ops(tmp_path):
    branch = REFUSED["branch on one step"]
    for wire, shape, title in [
        (L.Dense(2, branch), (None, 2), "Dense"),
        (L.TimeDistributed(Own("branch on one step")), (3, None, 2), "TimeDistributed"),
        (ops.squeeze, (None, 2), "Op"),
        (L.CategoryEncoding(5, "one_hot"), (None,), "CategoryEncoding"),
    ]:
        with pytest.raises(nbnn.FormatError, match=f"ONNX cannot express {title}"):
            model_of(wire, shape).export_onnx(tmp_path / "m.onnx")


def test_a_branch_on_a_computed_size_is_not_saved_either(tmp_path):
    with pytest.raises(nbnn.FormatError, match="other steps"):
        model_of(Own("branch on a computed size"), (None, 2)).save(tmp_path / "m.nbnn")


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


def test_only_the_lengths_that_must_be_equal_are_taken_for_one():
    def wire(query, value, key, mask):
        attended = L.MultiHeadAttention(2, 2)(query, value, key, attention_mask=mask, use_causal_mask=True)
        return attended + ops.mean(key, 1, True)

    model = model_of(wire, (None, 3), (None, 3), (None, 3), nbnn.Input((None, None), dtype="bool"))
    written, random = exported(model), np.random.default_rng(0)

    arrays = [random.random((2, length, 3), np.float32) for length in (4, 7, 7)]
    assert_agrees(model, runner(written), [*arrays, random.random((2, 4, 7)) < 0.7])
    assert declared_shape(written.graph.input[3]) == ["batch", "input1_axis1", "input2_axis1"]


def test_a_unet_that_takes_only_multiples_takes_all_of_them():
    def level(x, depth):
        x = L.Conv2D(2, 3, padding="same", activation="tanh")(x)
        return L.concatenate([x, L.Conv2DTranspose(2, 2, 2)(level(L.MaxPooling2D()(x), depth - 1))]) if depth else x

    assert_exports(model_of(lambda x: level(x, 4), (None, None, 1)), [(1, 16, 16), (2, 48, 32)])


def test_sizes_that_need_no_padding_are_not_the_only_ones_sampled():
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
