"""What the exported files hold, and when none are written."""

import json

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.backends.selection import choose
from nbnn.errors import FormatError, ShapeError
from nbnn.formats.mxnet.export.rules import RULES
from tests.formats.mxnet.export.models import example
from tests.formats.mxnet.symbols import assert_as_recorded, model_of, open_case, symbol
from tests.formats.mxnet.test_corpus import CASES
from tests.support import CORPUS, assert_close


def exported_nodes(model, folder):
    symbol_path, _ = model.export_mxnet(folder / "net")
    return {node["name"]: node for node in json.loads(symbol_path.read_text())["nodes"]}


def small():
    return nbnn.Sequential([nbnn.Input((3,)), L.Dense(2)], seed=0)


def test_a_merge_of_half_precision_tensors_is_not_rounded_in_the_export(tmp_path):
    a, b = nbnn.Input((1,), name="a"), nbnn.Input((1,), name="b")
    model = nbnn.Model([a, b], L.Add()([a.astype("float16"), b.astype("float16")]), device="reference")
    x = [np.full((1, 1), 2048, np.float32), np.ones((1, 1), np.float32)]

    again = nbnn.load(*model.export_mxnet(tmp_path / "net"), device="reference")

    assert model.predict(x).item() == again.predict(x).item() == 2049  # Which float16 cannot hold.


def test_the_files_are_named_as_mxnet_expects(tmp_path):
    paths = small().export_mxnet(str(tmp_path / "net.v2"), epoch=12)

    assert paths == (tmp_path / "net.v2-symbol.json", tmp_path / "net.v2-0012.params")
    assert set(tmp_path.iterdir()) == set(paths)


def test_a_channels_last_classifier_is_transposed_once(tmp_path):
    operators = [node["op"] for node in exported_nodes(example("classifier")[0], tmp_path).values()]

    assert operators.count("transpose") == 1
    assert not {"SwapAxis", "take"} & set(operators)


def test_the_checkpoint_is_the_one_that_save_params_writes(tmp_path):
    model, _ = example("classifier")
    model.save_params(tmp_path / "saved.params")

    _, params = model.export_mxnet(tmp_path / "net")

    np.testing.assert_equal(dict(nbnn.read_params(params)), dict(nbnn.read_params(tmp_path / "saved.params")))


def test_frozen_layers_stay_frozen(tmp_path):
    nodes = exported_nodes(example("frozen")[0], tmp_path)

    assert nodes["conv1_weight"]["attrs"]["__lr_mult__"] == nodes["bn1_gamma"]["attrs"]["__lr_mult__"] == "0"
    assert "__lr_mult__" not in nodes["dense1_weight"]["attrs"]
    assert [nodes[name]["attrs"]["use_global_stats"] for name in ("bn1", "bn2")] == ["True", "False"]


@pytest.mark.parametrize("case", CASES)
def test_an_exported_graph_keeps_its_gradients_and_states(case, tmp_path):
    folder = CORPUS / "graphs" / case
    network, _, recorded = open_case(folder)
    np.savez(tmp_path / "case.npz", **recorded)

    nbnn.Model(network.inputs, network.outputs).export_mxnet(tmp_path / "model")

    assert_as_recorded(choose("reference").device, tmp_path)


@pytest.mark.parametrize("name", ["flattened_maps", "free_length", "function_as_activation"])
def test_custom_layers_export_from_a_file_without_their_code(name, tmp_path):
    model, (arrays, _) = example(name)
    model.save(tmp_path / "net.nbnn")

    paths = nbnn.load(tmp_path / "net.nbnn").export_mxnet(tmp_path / "net")

    for got, want in zip(nbnn.load(*paths, device="reference").predict(arrays), model.predict(arrays), strict=True):
        assert_close(got, want)


def test_an_export_waits_for_the_run(tmp_path):
    model, random = small(), np.random.default_rng(0)
    run = model.fit(random.normal(size=(64, 3)), random.normal(size=(64, 2)), loss="mse", epochs=20)

    _, params = model.export_mxnet(tmp_path / "net")

    run.wait()
    np.testing.assert_array_equal(nbnn.read_params(params)["arg:dense1_weight"], model.get_params()["dense1_weight"])


def test_every_op_but_the_random_ones_and_loops_has_a_rule():
    without = {"random_uniform", "fold_in", "custom_gradient", "scan", "cumsum"}

    assert ops.BY_NAME.keys() - ops.COMPOSED - RULES.keys() == without


class Noisy(nbnn.Layer):
    def build(self, x):
        return x + ops.random_uniform(self.random_key(), x.shape)


class FirstHalf(nbnn.Layer):
    def build(self, x):
        return x[:, : (x.shape[1] + 1) // 2]


class Rounding(nbnn.Layer):
    def build(self, x):
        return x * int(x.shape[1] * 0.7)  # 62 at a length of 90, and 63 in float32.


class Branching(nbnn.Layer):
    def build(self, x):
        return x if x.shape[1] > 4096 else -x


@pytest.mark.parametrize(
    ("layer", "problem"),
    [
        (Noisy(name="odd"), "random numbers"),
        (Rounding(name="odd"), "float32 rounds otherwise"),
        (Branching(name="odd"), "whether t <= 4096"),
        (FirstHalf(name="odd"), "sizes that vary"),
        (L.Operator("Pooling", {"kernel": (2,), "pooling_convention": "same"}, name="odd"), "pooling_convention"),
    ],
)
def test_what_mxnet_cannot_express_is_refused_by_layer(layer, problem, tmp_path):
    model = nbnn.Sequential([nbnn.Input((None, 4)), layer])

    with pytest.raises(FormatError, match=f'"odd".*{problem}'):
        model.export_mxnet(tmp_path / "net")

    assert not list(tmp_path.iterdir())


def test_an_unknown_operator_is_refused_by_node(tmp_path):
    model = model_of(symbol(("Mystery", "odd", "data", {})), input_shapes={"data": (1, 3)})

    with pytest.raises(ShapeError, match='"odd" has the operator Mystery'):
        model.export_mxnet(tmp_path / "net")

    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("names", [("net-symbol.json", "net-0000.params"), ("net-0000.params", "net-symbol.json")])
def test_neither_file_changes_if_one_cannot_be_written(names, tmp_path):
    blocked, other = (tmp_path / name for name in names)
    blocked.mkdir()
    other.write_text("before")

    with pytest.raises(IsADirectoryError):
        small().export_mxnet(tmp_path / "net")

    assert other.read_text() == "before"
    assert set(tmp_path.iterdir()) == {blocked, other}


@pytest.mark.parametrize("epoch", [-1, 1.5, "3"])
def test_an_epoch_is_a_count(epoch, tmp_path):
    with pytest.raises(ValueError, match="epoch must be an integer"):
        small().export_mxnet(tmp_path / "net", epoch)
