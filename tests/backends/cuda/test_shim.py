"""The shim notices the mistakes that it is there to notice."""

import numpy as np
import pytest

from nbnn.backends.cuda.scalars import OPTIONS
from tests.backends.cuda import shim

_REVERSE = """extern "C" __global__ void __launch_bounds__(64) reverse(float* __restrict__ s0) {
  __shared__ float staged[64];
  staged[threadIdx.x] = s0[threadIdx.x];
  __syncthreads();
  s0[threadIdx.x] = staged[63 - threadIdx.x];
}
"""


def reverse(source):
    shim.need_tools()
    values = np.arange(64, dtype=np.float32)
    shim.build(source, OPTIONS)["reverse"].run(1, 64, [values])
    return list(values)


def test_a_missing_barrier_gives_wrong_numbers():
    assert reverse(_REVERSE.replace("__syncthreads();", "")) != reverse(_REVERSE) == list(range(63, -1, -1))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("= s0[threadIdx.x]", "= s0[threadIdx.x + 1]", "outside an array"),
        ("63 -", "64 -", "outside a shared or local array"),
        ("__syncthreads();", "if (threadIdx.x) __syncthreads();", "part ways"),
        ("__syncthreads();", "int spare;", "warning"),
    ],
)
def test_a_faulty_kernel_is_refused_and_the_next_one_runs(old, new, complaint):
    with pytest.raises(AssertionError, match=complaint):
        reverse(_REVERSE.replace(old, new))

    assert reverse(_REVERSE)[0] == 63


@pytest.mark.parametrize(("blocks", "barrier", "race"), [(2, "__syncthreads();", "blocks"), (1, "", "threads")])
def test_accesses_that_nothing_orders_are_found(monkeypatch, blocks, barrier, race):
    shim.need_tools()
    monkeypatch.setattr(shim, "seeks_races", True)
    source = _REVERSE.replace("= s0[threadIdx.x]", "= s0[63 - threadIdx.x]").replace("__syncthreads();", barrier)

    with pytest.raises(AssertionError, match=f"race between {race}"):
        shim.build(source, OPTIONS)["reverse"].run(blocks, 64, [np.zeros(64, np.float32)])


@pytest.mark.parametrize(("start", "complaint"), [(2, "misaligned"), (64, "outside an array")])
def test_a_load_of_four_must_be_aligned_and_inside(start, complaint):
    with pytest.raises(AssertionError, match=complaint):
        reverse(_REVERSE.replace("= s0[threadIdx.x]", f"= (*(const float4*)(s0 + {start})).w"))
