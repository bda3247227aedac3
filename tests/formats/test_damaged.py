"""Files that are damaged, odd or far too large."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import nbnn
from nbnn import DeviceError, FormatError, Input, Sequential
from nbnn import layers as L
from nbnn.formats import limits
from nbnn.formats.sparse import RowSparseArray
from tests.formats import models
from tests.formats.mutations import places
from tests.formats.mxnet.symbols import symbol
from tests.support import DATA

READERS = ["config", "model", "symbol", "keras", "keras_zoo", "onnx", "params", "weights", "run"]
RELU = symbol(("relu", "é", "data", {}))


@pytest.mark.skipif(sys.platform == "win32", reason="needs caps on memory and time")
@pytest.mark.wide
def test_damage_gives_a_format_error_or_a_model_that_works():
    count = os.environ.get("NBNN_FUZZ_CASES", "80")
    command = [sys.executable, "-m", "tests.formats.fuzzing", ",".join(READERS), "0", count]

    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert done.stdout.splitlines() == [f"{name}: {count} cases" for name in READERS], done.stderr


def noisy_config():
    config = Sequential([Input((3,)), models.Noisy()]).to_config()
    return config, config["layers"][0]["traced"]


def test_a_damaged_trace_of_another_mode_is_found_on_loading():
    config, traced = noisy_config()
    (frozen,) = (each for each in traced["cases"][0]["traces"] if each["modes"] == ["frozen training"])
    frozen["steps"][-1]["args"][0] = {"$value": 999}

    with pytest.raises(FormatError, match='the frozen training trace of "noisy"'):
        nbnn.from_config(config)


@pytest.mark.parametrize("outputs", [[], [2], [{"$value": 999}]])
def test_a_damaged_gradient_rule_is_found_on_loading(outputs):
    config, traced = noisy_config()
    rule = next(container[key] for container, key in places(traced) if key == "$rule")
    rule["outputs"] = outputs

    with pytest.raises(FormatError, match='trace of "noisy"'):
        nbnn.from_config(config)


def test_the_shown_settings_of_a_traced_layer_must_be_an_object():
    config, traced = noisy_config()
    traced["settings"] = {"$input": 9}

    with pytest.raises(FormatError, match="settings must be an object"):
        nbnn.from_config(config)


def test_an_op_on_what_is_no_tensor_is_found_on_loading():
    with pytest.raises(FormatError, match="relu"):
        nbnn.from_config("3", [{"class": "Op", "op": "relu", "args": [[1, 2]], "kwargs": {}}])


def test_half_a_character_is_no_name(tmp_path):
    (tmp_path / "symbol.json").write_text(json.dumps(symbol(("relu", "\ud800", "data", {}))))

    with pytest.raises(FormatError, match="surrogates"):
        nbnn.load(tmp_path / "symbol.json")
    with pytest.raises(FormatError, match="surrogates"):
        nbnn.from_config("3", [{"class": "Dense", "units": 1, "name": "\ud800"}])


def test_half_a_character_is_no_class_of_keras(tmp_path):
    with zipfile.ZipFile(DATA / "keras/3.3.keras") as whole, zipfile.ZipFile(tmp_path / "m.keras", "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, whole.read(name).replace(b'"class_name": "Dense"', rb'"class_name": "\ud800"'))

    with pytest.raises(FormatError, match="surrogates"):
        nbnn.load(tmp_path / "m.keras")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("document", [RELU, [{"class": "ReLU", "name": "é", "input_shape": [2]}]])
def test_json_opens_as_editors_save_it(document, encoding, tmp_path):
    path = tmp_path / "model.json"
    path.write_text(json.dumps(document, indent="\t", ensure_ascii=False) + "\n\n", encoding, newline="\r\n")

    assert nbnn.load(path).output_names == ["é"]


def test_a_huge_flattened_map_is_refused_before_its_order_is_worked_out():
    with pytest.raises(FormatError, match=r"to 9\.6 GB, and a file may ask for 1\.1 GB"):
        nbnn.from_config("20000,20000,3", [{"class": "Flatten"}])
    with pytest.raises(DeviceError, match=r"24,000\.0 GB is needed"):
        L.Flatten()(Input((10**6, 10**6, 3)))


@pytest.mark.parametrize(
    "layer",
    [
        {"class": "Op", "op": "split", "args": [{"$input": 0}, 10**8, 1], "kwargs": {}},
        {"class": "Conv2DTranspose", "filters": 1, "kernel_size": 1, "strides": 10**8},
    ],
)
def test_a_number_that_stands_for_millions_of_steps_is_refused(layer):
    with pytest.raises(FormatError, match="a file may ask for"):
        nbnn.from_config((10**8, 2, 10**8), [layer])


def test_the_tables_of_all_layers_count_together(monkeypatch):
    monkeypatch.setattr(limits, "TABLE_BYTES", 10 * 8 * 48)
    start, flatten = {"class": "Input", "shape": [4, 4, 3]}, {"class": "Flatten", "inputs": [0]}

    nbnn.from_config([start, *[flatten] * 10])
    with pytest.raises(FormatError, match=r"layer 11: .* a file may ask for"):
        nbnn.from_config([start, *[flatten] * 11])


def test_each_limit_is_named_when_it_is_passed(tmp_path, monkeypatch):
    def refuses(limit, value, message, read, *arguments):
        read(*arguments)
        with monkeypatch.context() as patch, pytest.raises(FormatError, match=message):
            patch.setattr(limits, limit, value)
            read(*arguments)

    model = models.plain_sequential()
    for name in ("m.params", "m.safetensors"):
        model.save_params(tmp_path / name)
        refuses("ARRAYS", 3, r"the limit is 3|more than 3 arrays", model.load_params, tmp_path / name)
    (tmp_path / "symbol.json").write_text(json.dumps(RELU))
    refuses("LAYERS", 1, "more than 1 nodes", nbnn.load, tmp_path / "symbol.json")
    refuses("LAYERS", 1, "more than 1 layers", nbnn.from_config, model.to_config())
    refuses("JSON_BYTES", 9, "up to 9 bytes", nbnn.from_config, json.dumps(model.to_config()))
    refuses("JSON_CONTAINERS", 2, "more than 2 lists", nbnn.from_config, json.dumps(model.to_config()))
    refuses("TRACE_DEPTH", 0, "nested more than 0 deep", nbnn.from_config, models.own_loop().to_config())


def test_a_parameter_too_large_for_memory_is_refused_with_its_estimate(tmp_path):
    model = nbnn.from_config("1000000", [{"class": "Dense", "units": 10**6, "use_bias": False}])
    nothing = RowSparseArray(np.zeros((0, 10**6), np.float32), np.zeros(0, np.int64), (10**6, 10**6))
    nbnn.write_params(tmp_path / "m.params", {"dense1_weight": nothing})

    with pytest.raises(DeviceError, match=r"about 8,000\.0 GB is needed"):
        model.initialize()
    with pytest.raises(DeviceError, match=r"about 4,000\.0 GB is needed"):
        model.load_params(tmp_path / "m.params")


def test_parameters_that_fit_only_one_by_one_are_refused_before_any_is_drawn():
    model = Sequential([Input((10**4,)), *(L.Dense(10**4, use_bias=False) for _ in range(5))], name="wide")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(DeviceError, match=r'of "wide": about 2\.4 GB'):
        patch.setattr(nbnn.memory, "free_bytes", lambda: 10**9)
        model.initialize()

    assert all(each.value is None for each in model.all_parameters())


def test_a_file_too_large_for_memory_is_refused_with_its_estimate(tmp_path, monkeypatch):
    Sequential([Input((1000,)), L.Dense(500)]).save(tmp_path / "m.nbnn")
    monkeypatch.setattr(nbnn.memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(nbnn.memory, "free_bytes", lambda: 10**6)

    with pytest.raises(DeviceError, match=r"m\.nbnn: about 2 MB is needed, and 1 MB is free"):
        nbnn.load(tmp_path / "m.nbnn")
