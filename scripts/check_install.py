"""Builds the last commit, checks what the packages hold, and runs the quickstart from clean installs in a browser.

It needs git, Node.js, Chromium and `pip install -e ".[release]"`, and takes a few minutes.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ("wheel", "sdist", "git", "colab")
COLAB = ROOT / "scripts" / "colab.txt"

_SOURCE_HELP = "install from this (default: from each); colab is the wheel, among the versions that Colab has"
_BUILT = ("nbnn/views/static/", "nbnn/labextension/")
_NEEDED = (
    "/licenses/LICENSE",
    "nbnn/py.typed",
    "nbnn/views/static/uplot-license",
    "nbnn/labextension/static/third-party-licenses.json",
    "share/jupyter/labextensions/nbnn-lab/package.json",
)
# Both compile with llvmlite, in one process.
_BESIDE_NUMBA = """
import numba, numpy as np, nbnn

x = np.array([[-1.0, 2.0]])
assert numba.njit(lambda x: x.sum())(x) == 1
assert nbnn.Sequential([nbnn.Input((2,)), nbnn.layers.ReLU()], device="cpu").predict(x).tolist() == [[0, 2]]
assert numba.njit(lambda x: x.max())(x) == 2
"""


def run(*command: str | Path, cwd: Path, **variables: str) -> str:
    environment = os.environ | {"PYTHONPATH": ""} | variables
    result = subprocess.run(command, cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}\nThis failed: {' '.join(map(str, command))}")
    return result.stdout


def uv(*arguments: str | Path, cwd: Path, **variables: str) -> str:
    return run(sys.executable, "-m", "uv", "--quiet", *arguments, cwd=cwd, **variables)


def build(folder: Path) -> tuple[Path, Path]:
    """The wheel and the sdist, each straight from a fresh clone."""
    clone = folder / "clone"
    run("git", "clone", "--quiet", ROOT, clone, cwd=folder)
    tracked = set(run("git", "ls-files", cwd=clone).splitlines())
    (clone / "notes.txt").write_text("A stray file, which no package may take.")
    uv("build", "--wheel", "--sdist", "--out-dir", folder, cwd=clone)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    faults = [*wheel_faults(wheel, tracked, folder), *sdist_faults(sdist, tracked, folder)]
    if faults:
        sys.exit("\n".join(faults))
    return wheel, sdist


def wheel_faults(wheel: Path, tracked: set[str], folder: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    package = {name: content for name, content in files.items() if not name.startswith("nbnn-")}
    faults = [f"The wheel lacks {end}." for end in _NEEDED if not any(name.endswith(end) for name in files)]
    faults += _differences("wheel", set(package), {name for name in tracked if name.startswith("nbnn/")})
    return faults + _traces(files, folder)


def sdist_faults(sdist: Path, tracked: set[str], folder: Path) -> list[str]:
    with tarfile.open(sdist) as archive:
        files = {each.name.split("/", 1)[1]: archive.extractfile(each).read() for each in archive if each.isfile()}
    wanted = {name for name in tracked if not name.startswith(".ci/")} | {"PKG-INFO"}
    return _differences("sdist", set(files), wanted) + _traces(files, folder)


def _differences(kind: str, names: set[str], wanted: set[str]) -> list[str]:
    strays = [f"The {kind} holds the stray {name}." for name in sorted(names - wanted) if not name.startswith(_BUILT)]
    return strays + [f"The {kind} lacks {name}." for name in sorted(wanted - names)]


def _traces(files: dict[str, bytes], folder: Path) -> list[str]:
    """Of the machine that built them."""
    registry = run(shutil.which("npm") or "npm", "config", "get", "registry", cwd=folder).strip()
    traces = [folder.name, f"{ROOT}{os.sep}", f"{Path.home()}{os.sep}", registry]
    return [
        f"{name} holds {trace}." for name, content in files.items() for trace in traces if trace.encode() in content
    ]


def new_python(base: str, folder: Path) -> str:
    prefix = folder / "environment"
    uv("venv", "--clear", "--seed", "--no-python-downloads", "--python", base, prefix, cwd=folder)
    return str(shutil.which("python", path=prefix / ("Scripts" if os.name == "nt" else "bin")))


def install(python: str, source: str, package: Path, folder: Path, lowest: bool) -> None:
    into = ["pip", "install", "--python", python]
    # Only what a requirements file names counts as direct, so the dependencies come first.
    dependencies = ["--requirements", folder / "clone/pyproject.toml", "--extra", "examples", "--only-binary", ":all:"]
    uv(*into, *dependencies, "--resolution", "lowest-direct" if lowest else "highest", cwd=folder)
    if source == "git":
        run(python, "-m", "pip", "install", "--quiet", f"git+{(folder / 'clone').as_uri()}", cwd=folder)
    else:
        uv(*into, "--no-cache", package, cwd=folder, PATH=str(Path(python).parent))


def install_as_on_colab(python: str, wheel: Path, folder: Path) -> None:
    """pip installs the wheel among Colab's versions, and must leave them as they are."""
    into = ["pip", "install", "--python", python, "--only-binary", ":all:", "--requirements", COLAB]
    uv(*into, cwd=folder)
    before = set(uv("pip", "freeze", "--python", python, cwd=folder).splitlines())
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", wheel, cwd=folder)
    if changed := before - set(uv("pip", "freeze", "--python", python, cwd=folder).splitlines()):
        sys.exit(f"pip replaced {', '.join(sorted(changed))}.")
    run(python, "-c", _BESIDE_NUMBA, cwd=folder)
    # JupyterLab stands in for Colab's own page.
    uv(*into, "jupyterlab", "pytest", cwd=folder)
    print(run(sys.executable, "-m", "tests.backends.cpu.elsewhere", python, cwd=ROOT), end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", action="append", choices=SOURCES, help=_SOURCE_HELP)
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the clean environments")
    parser.add_argument("--lowest", action="store_true", help="take the lowest declared version of each dependency")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="nbnn-install-") as name:
        folder = Path(name)
        wheel, sdist = build(folder)
        print(f"{wheel.name} and {sdist.name} hold what they should.", flush=True)
        for source in chosen.source or SOURCES:
            python = new_python(chosen.python, folder)
            if source == "colab":
                install_as_on_colab(python, wheel, folder)
            else:
                install(python, source, wheel if source == "wheel" else sdist, folder, chosen.lowest)
            run(sys.executable, "-m", "pytest", "tests/browser/installed.py", cwd=ROOT, NBNN_TEST_PYTHON=python, CI="1")
            print(f"{source}: the quickstart runs on {run(python, '-V', cwd=folder)}", end="", flush=True)


if __name__ == "__main__":
    main()
