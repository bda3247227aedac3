"""The shim notices the mistakes that it is there to notice."""

import numpy as np
import pytest

from nbnn.backends.cuda.scalars import OPTIONS
from nbnn.graph.dtype import BFLOAT16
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


def places(shape, strides):
    """By thread and value, for a layout in CuTe's notation, whose first two modes count the threads."""
    return np.tensordot(strides, np.indices(shape), 1).reshape((32, -1), order="F")


def run_warp(lines, arrays):
    shim.need_tools()
    parameters = ", ".join(f"{'float' if x.dtype == np.float32 else 'int'}* s{n}" for n, x in enumerate(arrays))
    head = f'extern "C" __global__ void __launch_bounds__(32) warp({parameters}) {{'
    shim.build("\n".join([head, *(f"  {line}" for line in lines), "}\n"]), OPTIONS)["warp"].run(1, 32, arrays)


# The shim follows the PTX manual's formulas. These are the layouts of CUTLASS, in cute/atom/mma_traits_sm80.hpp. They
# count down the columns of A, of B transposed, and of C.
@pytest.mark.parametrize(
    ("name", "terms", "dtype", "of_a", "of_b"),
    [
        ("bf16", 16, BFLOAT16, places((4, 8, 2, 2, 2), (32, 1, 16, 8, 128)), places((4, 8, 2, 2), (16, 1, 8, 64))),
        ("tf32", 8, np.float32, places((4, 8, 2, 2), (16, 1, 8, 64)), places((4, 8, 2), (8, 1, 32))),
    ],
    ids=["bf16", "tf32"],
)
def test_the_fragments_of_mma_lie_as_in_cutlass(name, terms, dtype, of_a, of_b):
    random, of_c = np.random.default_rng(0), places((4, 8, 2, 2), (32, 1, 16, 8))
    a, b, c = (random.integers(-99, 99, shape).astype(np.float32) for shape in [(16, terms), (8, terms), (16, 8)])
    words = [x.ravel("F")[at].astype(dtype, order="C").view(np.int32) for x, at in [(a, of_a), (b, of_b)]]
    sums = c.ravel("F")[of_c].copy()
    results = ", ".join(f'"+f"(d[{n}])' for n in range(4))
    factors = [f'"r"(s{array}[threadIdx.x * {count} + {n}])' for array, count in [(0, 4), (1, 2)] for n in range(count)]
    instruction = f"mma.sync.aligned.m16n8k{terms}.row.col.f32.{name}.{name}.f32"
    lines = [
        "float d[4];",
        "for (int n = 0; n < 4; n++) d[n] = s2[threadIdx.x * 4 + n];",
        f'asm("{instruction} {{%0,%1,%2,%3}}, {{%4,%5,%6,%7}}, {{%8,%9}}, {{%0,%1,%2,%3}};" : {results} : '
        + f"{', '.join(factors)});",
        *(f"s2[threadIdx.x * 4 + {n}] = d[{n}];" for n in range(4)),
    ]

    run_warp(lines, [*words, sums])

    np.testing.assert_array_equal(sums, (a @ b.T + c).ravel("F")[of_c])


# From cute/atom/copy_traits_sm75.hpp, in elements where it counts bits.
@pytest.mark.parametrize(
    ("suffix", "wanted"), [("", places((4, 8, 2, 4), (2, 8, 1, 64))), (".trans", places((4, 8, 2, 4), (16, 1, 8, 64)))]
)
def test_ldmatrix_deals_out_elements_as_in_cutlass(suffix, wanted):
    results = ", ".join(f'"=r"(r[{n}])' for n in range(4))
    lines = [
        "__shared__ __align__(16) unsigned short rows[32][8];",
        "unsigned r[4];",
        "for (int n = 0; n < 8; n++) rows[threadIdx.x][n] = threadIdx.x * 8 + n;",
        "__syncthreads();",
        f'asm volatile("ldmatrix.sync.aligned.m8n8.x4{suffix}.shared.b16 {{%0,%1,%2,%3}}, [%4];" : {results} : '
        + '"r"((unsigned)__cvta_generic_to_shared(rows[threadIdx.x])));',
        *(f"s0[threadIdx.x * 4 + {n}] = r[{n}];" for n in range(4)),
    ]

    run_warp(lines, [words := np.zeros((32, 4), np.int32)])

    np.testing.assert_array_equal(words.view(np.uint16), wanted)
