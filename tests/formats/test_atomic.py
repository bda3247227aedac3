import os
import stat

import pytest

from nbnn.formats.atomic import atomic_write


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
    with pytest.raises(FileNotFoundError, match=r"absent.weights"):
        write(tmp_path / "absent" / "weights")


def test_a_folder_is_not_replaced(tmp_path):
    with pytest.raises(IsADirectoryError, match="not a regular file"):
        write(tmp_path)
