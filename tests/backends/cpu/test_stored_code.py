"""A new `CpuDevice` has nothing in memory, so it stands for a new process."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn.backends import disk_cache
from nbnn.backends.cpu import device as cpu
from nbnn.backends.cpu import jit, schedule
from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.cpu.target import host
from nbnn.compiler import digests
from nbnn.graph import ops
from nbnn.graph.node import constant, variable
from tests.support import ROOT, compute

X, W = np.arange(12.0).reshape(3, 4), np.arange(20.0).reshape(4, 5) - 9
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="it is about owners and modes")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(nbnn.settings, "cache_folder", tmp_path)
    return tmp_path / "kernels"


@pytest.fixture
def work(monkeypatch):
    """The slow stages that are gone through."""
    done = []
    for module, name in [(cpu, "plan"), (jit, "object_code")]:
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, name=name, f=original: done.append(name) or f(*args))
    return done


def check(device, shift=0.0):
    x, w = variable(X.shape), variable(W.shape)
    (y,) = compute(device, [x @ (w * 2) + (np.arange(5) + shift)], {x: X, w: W}, [w])
    assert_array_equal(y, X @ (W * 2) + np.arange(5) + shift)


def test_another_process_neither_plans_nor_compiles(tmp_path, work):
    script = "from tests.backends.cpu.test_stored_code import *; check(CpuDevice())"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=os.environ | {"NBNN_CACHE": str(tmp_path)}, check=True)

    check(CpuDevice())

    assert work == []


@posix_only
def test_a_user_with_no_home_has_no_folder():
    script = "import pwd; pwd.getpwuid = {}.__getitem__; import nbnn; assert nbnn.settings.cache_folder is None"
    kept = {name: value for name, value in os.environ.items() if name not in ("HOME", "XDG_CACHE_HOME", "NBNN_CACHE")}

    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=kept, check=True)


def test_a_second_fit_plans_nothing_even_with_no_folder(work, monkeypatch):
    monkeypatch.setattr(nbnn.settings, "cache_folder", None)
    first = nbnn.Sequential([nbnn.Input((3, 2)), nbnn.layers.LSTM(3)], device="cpu")
    second, x = first.clone(), np.ones((4, 3, 2), np.float32)
    first.fit(x, x[..., 0], loss="mse", steps=3).wait()
    work.clear()

    second.fit(x, x[..., 0], loss="mse", steps=3).wait()

    assert work == []
    for got, want in zip(second.get_weights(), first.get_weights(), strict=True):
        assert_array_equal(got, want)


def test_a_new_program_takes_the_kernels_of_another(work):
    check(CpuDevice())
    work.clear()

    check(CpuDevice(), shift=1.0)

    assert work == ["plan"]


def looped(step, reverse=False):
    return lambda a, b: ops.scan(step, [b[0]], [a], reverse)[0]


def test_kernels_that_are_equal_but_for_their_nans_share_a_function():
    values = {variable((3,)): [1, -1, 2], variable((3,)): [-1, 4, 5]}

    results = compute(CpuDevice(), [ops.where(x > 0, x, float("nan")) for x in values], values)

    assert_array_equal(results, [[1, np.nan, 2], [np.nan, 4, 5]])


def test_programs_that_differ_in_one_detail_are_told_apart():
    a, b = np.arange(9.0).reshape(3, 3), np.arange(9.0).reshape(3, 3) ** 2
    cases = [
        (lambda a, b: a - b, a - b),
        (lambda a, b: b - a, b - a),
        (lambda a, b: a - a, a - a),
        (lambda a, b: a - b.T, a - b.T),
        (lambda a, b: a * 0.5, a * 0.5),
        (lambda a, b: a * 0.5001, a * 0.5001),
        (lambda a, b: a.sum(0), a.sum(0)),
        (lambda a, b: a.sum(1), a.sum(1)),
        (looped(lambda total, x: total + x), b[0] + a.cumsum(0)),
        (looped(lambda total, x: total - x), b[0] - a.cumsum(0)),
        (looped(lambda total, x: total + x, reverse=True), b[0] + a[::-1].cumsum(0)[::-1]),
    ]
    cases += [(lambda x, _, table=table: x + constant(table), a + table) for table in (b, b.T, b.T.copy())]
    device = CpuDevice()
    for function, want in cases * 2:
        nodes = [variable((3, 3)), variable((3, 3))]
        assert_allclose(compute(device, [function(*nodes)], dict(zip(nodes, (a, b), strict=True)))[0], want, 1e-6)


@pytest.mark.parametrize("change", ["processor", "source", "threshold", "LLVM"])
def test_code_is_not_taken_from_another_compiler(change, work, monkeypatch):
    check(CpuDevice())
    work.clear()
    if change == "source":
        monkeypatch.setattr(digests, "_sources_digest", lambda _: "edited")
    if change == "threshold":
        monkeypatch.setattr(schedule, "_SMALL_PROGRAM", 1)
    if change == "LLVM":
        monkeypatch.setattr(jit.binding, "llvm_version_info", (1, 0, 0))

    check(CpuDevice(host()._replace(cpu="generic") if change == "processor" else None))

    assert {"plan", "object_code"} == set(work)


def test_sources_that_are_newer_than_the_import_match_nothing(monkeypatch):
    take = digests._sources_digest.__wrapped__
    assert take(("nbnn.compiler",)) == take(("nbnn.compiler",))

    monkeypatch.setattr(nbnn.version, "IMPORTED_AT", 0)

    assert take(("nbnn.compiler",)) != take(("nbnn.compiler",))


@pytest.mark.parametrize("damage", ["cut", "flipped", "swapped", "removed"])
def test_each_damaged_file_is_only_a_miss(folder, damage, work):
    check(CpuDevice())
    files = sorted(set(folder.iterdir()) - {folder / "tally"})
    for path, other in zip(files, files[1:] + files[:1], strict=True):
        stored = path.read_bytes()
        path.unlink()
        damaged = {"cut": stored[:-9], "flipped": stored[:-1] + bytes([stored[-1] ^ 1]), "swapped": other.read_bytes()}
        if damage in damaged:
            path.write_bytes(damaged[damage])
        work.clear()

        check(CpuDevice())

        assert work


def test_a_full_disk_or_an_unusable_folder_changes_nothing(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder.write_text("in the way")
    check(CpuDevice())
    folder.unlink()
    monkeypatch.setattr(Path, "replace", full)

    check(CpuDevice())

    assert [each.name for each in folder.iterdir()] == ["tally"]


@posix_only
def test_what_others_could_have_written_is_never_loaded(folder, monkeypatch):
    key, other = "a" * 32, "b" * 32
    disk_cache.write({key: b"code"})
    assert [each.stat().st_mode & 0o777 for each in (folder, folder / key)] == [0o700, 0o600]
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: 54321)
        assert disk_cache.read(key) is None

    (folder / key).chmod(0o666)
    folder.chmod(0o777)
    disk_cache.write({other: b"code"})

    assert disk_cache.read(key) is None
    assert not (folder / other).exists()


def test_the_folder_stays_bounded_and_keeps_what_is_in_use(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 2**18)
    disk_cache.write({"f" * 32: b"in use"})
    (folder / "notes.txt").write_text("not the cache's")

    for number in range(200):
        disk_cache.write({(key := f"{number:032x}"): bytes(8000)})
        os.utime(folder / key, (number, number))

        assert disk_cache.read("f" * 32) == b"in use"
        assert sum(each.stat().st_size for each in folder.iterdir()) <= 2**18
    assert (folder / "notes.txt").exists()


def test_a_reader_beside_writers_sees_only_whole_entries():
    key, versions = "c" * 32, [bytes([number]) * 50_000 for number in range(3)]

    def use(contents):
        return [disk_cache.write({key: contents}) or disk_cache.read(key) for _ in range(30)]

    with ThreadPoolExecutor(3) as pool:
        seen = {each for found in pool.map(use, versions) for each in found}

    assert seen - {None} <= set(versions)
    assert sys.platform == "win32" or None not in seen
