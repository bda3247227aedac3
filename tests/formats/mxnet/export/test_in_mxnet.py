"""Each export, run by real MXNet as a Module and as a Gluon block. NBNN_MXNET_PYTHON is an interpreter that has it."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.formats.mxnet.export.cases import BUILT, CASES
from tests.formats.mxnet.test_against_mxnet import PLAIN_KERNELS, PYTHON
from tests.support import assert_close

pytestmark = pytest.mark.skipif(not PYTHON, reason="NBNN_MXNET_PYTHON is not set")


@contextmanager
def mxnet_with(settings):
    command = [PYTHON, "-I", Path(__file__).with_name("run_with_mxnet.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | settings, text=True, **pipes) as process:
        yield process


@pytest.fixture(scope="module")
def plain_kernels():
    with mxnet_with(PLAIN_KERNELS) as process:
        yield process


@pytest.fixture(scope="module")
def onednn_kernels():
    with mxnet_with({"MXNET_SUBGRAPH_BACKEND": "NONE"}) as process:
        yield process


def assert_agrees(mxnet, name, folder, record_property):
    model, runs, tolerance = CASES[name](folder)
    model.export_mxnet(folder / "net")
    (folder / "labels.json").write_text(json.dumps(model.label_names))
    for index, (arrays, _) in enumerate(runs):
        np.savez(folder / f"inputs{index}.npz", **arrays)

    print(folder, file=mxnet.stdin, flush=True)
    failure = json.loads(mxnet.stdout.readline())

    assert failure is None, failure
    for index, (_, outputs) in enumerate(runs):
        for way in ("with_module", "with_gluon"):
            with np.load(folder / f"{way}_inputs{index}.npz") as results:
                for got, want in zip(results.values(), outputs, strict=True):
                    assert_close(got, want, tolerance)
                    record_property(
                        "error", float(np.abs(got - want).max() / np.abs(want.astype(float)).max(initial=0.1))
                    )


@pytest.mark.parametrize("name", CASES if PYTHON else ["all"])
def test_mxnet_gives_the_same_outputs(name, plain_kernels, tmp_path, record_property):
    assert_agrees(plain_kernels, name, tmp_path, record_property)


# With oneDNN, MXNet gets some of the imported graphs wrong in their original form too.
@pytest.mark.parametrize("name", BUILT if PYTHON else ["all"])
def test_mxnet_with_onednn_gives_the_same_outputs(name, onednn_kernels, tmp_path, record_property):
    assert_agrees(onednn_kernels, name, tmp_path, record_property)
