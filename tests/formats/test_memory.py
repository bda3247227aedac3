import pytest

from nbnn import DeviceError, memory

MB = 10**6


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr("nbnn.cgroups._MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("nbnn.cgroups._ROOT", tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def test_without_cgroups_the_machine_is_the_limit(cgroups):
    memory.require_room(100 * MB, "a table")

    with pytest.raises(DeviceError, match=r"memory for a table: about 4,000,000\.0 GB is needed"):
        memory.require_room(4 * 10**15, "a table")
    with pytest.raises(DeviceError, match=r"2\^2000 bytes"):
        memory.require_room(2**2000, "a table")


def test_the_limit_of_an_outer_cgroup_holds_and_its_file_cache_is_free(cgroups):
    cgroups({"membership": "0::/pod/job", "pod/job/memory.max": "max", "pod/job/memory.current": 0})
    cgroups({"pod/memory.max": 300 * MB, "pod/memory.current": 250 * MB})
    cgroups({"pod/memory.stat": f"anon {190 * MB}\nactive_file {20 * MB}\ninactive_file {40 * MB}"})

    memory.require_room(110 * MB, "a table")
    with pytest.raises(DeviceError, match="about 111 MB is needed, and 110 MB is free"):
        memory.require_room(111 * MB, "a table")


def test_a_version_1_cgroup_is_seen_from_inside_a_container(cgroups):
    cgroups({"membership": "3:cpu,cpuacct:/docker/a\n2:memory:/docker/a"})
    cgroups({"memory/memory.limit_in_bytes": 200 * MB, "memory/memory.usage_in_bytes": 80 * MB})

    assert memory.free_bytes() == 120 * MB
