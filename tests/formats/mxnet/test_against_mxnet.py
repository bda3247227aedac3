"""The cases of `beyond_corpus`, as real MXNet computes them.

With NBNN_MXNET_PYTHON, an interpreter that has mxnet 1.9.1, they are recorded afresh and run on every device.
`python -m tests.formats.mxnet.test_against_mxnet` then renews the recordings that are kept in the repository.
"""

import atexit
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import pytest

from nbnn.backends.selection import choose
from tests.formats.mxnet.beyond_corpus import CASES
from tests.formats.mxnet.symbols import assert_as_recorded
from tests.support import DATA

PLAIN_KERNELS = {"MXNET_SUBGRAPH_BACKEND": "NONE", "MXNET_MKLDNN_ENABLED": "0", "MXNET_USE_MKLDNN_RNN": "0"}
PYTHON = os.environ.get("NBNN_MXNET_PYTHON")
KEPT = DATA / "mxnet_recordings.tar.xz"


def record(root):
    for name, (document, spec) in CASES.items():
        (root / name).mkdir()
        (root / name / "model-symbol.json").write_text(json.dumps(document))
        (root / name / "spec.json").write_text(json.dumps(spec))
    for script in ("build_with_mxnet.py", "record_with_mxnet.py"):
        subprocess.run(
            [PYTHON, "-I", Path(__file__).with_name(script), root], env=os.environ | PLAIN_KERNELS, check=True
        )
    return root


@pytest.fixture(scope="session")
def fresh(tmp_path_factory):
    return record(tmp_path_factory.mktemp("fresh"))


@cache
def kept():
    """The folder of the recordings, unpacked once for all tests."""
    root = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, root)
    with tarfile.open(KEPT) as archive:
        archive.extractall(root, filter="data")
    return root


@pytest.mark.parametrize("case", CASES)
def test_an_operator_computes_what_mxnet_recorded(case, device_name):
    assert_as_recorded(choose(device_name).device, kept() / case)


@pytest.mark.skipif(not PYTHON, reason="NBNN_MXNET_PYTHON is not set")
@pytest.mark.parametrize("case", CASES if PYTHON else ["all"])
def test_an_operator_computes_what_mxnet_does_now(case, fresh, device):
    assert_as_recorded(device, fresh / case)


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
        with tarfile.open(KEPT, "w:xz") as archive:
            archive.add(folder, ".", filter=anonymous)
