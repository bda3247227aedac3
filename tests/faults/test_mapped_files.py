import os
import sys

import numpy as np
import pytest

import nbnn
from nbnn.data import lazy_rows
from tests.api.samples import blobs, classifier


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let a mapped file change")
def test_a_run_fails_if_its_file_has_become_shorter(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_rows, "MOST_LOADED_BYTES", 0)
    x, y = blobs(5000)
    np.save(tmp_path / "x.npy", x)
    run = classifier().fit(np.load(tmp_path / "x.npy", mmap_mode="r"), y, loss="cross_entropy").wait()

    os.truncate(tmp_path / "x.npy", 0)

    with pytest.raises(nbnn.NbnnError, match="became shorter"):
        run.extend(epochs=1000).wait()
