"""What happens when a script ends, each in a Python of its own."""

import subprocess
import sys

from tests.api.samples import PATIENCE
from tests.support import ROOT


def script(body):
    code = f"import atexit, sys\nfrom tests.api.samples import *\n{body}"
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)


def test_a_script_stops_paused_runs_and_waits_for_the_others_with_a_progress_bar():
    result = script(
        "model = classifier()\n"
        "runs = [paused_run(model), fit(model, epochs=500, name='queued')]\n"
        "atexit.register(lambda: print([(run.state, run.step) for run in runs]))"
    )

    assert (result.returncode, result.stdout) == (0, "[('stopped', 4), ('finished', 2000)]\n")
    assert "queued: 100%" in result.stderr


def test_a_failure_that_nobody_saw_is_printed_and_fails_the_script():
    result = script("atexit.register(print, 'tidied')\nfit(classifier(), callbacks=lambda run: 1 / 0)")

    assert (result.returncode, result.stdout) == (1, "tidied\n")
    assert "TrainingError" in result.stderr
    assert "ZeroDivisionError" in result.stderr


def test_a_failure_that_was_caught_does_not_fail_the_script():
    result = script("try: fit(classifier(), callbacks=lambda run: 1 / 0).wait()\nexcept nbnn.TrainingError: pass")

    assert result.returncode == 0


def test_a_script_that_crashes_does_not_wait():
    result = script("run = fit(classifier(), steps=2 * 10**9)\nuntil(lambda: run.step > 100)\nraise KeyError")

    assert result.returncode == 1
    assert result.stderr.endswith("KeyError\n")


def test_importing_loads_nothing_heavy_and_offers_the_public_modules():
    result = script(
        "import nbnn.ops, nbnn.optimizers\n"
        "from nbnn.ops import relu\n"
        "assert nbnn.ops.relu is relu and nbnn.optimizers.Adam and nbnn.layers.Dense\n"
        "print({'IPython', 'ipywidgets', 'matplotlib', 'llvmlite', 'tqdm', 'asyncio', 'scipy'} & set(sys.modules))"
    )

    assert (result.stdout, result.stderr) == ("set()\n", "")
