"""Runs pytest or a script on a machine that may have no more than `NEEDED` in scripts/gpu_report.py names.

    python -m tests.backends.cuda.bare pytest ARGUMENTS
    python -m tests.backends.cuda.bare SCRIPT ARGUMENTS

| variable | effect |
|---|---|
| NBNN_REHEARSAL | the shim is the device "cuda", and the packages in `DISPENSABLE` cannot be imported |
| NBNN_TEST_SHARE=i/n | only every nth test runs, from the ith on |
| NBNN_TEST_LOG | a file that gets a line of JSON for each outcome, at once |
"""

import json
import os
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import MagicMock

import pytest

DISPENSABLE = [
    *("IPython", "anywidget", "ipykernel", "ipywidgets", "jupyter_core", "jupyter_server", "jupyterlab", "nbclient"),
    *("PIL", "graphviz", "matplotlib", "pygraphviz", "traitlets", "playwright", "xdist"),
    *("llvmlite", "narwhals", "tqdm", "safetensors", "hypothesis"),
    *("dask", "distributed", "huggingface_hub", "keras", "onnx", "onnxruntime", "pandas", "sklearn"),
]


class _Blocker:
    """Wraps an import finder. A package that no finder finds is absent in every way that libraries ask."""

    def __init__(self, finder):
        self._finder = finder

    def find_spec(self, name, *rest):
        return None if name.partition(".")[0] in DISPENSABLE else self._finder.find_spec(name, *rest)

    def __getattr__(self, name):
        return getattr(self._finder, name)


def _rehearse():
    sys.meta_path[:] = map(_Blocker, sys.meta_path)
    from nbnn.backends.cuda import driver

    def find():
        """It is asked before CuPy is imported."""
        if "llvmlite" not in sys.modules:
            _do_without_llvmlite()
        from tests.backends.cuda.mock_runtime import SAMPLES, mocked_cupy, tiny_samples

        mocked_cupy()
        SAMPLES.update(tiny_samples())
        return driver.Driver(13000, (9, 0))

    driver.LIBRARY, driver.find = "no-driver", find


def _do_without_tqdm():
    from nbnn.process import console

    console._ProgressBar = console.Waiting


def _do_without_llvmlite():
    """Tests import the CPU's back end for their helpers' sake. Only those that open it need llvmlite."""

    def refuse(*arguments, **options):
        raise ModuleNotFoundError("No module named 'llvmlite'", name="llvmlite")

    sys.modules.update(dict.fromkeys(("llvmlite", "llvmlite.binding", "llvmlite.ir"), MagicMock()))
    from nbnn.backends.cpu.device import CpuDevice

    CpuDevice.__init__ = refuse


def _lacking(text):
    return next((f"needs {name}" for name in DISPENSABLE if f"No module named '{name}" in text), None)


class _Plugin:
    def _log(self, test, outcome, detail=""):
        if path := os.environ.get("NBNN_TEST_LOG"):
            with Path(path).open("a") as file:
                file.write(json.dumps([test, outcome, detail]) + "\n")

    def _log_report(self, report):
        if report.failed and (lacking := _lacking(report.longreprtext)):
            report.outcome, report.longrepr = "skipped", (report.nodeid, 0, lacking)
        detail = report.longrepr[2].removeprefix("Skipped: ") if report.skipped else report.longreprtext
        self._log(report.nodeid, report.outcome, detail)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        first, step = map(int, os.environ.get("NBNN_TEST_SHARE", "0/1").split("/"))
        items[:] = items[first::step]
        for item in items:
            self._log(item.nodeid, "not reached")

    def pytest_runtest_logstart(self, nodeid):
        self._log(nodeid, "cut short")

    # As wrappers they come before the count for --maxfail, to which a missing package must not add.
    @pytest.hookimpl(wrapper=True)
    def pytest_collectreport(self, report):
        if not report.passed:
            self._log_report(report)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self._log_report(report)
        return (yield)


if __name__ == "__main__":
    if os.environ.get("NBNN_REHEARSAL"):
        _rehearse()
    del sys.argv[0]
    if sys.argv[0] != "pytest":
        sys.path.insert(0, str(Path(sys.argv[0]).parent))
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        if not find_spec("tqdm"):
            _do_without_tqdm()
        if not find_spec("llvmlite"):
            _do_without_llvmlite()
        sys.exit(pytest.main(sys.argv[1:], [_Plugin()]))
