"""`nbnn.load` of ONNX files."""

import os
import pickle
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest
import torch

import nbnn
from nbnn import FormatError
from nbnn import layers as L
from nbnn.formats import limits
from tests.formats.onnx import graphs
from tests.formats.onnx.checking import assert_agrees, exported, made_up, runner
from tests.formats.onnx.graphs import parsed
from tests.formats.onnx.test_layers import CASES
from tests.support import assert_close

SIZES = ((1, 5, 7), (3, 8, 4))
OWN_EXPORTS = ["Conv2D", "LSTM", "MultiHeadAttention", "Resizing", "BatchNormalization", "PackedDense"]


@pytest.fixture
def loaded(tmp_path):
    def load(written, *arguments, device="reference", **settings):
        onnx.save(written, tmp_path / "model.onnx")
        return nbnn.load(tmp_path / "model.onnx", *arguments, device=device, **settings)

    return load


def assert_like_runtime(model, written, sizes=SIZES):
    run = runner(written)
    for each in sizes:
        assert_agrees(model, run, made_up(model, *each))


@pytest.mark.parametrize("make", graphs.EVERY_GRAPH)
def test_a_graph_matches_onnx_runtime_at_any_size_saved_and_exported_too(make, loaded, tmp_path):
    model = loaded(make(), device="cpu")
    model.save(tmp_path / "model.nbnn")

    assert_like_runtime(model, make())
    assert_like_runtime(reopened := nbnn.load(tmp_path / "model.nbnn", device="reference"), make())
    assert_like_runtime(reopened, exported(model))


def test_a_saved_import_opens_without_the_onnx_package(loaded, tmp_path):
    loaded(graphs.with_functions()).save(tmp_path / "model.nbnn")
    code = "import sys; sys.modules['onnx'] = None; import nbnn; print(nbnn.load(sys.argv[1]).output_names)"

    done = subprocess.run([sys.executable, "-c", code, tmp_path / "model.nbnn"], capture_output=True, text=True)

    assert done.stdout == "['y', 'total']\n", done.stderr


def test_nodes_become_built_in_layers_that_can_be_edited(loaded):
    model = loaded(graphs.convolutional())

    model["head.Gemm"].configure(units=7)

    assert [type(layer) for layer in model.layers[1:3]] == [L.Conv2D, L.BatchNormalization]
    assert [layer.name for layer in model.layers[1:3]] == ["body.0.Conv", "body.1.Norm"]
    assert not any(isinstance(layer, L.OnnxOperator) for layer in model.layers)
    assert (model.output_names, model.output.shape) == (["scores"], (None, 7))


def test_shapes_make_no_layers_and_spelt_out_layers_are_found(loaded):
    titles = [layer.title for layer in loaded(graphs.attending()).layers]

    assert {"LayerNormalization", "Dense", "Activation"} <= set(titles)
    assert not {"Shape", "Concat", "Sqrt", "Erf"} & set(titles)


def test_weights_train_but_sizes_numbers_and_masks_do_not(loaded):
    model, ids = loaded(graphs.attending()), np.random.default_rng(0).integers(9, size=(16, 5))
    before = model.get_params()

    run = model.fit(ids, ids, loss="cross_entropy", optimizer=nbnn.optimizers.Adam(0.05), epochs=9)
    run.wait()

    assert before.keys() == {"table", "positions", "gamma", "beta", "weight", "bias"}
    assert not any(np.array_equal(before[name], each) for name, each in model.get_params().items())
    assert run.history["loss"][-1] < run.history["loss"][0] / 2


def test_running_statistics_are_state(loaded):
    owned = loaded(graphs.convolutional()).named_parameters()

    assert [name for name, each in owned.items() if each.parameter.kind == "state"] == ["mean", "variance"]


def test_inputs_whose_sizes_share_a_name_may_still_differ(loaded):
    written = parsed("""g (float[n, t] a, float[n, t] b) => (float[n, t] y) {
        length = Shape <start = 1> (b)
        factor = Cast <to = 1> (length)
        y = Mul (a, factor)
    }""")

    assert loaded(written).predict([np.ones((1, 2)), np.ones((1, 5))]).tolist() == [[5, 5]]


def test_a_branch_on_a_free_size_holds_on_both_sides(loaded):
    written = parsed("""g (float[n, t] x) => (float[n, u] y) <int64[1] six = {6}> {
        length = Shape <start = 1> (x)
        is_long = Greater (length, six)
        z = If <then_branch = yes () => (float[n, u] r) { r = Concat <axis = 1> (x, x) },
                else_branch = no () => (float[n, u] s) { s = Neg (x) }> (is_long)
        count = If <then_branch = yes () => (int64[1] a) { a = Identity (six) },
                    else_branch = no () => (int64[1] b) { b = Shape <start = 1> (z) }> (is_long)
        new = Shape <start = 1> (z)
        total = Add (new, count)
        factor = Cast <to = 1> (total)
        y = Mul (z, factor)
    }""")

    assert_like_runtime(model := loaded(written), written)
    assert_like_runtime(model, exported(model))


