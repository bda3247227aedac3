import base64
import io
import json

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import nbnn
from nbnn import layers as L
from nbnn.formats.weights.array_file import ArrayFile
from nbnn.server import drawing, tables
from tests.support import DATA


def spreads_of(path):
    file, spreads = ArrayFile(path), []
    while len(spreads) < len(file.records):
        spreads += tables.measured(file, len(spreads))["spreads"]
    return dict(zip(file.records, spreads, strict=True))


def compared(folder, mine, theirs):
    nbnn.write_params(folder / "a.params", mine)
    nbnn.write_params(folder / "b.params", theirs)
    files, rows, total = (ArrayFile(folder / "a.params"), ArrayFile(folder / "b.params")), [], 1
    while len(rows) < total:
        batch = tables.differences(*files, len(rows))
        rows, total = rows + batch["rows"], batch["total"]
    return {row.pop("name"): row for row in rows}


@pytest.mark.parametrize("path", sorted(DATA.glob("conformance/params/*.params")), ids=lambda path: path.stem)
def test_every_kind_of_array_has_numpys_range_a_picture_and_no_difference_from_itself(path):
    arrays = nbnn.read_params(path)
    listed, spreads = tables.listed(path), spreads_of(path)

    for (name, spread), array in zip(
        spreads.items(), arrays.values() if isinstance(arrays, dict) else arrays, strict=True
    ):
        values = np.asarray([] if array is None else array.toarray() if hasattr(array, "toarray") else array, float)
        finite = values[np.isfinite(values)].tolist()
        assert (spread["low"], spread["high"]) == (min(finite, default=None), max(finite, default=None))
        assert (spread["nans"], spread["infinities"]) == (np.isnan(values).sum(), np.isinf(values).sum())
        picture = drawing.answer(path, {"kind": "picture", "version": listed["version"], "name": name})
        assert picture["kind"] == ("pictured" if values.size else "refused"), picture
    differences = tables.differences(ArrayFile(path), ArrayFile(path), 0)
    assert not any(row["changed"] for row in differences["rows"])
    json.dumps([listed, spreads, differences], allow_nan=False)


def test_safetensors_of_other_tools_are_read_across_pieces_and_unknown_types_are_listed(tmp_path):
    long = torch.zeros(2**21 + 5, dtype=torch.bfloat16)
    long[[0, 2**20, -1]] = torch.tensor([float("nan"), -3, 7], dtype=torch.bfloat16)
    safetensors.torch.save_file(
        {"long": long, "odd": torch.ones(4).to(torch.float8_e4m3fn)}, tmp_path / "a.safetensors"
    )

    spreads = spreads_of(tmp_path / "a.safetensors")

    assert spreads["long"] == {"low": -3, "high": 7, "nans": 1, "infinities": 0, "remark": None}
    assert spreads["odd"]["remark"] == "nbnn cannot read values of type f8_e4m3."


def test_a_comparison_pairs_names_past_prefixes_and_counts_zero_as_positive(tmp_path):
    one = np.ones(1, np.float32)
    mine = {"arg:w": np.float32([3, -4, 0, 0]), "mine": one, "grown": one}
    theirs = {"w": np.float32([3, 4, -6, 0]), "theirs": one, "grown": np.ones(2, np.float32)}

    rows = compared(tmp_path, mine, theirs)

    assert rows.pop("arg:w") == {"remark": None, "size": 4, "changed": 2, "sign_flips": 2, "largest": 8, "relative": 2}
    assert {name: row["remark"] for name, row in rows.items()} == {
        "mine": "only in this file",
        "grown": "(1,) here, (2,) in the other file",
        "theirs": "only in the other file",
    }


