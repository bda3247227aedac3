"""Says what nbnn finds on this machine, and what to install for the rest."""

import platform
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nbnn.backends import selection
from nbnn.backends.cuda import driver
from nbnn.backends.cuda.card import Form
from nbnn.errors import DeviceError
from nbnn.version import __version__

_EXTENSION = "nbnn-lab"
# The module that shows each extra to be there, and what it is for.
_EXTRAS = {
    "examples": ("sklearn", "the example notebooks"),
    "onnx": ("onnx", "ONNX files"),
    "sparse": ("scipy", "sparse arrays"),
    "dask": ("distributed", "sweeps on a Dask cluster"),
}


def doctor(*, gpu: bool = False) -> None:
    """Print what was found: Python, the CPU, the GPU and its check, the JupyterLab extension and the extras.

    With `gpu`, also check every form of kernel on the GPU, and try and time four training steps there.
    """
    # Each line comes at once, so that a card that hangs or ends the process leaves what was found until then.
    width = max(map(len, Form)) if gpu else len("examples extra")
    for name, text in _findings(gpu):
        print(f"{name:{width}}  {text}", flush=True)


def _findings(gpu: bool) -> Iterator[tuple[str, str]]:
    yield "nbnn", __version__
    yield "Python", f"{platform.python_version()} on {platform.platform(terse=True)}"
    yield "CPU", _cpu()
    yield from _gpu(gpu)
    yield "JupyterLab", _extension()
    for extra, (module, purpose) in _EXTRAS.items():
        yield f"{extra} extra", "installed" if find_spec(module) else f"For {purpose}: {_install(extra)}"


def _install(extra: str = "") -> str:
    return "in nbnn's folder, run pip install " + (f'".[{extra}]"' if extra else ".")


def _cpu() -> str:
    try:
        return selection.choose("cpu").device.description
    except (ImportError, OSError) as error:
        return f"llvmlite does not load ({error}). To mend that, {_install()}"


def _gpu(in_full: bool) -> Iterator[tuple[str, str]]:
    try:
        found = driver.find()
    except DeviceError as error:
        yield "GPU", f"{error} Models run on the CPU."
        return
    yield "NVIDIA driver", str(found)
    try:
        cupy = import_module("cupy")
        yield "CuPy", cupy.__version__
        yield "NVRTC", ".".join(map(str, cupy.cuda.nvrtc.getVersion()))
    except Exception:
        # The next line says what is missing, and which extra brings it.
        pass
    try:
        device = selection.choose("cuda").device
        yield "GPU", f"{device.description}, which passed its check"
        yield from _trials(device) if in_full else ()
    except DeviceError as error:
        yield "GPU", str(error)


def _trials(device: Any) -> Iterator[tuple[str, str]]:
    from nbnn.backends.cuda import sample_steps

    for form in Form:
        yield form, device.verdict(form)
    yield from sample_steps.findings(device)


def _extension() -> str:
    from importlib import metadata

    try:
        version, paths = metadata.version("jupyterlab"), import_module("jupyter_core.paths")
    except ImportError:
        return f"not installed. For its extension, {_install('lab')}"
    if any(Path(folder, _EXTENSION, "package.json").exists() for folder in paths.jupyter_path("labextensions")):
        return f"{version}, with nbnn's extension"
    return f"{version}, without nbnn's extension. To add it, {_install()} and then restart JupyterLab"