def test_a_branch_on_a_free_size_to_another_rank_is_refused(loaded):
    model = loaded(
        parsed("""g (float[n, t] x) => (float[] y) <int64[1] one = {1}> {
            length = Shape <start = 1> (x)
            is_one = Equal (length, one)
            y = If <then_branch = yes () => (float[n] r) { r = ReduceSum <keepdims = 0> (x, one) },
                    else_branch = no () => (float[n, t] s) { s = Identity (x) }> (is_one)
        }""")
    )

    with pytest.raises(nbnn.ShapeError, match="rank depends on a free size"):
        model.require_runnable()


def test_an_empty_slice_may_be_joined_to_the_rest(loaded):
    written = parsed("""g (float[n, 4] x) => (float[n, 4] y) <int64[1] four = {4}, int64[1] one = {1}> {
        rest = Slice (x, four, four, one)
        y = Concat <axis = 1> (x, rest)
    }""")

    assert_like_runtime(loaded(written), written)


def test_random_numbers_are_new_at_each_call(loaded):
    model = loaded(
        parsed("g (float[n, t] x) => (float[n, t] y) { y = RandomNormalLike <mean = 3.0, scale = 2.0> (x) }")
    )

    first, second = (model.predict(np.zeros((4, 2500))) for _ in range(2))

    assert (first.mean(), first.std(), (first - second).std()) == pytest.approx((3, 2, 8**0.5), abs=0.1)


def test_its_code_builds_it_again(loaded):
    model, made = loaded(graphs.attending()), {}

    exec(model.to_code(), made)
    made["model"].device = "reference"
    made["model"].set_params(model.get_params())

    assert_like_runtime(made["model"], graphs.attending())


def test_a_dense_layer_after_a_channels_last_map_keeps_the_order_of_its_weights(loaded):
    text = "g (float[n, 2, 3, 4] x) => (float[n, 5] y) { t = Transpose <perm = [0, 2, 3, 1]> (x) f = Flatten (t) "
    written = parsed(text + "y = MatMul (f, w) }", w=(24, 5))

    assert_like_runtime(loaded(written), written)


def test_softmax_before_opset_13_takes_in_the_later_axes(loaded):
    written = parsed("g (float[n, 2, 3] x) => (float[n, 2, 3] y) { y = Softmax (x) }", 11)

    assert_like_runtime(loaded(written), written)


def test_an_index_out_of_range_is_an_error_as_in_onnx_runtime(loaded):
    written = parsed("g (int64[n] i) => (float[n, 2] y) { j = Neg (i) y = Gather (table, j) }", table=(3, 2))

    model = loaded(written)

    assert model.predict(np.array([3, -2])).shape == (2, 2)
    for wrong in (4, -3):
        with pytest.raises(nbnn.DataError, match="out of range"):
            model.predict(np.array([3, wrong]))


@pytest.mark.parametrize("case", CASES if os.environ.get("NBNN_ONNX_DEVICE") else OWN_EXPORTS)
def test_an_export_of_nbnn_comes_back(case, loaded):
    model = CASES[case]()

    again = loaded(exported(model))

    assert (again.input_names, again.output_names) == (model.input_names, model.output_names)
    for arrays in (made_up(model, 1, 9, 12), made_up(model, 3, 16, 7)):
        assert_agrees(model, lambda x: again.predict(x) if again.outputs[1:] else [again.predict(x)], arrays)


def test_the_classes_of_an_export_come_back(loaded):
    model = nbnn.Sequential([nbnn.Input((3,)), L.Dense(2)])
    model.classes = ["no", "yes"]

    assert list(loaded(exported(model)).classes) == ["no", "yes"]


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True)
        self.gru = torch.nn.GRU(8, 2, batch_first=True)
        self.norms = torch.nn.Sequential(torch.nn.LayerNorm(2), torch.nn.LayerNorm(2))

    def forward(self, x):
        y = self.norms(self.gru(self.lstm(x)[0])[0]).transpose(1, 2)
        return torch.nn.functional.interpolate(torch.nn.functional.pad(y, (1, 2), "replicate"), scale_factor=1.5)


def test_a_file_from_pytorch_has_its_results_and_its_parameters(tmp_path):
    torch.manual_seed(0)
    module, axes = Recurrent().eval(), {"input_names": ["x"], "dynamic_axes": {"x": [0, 1]}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, torch.ones(1, 5, 3), tmp_path / "m.onnx", dynamo=False, **axes)
    model, x = nbnn.load(tmp_path / "m.onnx", device="reference"), torch.randn(2, 7, 3)

    assert_close(model.predict(x), module(x).detach().numpy())
    assert model.count_params() == sum(each.numel() for each in module.parameters())


def test_one_error_lists_all_that_is_unknown_and_the_graph_draws(loaded, caplog):
    model = loaded(
        parsed(
            """g (float[n, 4] x, int64[2] sizes) => (float[n, 2] y) {
                ["shaping"] a = Reshape (x, sizes)
                ["finding"] b = NonZero (a)
                c = MatMul (b, w)
                ["odd"] y = own.Odd <how = "so"> (c)
            }""",
            w=(4, 2),
        )
    )

    with pytest.raises(nbnn.ShapeError) as caught:
        model.predict([np.ones((1, 4)), np.ones(2)])

    assert str(caught.value).splitlines()[1:] == [
        '  The node "shaping": Reshape needs its shape before data arrives, but the graph takes that from data.',
        '  The node "finding" has the operator NonZero, which nbnn does not know.',
        '  The node "odd" has the operator own.Odd, which nbnn does not know.',
    ]
    assert "own.Odd" in model.to_graphviz().source
    assert 'params={"sizes": value}' in caplog.text
    assert "NonZero" in caplog.text


