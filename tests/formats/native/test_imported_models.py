"""MXNet's graphs, opened with `load`, go through `.nbnn` files and configs like any other model."""

import json

import numpy as np
import pytest
from numpy.testing import assert_equal

import nbnn
from nbnn import FormatError, ShapeError
from nbnn.backends.selection import choose
from tests.formats.models import outline
from tests.formats.mxnet.symbols import execute, symbol
from tests.support import CORPUS, assert_close

REFERENCE = choose("reference").device
CASES = sorted(path.parent.name for path in (CORPUS / "graphs").glob("*/case.npz"))


def saved_and_loaded(model, folder, **arguments):
    model.save(folder / "m.nbnn")
    return nbnn.load(folder / "m.nbnn", device="reference", **arguments)


def written(folder, document):
    (folder / "m-symbol.json").write_text(json.dumps(document))
    return folder / "m-symbol.json"


@pytest.mark.parametrize("shapes_known", ["at first", "at last"])
@pytest.mark.parametrize("case", CASES)
def test_a_graph_of_the_corpus_round_trips(case, shapes_known, tmp_path):
    folder = CORPUS / "graphs" / case
    inputs = {key[3:]: array for key, array in np.load(folder / "case.npz").items() if key.startswith("in:")}
    shapes = {name: array.shape for name, array in inputs.items()}
    files = (folder / "model-symbol.json", folder / "model-0000.params")
    model = nbnn.load(*files, shapes)
    saved = model if shapes_known == "at first" else nbnn.load(*files)

    other = saved_and_loaded(saved, tmp_path, input_shapes=None if saved is model else shapes)

    assert outline(other) == outline(saved)
    assert (other.label_names, [y.shape for y in other.outputs]) == (
        model.label_names,
        [y.shape for y in model.outputs],
    )
    assert_equal(other.get_params(), model.get_params())
    assert_equal(*(vars(execute(REFERENCE, each, inputs, training=True)) for each in (other, model)))


def test_a_graph_without_shapes_or_weights_takes_both_later(tmp_path):
    document = symbol(("FullyConnected", "fc", "data w b", {"num_hidden": 2}))
    document["nodes"][1] |= {"name": "fc_weight", "attrs": {"__lr_mult__": "0.5", "__wd_mult__": "0"}}
    document["nodes"][2]["name"] = "fc_bias"

    model = nbnn.from_config(json.dumps(nbnn.load(written(tmp_path, document)).to_config()))
    model.set_params({"fc_weight": [[1, 2, 3], [4, 5, 6]], "fc_bias": [1, 0]})
    other = saved_and_loaded(model, tmp_path, input_shapes={"data": (1, 3)})

    assert_close(other.predict(np.ones((2, 3))), [[7, 15]] * 2)
    weight = other.named_parameters()["fc_weight"].parameter
    assert (weight.lr_mult, weight.wd_mult) == (0.5, 0)


def test_an_unknown_operator_is_kept_with_its_attributes_and_weights(tmp_path):
    nodes = [("Mystery", "odd", "data odd_weight", {"$depth": "(1, 2)"}), ("relu", "act", "odd:1", {})]
    params = {"arg:odd_weight": np.float32([1, 2])}
    model = nbnn.load(written(tmp_path, symbol(*nodes)), params, {"data": (1, 3)})

    other = saved_and_loaded(model, tmp_path)

    assert other["odd"].attributes == {"$depth": "(1, 2)"}
    assert_equal(other.get_params(), {"odd_weight": [1, 2]})
    with pytest.raises(ShapeError, match="operator Mystery"):
        other.predict(np.ones((1, 3)))


@pytest.mark.parametrize("text", ["", "{", '{"nodes": 3}', "\x00" * 20, "7"])
def test_a_file_that_is_none_of_the_three_is_refused_by_name(text, tmp_path):
    (tmp_path / "m.json").write_text(text)

    with pytest.raises(FormatError, match=r"m\.json"):
        nbnn.load(tmp_path / "m.json")