def test_a_model_with_one_changed_bit_fails_its_checksum_and_one_cut_short_does_not_open(tmp_path):
    path = tmp_path / "m.nbnn"
    nbnn.Sequential([nbnn.Input((4,)), L.Dense(2)]).save(path)
    ArrayFile(path).verify()
    whole = path.read_bytes()

    path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(nbnn.FormatError, match="checksum"):
        ArrayFile(path).verify()
    for length in (0, 5, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(nbnn.FormatError, match="Cannot read"):
            ArrayFile(path)


def picture_of(folder, array):
    nbnn.write_params(path := folder / "a.params", {"w": array})
    return drawing.answer(path, {"kind": "picture", "version": tables.version_of(path), "name": "w"})


def test_the_picture_of_a_large_array_loses_no_outlier_and_no_nan(tmp_path):
    array = np.random.default_rng(0).normal(0, 0.02, (1500, 1500)).astype(np.float32)
    array[777, 1001], array[3, 5] = 50, np.nan

    picture = picture_of(tmp_path, array)

    figure, finite = picture["figure"], array[np.isfinite(array)].astype(float)
    mean, deviation, nans = (part.split() for part in figure["summary"].split(" · "))
    assert figure["counts"] == np.histogram(finite, 40)[0].tolist()
    assert (figure["high"], picture["limit"], nans) == ("50", "50", ["1", "NaN"])
    assert [float(mean[1]), float(deviation[1])] == pytest.approx([finite.mean(), finite.std()], rel=5e-3)
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture["heat_map"]))))
    assert [pixels[777 // 6, 1001 // 6].tolist(), pixels[0, 0].tolist()] == [[200, 70, 0], [170, 0, 200]]


@pytest.mark.parametrize(
    ("values", "ends"),
    [([0.996, 1.004], ["0.996", "1.004"]), ([0, 12345.6], ["0", "12,346"]), ([1e-7, 3e20], ["1e-7", "3e20"])],
)
def test_the_ends_of_a_histogram_can_be_read_and_told_apart(tmp_path, values, ends):
    figure = picture_of(tmp_path, np.float32(values))["figure"]

    assert [figure["low"], figure["high"]] == ends


def test_the_heat_map_of_binary_weights_shows_the_commoner_sign(tmp_path):
    picture = picture_of(tmp_path, np.float32([-1, -1, 1] * 128 + [-1, 1, 1] * 128))

    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture["heat_map"]))))
    assert pixels[0].tolist() == [[0, 90, 160]] * 128 + [[200, 70, 0]] * 128


def test_a_model_and_its_weights_do_not_differ(tmp_path):
    model = nbnn.Sequential([nbnn.Input((4,)), L.Dense(3), L.Dropout(0.5), L.BatchNormalization()])
    model.save(tmp_path / "a.nbnn")
    model.save_params(tmp_path / "a.params")
    files = [ArrayFile(tmp_path / name) for name in ("a.nbnn", "a.params")]
    assert len(files[0].records) > len(files[1].records)

    for pair in (files, files[::-1]):
        rows = tables.differences(*pair, 0)["rows"]
        assert [(row["changed"], row["remark"]) for row in rows] == [(0, None)] * 6


def test_packed_weights_are_read_as_bits_where_the_symbol_beside_them_says_so(tmp_path):
    attributes = {"num_hidden": "2", "no_bias": "True"}
    layer = {"op": "BinaryInferenceFullyConnected", "name": "fc", "attrs": attributes, "inputs": [[0, 0, 0], [1, 0, 0]]}
    nodes = [*({"op": "null", "name": name, "inputs": []} for name in ("data", "fc_weight")), layer]
    (tmp_path / "m-symbol.json").write_text(json.dumps({"nodes": nodes, "arg_nodes": [0, 1], "heads": [[2, 0, 0]]}))
    words = np.uint32([[0xFFFFFFFF], [1]]).view(np.float32)
    nbnn.write_params(path := tmp_path / "m-0000.params", {"arg:fc_weight": words})

    picture = drawing.answer(path, {"kind": "picture", "version": tables.version_of(path), "name": "arg:fc_weight"})

    assert spreads_of(path)["arg:fc_weight"] == {"low": -1, "high": 1, "nans": 0, "infinities": 0, "remark": None}
    assert list(filter(None, picture["figure"]["counts"])) == [31, 33]