def test_a_graph_that_cannot_run_is_saved_with_its_weights(loaded, tmp_path):
    model = loaded(
        parsed("g (float[n, 4] x) => (float[n, 2] y) { a = own.Odd (x, u) y = MatMul (a, w) }", u=(3,), w=(4, 2))
    )

    model.save(tmp_path / "model.nbnn")

    np.testing.assert_equal(dict(nbnn.load(tmp_path / "model.nbnn").get_params()), dict(model.get_params()))
    assert model.count_params() == 11


def test_a_frozen_import_keeps_its_weights_under_a_new_head(loaded):
    body = loaded(graphs.convolutional())
    body.trainable, before = False, body.get_params()
    model = nbnn.Model(body.input, L.Dense(2)(L.GlobalMaxPooling2D()(body["MaxPool"].output)), device="reference")

    model.fit(made_up(model, 8, 6, 6)[0], [0, 1] * 4, loss="cross_entropy").wait()

    assert model.count_params() == 76 + 16 + 10
    np.testing.assert_equal(dict(body.get_params()), dict(before))


def test_an_input_of_text_or_without_a_shape_still_draws(loaded):
    model = loaded(parsed("g (string[n] words, float[] x) => (float[n] y) { y = own.Odd (words, x) }"))

    with pytest.raises(nbnn.ShapeError, match=r"type string(.|\n)*input_shapes=(.|\n)*own\.Odd"):
        model.require_runnable()


def test_params_fix_an_input_and_input_shapes_a_size(loaded):
    written = parsed("g (float[n, t] x, int64[2] sizes) => (float[a, b] y) { y = Reshape (x, sizes) }")

    model = loaded(written, {"sizes": [-1, 3]}, {"x": (2, 6)})

    assert (model.input_names, model.output.shape) == (["x"], (4, 3))


def with_external_data(folder, location=None):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(graphs.convolutional(), path, save_as_external_data=True, location="weights.data", size_threshold=0)
    written = onnx.load(path, load_external_data=False)
    written.graph.initializer[0].external_data[0].value = location or "weights.data"
    path.write_bytes(written.SerializeToString())
    return path


def test_external_data_is_read_also_through_the_links_of_a_cache(tmp_path):
    with_external_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.data"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)

    for folder in ("blobs", "snapshot"):
        assert_like_runtime(nbnn.load(tmp_path / folder / "model.onnx", device="reference"), graphs.convolutional())


@pytest.mark.parametrize("location", ["../other.data", "{folder}/other.data", "link.data"])
def test_external_data_stays_inside_the_folder(location, tmp_path):
    (tmp_path / "other.data").write_bytes(bytes(1000))
    path = with_external_data(tmp_path / "model", location.format(folder=tmp_path))
    (tmp_path / "model" / "link.data").symlink_to(tmp_path / "other.data")

    with pytest.raises(FormatError, match="outside the model's folder"):
        nbnn.load(path)


def test_external_data_that_is_short_or_missing_is_named(tmp_path):
    path = with_external_data(tmp_path)

    (tmp_path / "weights.data").write_bytes(bytes(100))
    with pytest.raises(FormatError, match=r'"kernel" lies in "weights\.data", which does not hold 288 bytes'):
        nbnn.load(path)
    (tmp_path / "weights.data").unlink()
    with pytest.raises(FormatError, match="is missing"):
        nbnn.load(path)


@pytest.mark.parametrize(
    ("limit", "message"), [("LAYERS", "0 nodes"), ("ARRAYS", "0 arrays"), ("TRACE_DEPTH", "0 deep")]
)
def test_the_limits_of_files_apply(limit, message, loaded, monkeypatch):
    monkeypatch.setattr(limits, limit, 0)

    with pytest.raises(FormatError, match=f"more than {message}"):
        loaded(graphs.with_functions())


def test_a_later_opset_is_refused(loaded):
    with pytest.raises(FormatError, match="opset 99"):
        loaded(parsed("g (float[n] x) => (float[n] y) { y = Neg (x) }", 99))


class Marking:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize(
    "write",
    [
        torch.save,
        lambda x, path: torch.save(x, path, _use_new_zipfile_serialization=False),
        lambda x, path: path.write_bytes(pickle.dumps(x)),
    ],
)
def test_a_pickle_is_not_loaded_and_the_error_says_what_to_do(write, tmp_path):
    write(Marking(tmp_path / "ran"), tmp_path / "model.pt")

    with pytest.raises(FormatError, match=r"could run code(.|\n)*nbnn\.from_torch"):
        nbnn.load(tmp_path / "model.pt")

    assert not (tmp_path / "ran").exists()
