"""Arrays of other libraries, which are told apart by the device that DLPack names."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from nbnn.errors import DataError
from nbnn.graph.gpu_arrays import as_array, on_host


class CupyArray(SimpleNamespace):
    def get(self):
        return self.values.copy()


class ForeignArray(SimpleNamespace):
    def __dlpack_device__(self):
        return 2, 0


def test_only_what_lies_on_a_gpu_becomes_a_cupy_array(monkeypatch):
    cupy = SimpleNamespace(ndarray=CupyArray, from_dlpack=lambda given: CupyArray(values=given.values))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    values, tensor = np.arange(3), torch.arange(3)

    assert as_array(ForeignArray(values=values)).values is values
    assert_array_equal(on_host(ForeignArray(values=values)), values, strict=True)
    assert_array_equal(as_array(tensor), values, strict=True)
    assert on_host(tensor) is tensor


def test_without_cupy_a_gpu_array_is_refused_with_a_way_out(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)

    with pytest.raises(DataError, match=r"(?s)lies on a GPU.*tensor\.cpu\(\)"):
        as_array(ForeignArray())
