"""Each export, opened again by nbnn."""

import numpy as np
import pytest

import nbnn
from tests.formats.mxnet.export.cases import CASES, IMPORTED, outputs_of
from tests.support import assert_close


@pytest.mark.parametrize("name", CASES)
def test_an_export_opens_again_and_gives_the_same_outputs(name, tmp_path):
    model, runs, tolerance = CASES[name](tmp_path)

    paths = model.export_mxnet(tmp_path / "net")

    again = nbnn.load(*paths, device="cpu" if name.startswith(("zoo", "real")) else "reference")
    assert (again.input_names, again.label_names) == (model.input_names, model.label_names)
    for arrays, outputs in runs:
        for got, want in zip(outputs_of(again, arrays), outputs, strict=True):
            assert_close(got, want, tolerance)
    stored, original = again.get_params(), model.get_params()
    assert name not in IMPORTED or stored.keys() == original.keys()
    for key, array in original.items():
        np.testing.assert_array_equal(stored[key], np.atleast_1d(array), strict=True)
