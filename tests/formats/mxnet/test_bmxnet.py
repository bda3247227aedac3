"""BMXNet's files. The symbols are written here from its rules, and NumPy gives the expected numbers."""

import json

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import nbnn
from nbnn import layers as L
from tests.layers.running import normal
from tests.support import assert_close

X, KERNEL, MATRIX = normal(3, 64, 3, 3), normal(64, 64, 3, 3), normal(5, 576)
CONV, DENSE = {"kernel": (3, 3), "num_filter": 64}, {"num_hidden": 5}
PAD = ("pad", "Pad", {"mode": "constant", "constant_value": -1, "pad_width": (0, 0, 0, 0, 1, 1, 1, 1)})


def sign(x):
    return np.where(x < 0, -1, 1)


def expected(fill):
    padded = np.pad(sign(X), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
    counts = (np.einsum("nihwab,oiab->nohw", sliding_window_view(padded, (3, 3), (2, 3)), sign(KERNEL)) + 576) / 2
    return (sign(counts - 288).reshape(3, -1) @ sign(MATRIX).T + 576) / 2


def files(folder, rows, arrays):
    """Each row is a name, an operator, attributes and inputs. Without inputs it reads the row before."""
    nodes = [{"op": "null", "name": name, "inputs": []} for name in ("data", *arrays)]
    last = "data"
    for name, op, attributes, *inputs in rows:
        places = [[[each["name"] for each in nodes].index(x), 0, 0] for x in inputs or [last]]
        nodes.append({"op": op, "name": name, "attrs": {k: str(v) for k, v in attributes.items()}, "inputs": places})
        last = name
    (folder / "m-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": [[len(nodes) - 1, 0, 0]]}))
    nbnn.write_params(folder / "m.params", {f"arg:{name}": array for name, array in arrays.items()})
    return folder / "m-symbol.json", folder / "m.params"


def words(values, size):
    bits = (values.reshape(len(values), -1, size) >= 0).astype(np.uint64) << np.arange(size, dtype=np.uint64)
    return bits.sum(-1).astype(f"u{size // 8}").view(f"f{size // 8}")


def assert_runs_and_packs(model, want):
    assert_array_equal(model.predict(X), want)
    packed = model.pack()
    assert_array_equal(packed.predict(X), want)
    assert not packed.float_layers()
    assert [layer.thresholds for layer in packed.layers if isinstance(layer, L.PackedSign)] == [False, True]


def test_a_gluon_export_of_bmxnet_2_becomes_quantized_layers(tmp_path):
    rows = [
        ("cancel", "_contrib_gradcancel", {"threshold": 1.3}),
        ("sign", "det_sign", {}),
        PAD,
        ("c_sign", "det_sign", {}, "c_weight"),
        ("c", "Convolution", CONV | {"no_bias": True, "pad": (0, 0)}, "pad", "c_sign"),
        ("sign2", "approx_sign", {}),
        ("d_sign", "det_sign", {}, "d_weight"),
        ("d", "FullyConnected", DENSE | {"no_bias": True}, "sign2", "d_sign"),
        ("plus", "_plus_scalar", {"scalar": 576}),
        ("half", "_div_scalar", {"scalar": 2}),
    ]

    model = nbnn.load(*files(tmp_path, rows, {"c_weight": KERNEL, "d_weight": MATRIX}), {"data": X.shape})

    assert model["cancel"].threshold == 1.3
    assert_array_equal(model.get_params()["c_weight"], KERNEL)
    assert_runs_and_packs(model, expected(-1))


def test_weights_of_several_bits_run_as_they_are_written(tmp_path):
    rows = [("round", "round_ste", {}, "d_weight"), ("d", "FullyConnected", DENSE | {"no_bias": True}, "data", "round")]

    model = nbnn.load(*files(tmp_path, rows, {"d_weight": MATRIX}), {"data": X.shape})

    assert_close(model.predict(X), X.reshape(3, -1) @ np.round(MATRIX).T)


@pytest.mark.parametrize("size", [32, 64])
@pytest.mark.parametrize("later", [False, True], ids=["with the symbol", "afterwards"])
def test_packed_files_of_bmxnet_2_load(tmp_path, size, later):
    rows = [
        PAD,
        ("c", "BinaryInferenceConvolution", CONV, "pad", "c_weight"),
        ("centre", "_minus_scalar", {"scalar": 288}),
        ("d", "BinaryInferenceFullyConnected", DENSE, "centre", "d_weight"),
    ]
    arrays = {"c_weight": words(KERNEL, size).reshape(64, -1, 3, 3), "d_weight": words(MATRIX, size).T.reshape(5, -1)}
    symbol, params = files(tmp_path, rows, arrays)

    model = nbnn.load(symbol, None if later else params, {"data": X.shape})
    if later:
        assert model.preview_params(params).fits
        model.load_params(params)

    assert_runs_and_packs(model, expected(-1))


def test_bmxnet_1_takes_the_sign_of_its_padding_too(tmp_path):
    rows = [
        ("sign", "QActivation", {"act_bit": 1}),
        ("c", "QConvolution", CONV | {"act_bit": 1, "pad": (1, 1)}, "sign", "c_weight"),
        ("centre", "_minus_scalar", {"scalar": 288}),
        ("d", "QFullyConnected", DENSE, "centre", "d_weight"),
    ]

    model = nbnn.load(*files(tmp_path, rows, {"c_weight": KERNEL, "d_weight": MATRIX}), {"data": X.shape})

    assert_runs_and_packs(model, expected(1))


def test_what_bmxnet_1_has_beyond_one_bit_is_refused_by_name(tmp_path):
    with pytest.raises(nbnn.FormatError, match='QActivation "q" cannot use act_bit=2'):
        nbnn.load(*files(tmp_path, [("q", "QActivation", {"act_bit": 2})], {}))
