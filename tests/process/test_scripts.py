"""What happens when a script ends, each in a Python of its own."""

import multiprocessing
import subprocess
import sys

import pytest

from tests.api.samples import PATIENCE, classifier, fit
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


def test_a_script_waits_in_silence_where_progress_bars_are_turned_off(monkeypatch):
    monkeypatch.setenv("TQDM_DISABLE", "1")

    result = script(
        "import time\nprint(fit(classifier(), epochs=4, callbacks=lambda run: time.sleep(0.2)).wait().state)"
    )

    assert (result.stdout, result.stderr) == ("finished\n", "")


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


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(3)", 3),
        ("sys.exit()", 0),
        ("def main():\n    try: raise SystemExit('no more')\n    finally: pass\nmain()", 1),
    ],
)
def test_an_exit_stops_runs_and_sweeps_says_so_and_keeps_its_status(ending, status):
    result = script(
        "fit(classifier(), steps=2 * 10**9, name='long')\n"
        "nbnn.sweep(classifier, {'batch_size': [8]}, *blobs(), loss='cross_entropy', steps=2 * 10**9, name='wide')\n"
        f"{ending}"
    )

    assert result.returncode == status
    assert 'stopped the run "long"' in result.stderr
    assert 'stopped the sweep "wide"' in result.stderr


def test_an_exit_that_was_caught_stops_nothing():
    result = script(
        "run = fit(classifier(), epochs=50)\natexit.register(lambda: print(run.state))\n"
        "try: sys.exit(3)\nexcept SystemExit: pass"
    )

    assert (result.returncode, result.stdout) == (0, "finished\n")


def fail_unseen():
    fit(classifier(), callbacks=lambda run: 1 / 0)


def leave_early():
    fit(classifier(), steps=2 * 10**9)
    sys.exit(3)


def train_unseen():
    fit(classifier(), epochs=50, callbacks=lambda run: run.step == 200 and print("trained", flush=True))


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_child_process_ends_as_a_script_does(method):
    result = script(
        "import multiprocessing\nfrom tests.process.test_scripts import *\n"
        "fit(classifier()).wait()\n"
        "sys.ps1 = 'as in an interactive session'\n"
        "for target in (fail_unseen, leave_early, train_unseen):\n"
        f"    child = multiprocessing.get_context({method!r}).Process(target=target)\n"
        "    child.start(); child.join(); print(child.exitcode, flush=True)"
    )

    assert (result.returncode, result.stdout) == (0, "1\n3\ntrained\n0\n")
    assert result.stderr.count("TrainingError") == 1


def test_importing_loads_nothing_heavy_and_offers_the_public_modules():
    result = script(
        "import nbnn.ops, nbnn.optimizers\n"
        "from nbnn.ops import relu\n"
        "assert nbnn.ops.relu is relu and nbnn.optimizers.Adam and nbnn.layers.Dense\n"
        "print({'IPython', 'ipywidgets', 'matplotlib', 'llvmlite', 'tqdm', 'asyncio', 'scipy'} & set(sys.modules))"
    )

    assert (result.stdout, result.stderr) == ("set()\n", "")


def test_a_process_forked_during_a_run_can_train_and_exits():
    result = script(
        "import multiprocessing\n"
        "def child():\n"
        "    try: model.get_params()\n"
        "    except nbnn.TrainingError as error: print('forked' in str(error))\n"
        "    print(fit(classifier()).wait().state)\n"
        "run = fit(model := classifier(), epochs=ENDLESS)\n"
        "for target in (child, int):\n"
        "    process = multiprocessing.get_context('fork').Process(target=target, daemon=True)\n"
        "    process.start(); process.join(PATIENCE / 3); print(process.exitcode, run.state, flush=True)\n"
        "run.stop()"
    )

    assert result.stdout == "True\nfinished\n0 running\n0 running\n"


@pytest.mark.parametrize("earlier", ["", "fit(classifier()).wait()"])
def test_a_run_that_a_thread_starts_after_the_script_has_ended_is_waited_for(earlier):
    result = script(
        f"{earlier}\n"
        "def late():\n"
        "    threading.main_thread().join()\n"
        "    fit(classifier(), epochs=50, callbacks=lambda run: run.step == 200 and 1 / 0)\n"
        "threading.Thread(target=late).start()"
    )

    assert result.returncode == 1
    assert "At step 200, ZeroDivisionError" in result.stderr


def test_sys_exit_stops_a_run_that_a_thread_starts_only_afterwards():
    result = script(
        "def late():\n"
        "    threading.main_thread().join()\n"
        "    fit(classifier(), steps=2 * 10**9)\n"
        "threading.Thread(target=late).start()\n"
        "sys.exit(8)"
    )

    assert result.returncode == 8
    assert "The exit stopped the run" in result.stderr
