"""Attention in tiles of scores, against PyTorch in float64."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn.backends import selection
from nbnn.backends.cuda.card import Card
from nbnn.backends.cuda.device import CudaDevice
from nbnn.backends.cuda.launches import module_source
from nbnn.backends.cuda.scalars import OPTIONS
from nbnn.backends.reference import evaluate
from nbnn.compiler.memory import arrange
from nbnn.compiler.precision import in_precision
from tests.backends.cpu.test_query_blocks import CASES, Case, built_in, causal, drawn, ours, program_of, theirs
from tests.backends.cuda import shim
from tests.backends.cuda.count_launches import launches, routines
from tests.support import assert_close, compute

SMALL_CARD = Card(multiprocessors=1)
TRIED = {name: CASES[name] for name in ("plain", "odd sizes", "grouped queries", "rows that see nothing get zeros")}
TRIED["wider than a tile"] = Case(causal, True, 190, 175, (1, 1, 1), width=136)


def computed(cuda, case, precision="float32"):
    values = drawn(case)
    program = in_precision(program_of(ours(case, values)), precision)
    outputs, used = (
        [each.value for each in program],
        [x for x in routines(program, SMALL_CARD) if x.form == "attention"],
    )
    return values, outputs, compute(CudaDevice(cuda._gpu, SMALL_CARD), outputs, values), used


@pytest.mark.parametrize("name", TRIED)
def test_results_and_gradients_match_pytorch(cuda, name):
    case = TRIED[name]

    values, _, results, used = computed(cuda, case)

    assert used and {"__syncthreads_or" in each.text for each in used} == {case.skips}
    for got, want in zip(results, theirs(case, values), strict=True):
        assert_close(got, want, 2e-5)


@pytest.mark.parametrize("precision", ["bfloat16", "tf32"])
def test_on_tensor_cores_it_follows_the_reference(cuda, precision):
    if not cuda._gpu.has_tensor_cores:
        pytest.skip("needs an Ampere or newer GPU")

    values, outputs, results, used = computed(cuda, Case(causal, True, 140, 136, (1, 2, 2), width=40), precision)

    assert used and all("mma.sync" in each.text for each in used)
    # A weight between two bfloat16 may be rounded either way, and the reference does not round to TF32.
    for got, want in zip(results, evaluate(outputs, values), strict=True):
        assert_close(got, want, 4e-3)
        assert np.abs(got - want).mean() < (2e-5 if precision == "bfloat16" else 2e-4) * np.abs(want).max()


def test_a_fit_with_dropout_and_padding_follows_the_reference_and_repeats_bit_for_bit(cuda, monkeypatch):
    x, untrained = np.random.default_rng(0).integers(9, size=(2, 130)), built_in(130)

    def weights_after(device):
        model = untrained.clone()
        model.device = device
        model.fit(x, np.arange(2), loss="cross_entropy", optimizer=nbnn.optimizers.SGD(1), steps=2, seed=0).wait()
        return np.concatenate([each.ravel() for each in model.get_params().values()])

    wanted, forms, functions = weights_after("reference"), set(), cuda._gpu.functions
    monkeypatch.setattr(selection, "_open", lambda name: CudaDevice(cuda._gpu, SMALL_CARD))
    monkeypatch.setattr(cuda._gpu, "functions", lambda x: forms.update(y.routines[0].form for y in x) or functions(x))

    got = weights_after("cuda")

    assert "attention" in forms
    assert_close(got, wanted)
    assert_array_equal(got, weights_after("cuda"))


def at_length(steps, precision="float32"):
    case = Case(causal, True, steps, steps, (1, 8, 8), width=64)
    return launches(in_precision(program_of(ours(case, drawn(case))), precision))


def test_memory_grows_no_faster_than_the_length():
    short, long = (arrange(each.storages for each in at_length(steps)).nbytes for steps in (1024, 4096))

    # One matrix of scores would take 32 MiB at the shorter length, and 16 times that at the longer.
    assert short < 8 * 2**20 and long < 5 * short


def test_scores_that_stay_in_the_cache_are_stored():
    assert not any(routine.form == "attention" for each in at_length(128) for routine in each.routines)


@pytest.mark.parametrize(
    ("precision", "architecture"), [("float32", "sm_75"), ("bfloat16", "sm_86"), ("tf32", "sm_90")]
)
def test_long_attention_compiles_and_keeps_to_registers(precision, architecture):
    shim.need_tools()
    options = (*OPTIONS, "--ptxas-options=-warn-spills", "--ptxas-options=-warn-lmem-usage")

    assert shim.nvrtc_log(module_source(at_length(1024, precision)), options, architecture) == ""
