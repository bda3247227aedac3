import errno
import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from nbnn.formats import atomic
from nbnn.formats.atomic import atomic_write
from nbnn.views.relay.mailbox import Mailbox
from tests.formats.killing import WAYS, model_of, values_in


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(b"old")
    return path


def write(path):
    with atomic_write(path) as file:
        file.write(b"new")


def test_the_old_contents_stay_until_the_block_ends(old):
    with atomic_write(old) as file:
        file.write(b"new")
        file.flush()
        assert old.read_bytes() == b"old"

    assert old.read_bytes() == b"new"
    assert list(old.parent.iterdir()) == [old]


def test_an_interrupt_leaves_the_old_file_and_nothing_else(old):
    with pytest.raises(KeyboardInterrupt), atomic_write(old) as file:
        file.write(b"half")
        raise KeyboardInterrupt

    assert old.read_bytes() == b"old"
    assert list(old.parent.iterdir()) == [old]


def test_a_failed_flush_leaves_the_old_file_and_nothing_else(old, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)

    with pytest.raises(OSError, match="No space"):
        write(old)

    assert old.read_bytes() == b"old"
    assert list(old.parent.iterdir()) == [old]


def test_a_write_protected_file_is_left_as_it_is_even_by_root(old):
    before = old.read_bytes()
    old.chmod(0o444)

    with pytest.raises(PermissionError, match="write-protected"):
        write(old)

    assert (old.read_bytes(), list(old.parent.iterdir())) == (before, [old])


def test_an_existing_file_keeps_its_permissions(old):
    old.chmod(0o640)

    write(old)

    assert stat.S_IMODE(old.stat().st_mode) == 0o640


def test_a_new_file_gets_ordinary_permissions(old):
    new = old.with_name("n" * 250)

    write(str(new))

    assert new.stat().st_mode == old.stat().st_mode


def test_a_link_is_followed(old):
    link = old.with_name("latest")
    link.symlink_to(old.name)

    write(link)

    assert link.is_symlink()
    assert old.read_bytes() == b"new"


def test_a_missing_folder_is_reported_by_the_path_that_was_given(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.+weights"):
        write(tmp_path / "absent" / "weights")


def test_a_folder_is_not_replaced(tmp_path):
    with pytest.raises(IsADirectoryError, match="not a regular file"):
        write(tmp_path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_killed_save_leaves_a_whole_file_and_the_next_save_clears_up():
    count = os.environ.get("NBNN_KILLS", "10")

    done = subprocess.run(
        [sys.executable, "-m", "tests.formats.killing", count], cwd=Path(__file__).parents[2], capture_output=True
    )

    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout.startswith(f"{count} kills".encode())


@pytest.mark.parametrize("name", WAYS)
def test_a_save_that_finds_no_room_names_the_file_and_leaves_the_old_one(name, tmp_path):
    resource = pytest.importorskip("resource")
    (save, read), limits = WAYS[name], resource.getrlimit(resource.RLIMIT_FSIZE)
    save(model_of(1), tmp_path / name)
    before = set(tmp_path.iterdir())

    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            save(model_of(2), tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert raised.value.errno == errno.EFBIG
    assert Path(raised.value.filename) in before
    assert set(tmp_path.iterdir()) == before
    assert values_in(read(tmp_path / name)) == {1}


def test_temporary_files_that_may_be_in_use_are_left(old):
    elsewhere, ancient = (old.with_name(f".nbnn-00000000-999999999-0000000{digit}.tmp") for digit in "01")
    elsewhere.touch()
    ancient.touch()
    os.utime(ancient, (0, 0))

    with atomic_write(old) as file:
        write(old.with_name("other"))
        file.write(b"outer")

    assert old.read_bytes() == b"outer"
    assert set(old.parent.glob(".*")) == {elsewhere}


def test_a_drive_without_modes_or_flushed_folders_can_be_written(old, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "chmod", refuse)
    monkeypatch.setattr(os, "open", refuse)

    write(old)

    assert old.read_bytes() == b"new"


@pytest.fixture
def held_open(monkeypatch):
    """As on Windows: a rename fails once for each item of the list."""
    holders, replace = [], Path.replace

    def replace_unless_held(source, target):
        if holders:
            raise PermissionError(errno.EACCES, holders.pop(), str(source))
        return replace(source, target)

    monkeypatch.setattr(atomic, "_IS_WINDOWS", True)
    monkeypatch.setattr(atomic, "_PAUSES", (0, 0, 0))
    monkeypatch.setattr(Path, "replace", replace_unless_held)
    return holders


def test_windows_is_given_time_to_let_go_of_a_file(old, held_open):
    held_open += ["Access is denied"] * 3

    write(old)

    assert old.read_bytes() == b"new"


def test_a_report_gets_through_while_the_server_reads_the_last_on_windows(tmp_path, held_open):
    mailbox = Mailbox(tmp_path, "kernel")
    held_open.append("Access is denied")

    mailbox.report([{"state": "finished"}])

    assert json.loads((mailbox.folder / "status.json").read_bytes())["runs"] == [{"state": "finished"}]


def test_a_file_that_stays_open_on_windows_is_named_and_left(old, held_open):
    held_open += ["Access is denied"] * 4

    with pytest.raises(PermissionError, match="weights"):
        write(old)

    assert [each.read_bytes() for each in old.parent.iterdir()] == [b"old"]


@pytest.mark.parametrize("name", ["at 12:30.nbnn", "best?.params", "NUL"])
def test_a_name_that_windows_reserves_is_refused_there(name, tmp_path, held_open):
    with pytest.raises(OSError, match="Windows does not allow"):
        write(tmp_path / name)

    assert not list(tmp_path.iterdir())
