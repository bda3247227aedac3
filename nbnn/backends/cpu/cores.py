"""How many threads there may be."""

import math
import os
from contextlib import suppress

from nbnn.cgroups import groups_for

# By the version of cgroups: the files that hold a quota and its period.
_QUOTAS = {2: ["cpu.max"], 1: ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def usable_cores() -> int:
    """The cores that this process may use, within its container's quota. NBNN_THREADS overrides it."""
    if chosen := os.environ.get("NBNN_THREADS"):
        return max(1, int(chosen))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for version, group in groups_for("cpu"):
        # The files may be absent, and hold "max" or -1 where there is no quota.
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in _QUOTAS[version] for word in (group / name).read_text().split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores
