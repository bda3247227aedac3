import os

import pytest

from nbnn.backends.cpu import cores


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"membership": "0::/", "cpu.max": "max 100000"}, 8),
        ({"membership": "0::/", "cpu.max": "250000 100000"}, 3),
        ({"membership": "0::/hub/ada", "hub/cpu.max": "200000 100000", "hub/ada/cpu.max": "400000 100000"}, 2),
        ({"membership": "0::/hub/ada", "hub/bob/cpu.max": "100000 100000"}, 8),
        ({"membership": "3:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        (
            {
                "membership": "4:cpuset:/\n3:cpu,cpuacct:/hidden",
                "cpu,cpuacct/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            1,
        ),
    ],
)
def test_threads_follow_the_affinity_and_a_quota(files, expected, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("nbnn.cgroups._MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("nbnn.cgroups._ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.delenv("NBNN_THREADS", raising=False)

    assert cores.usable_cores() == expected
