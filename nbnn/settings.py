"""Settings of the whole library, `nbnn.settings`. Assign to them."""

import os

import platformdirs


def _folder(variable: str, default: str) -> str | os.PathLike[str] | None:
    given = os.environ.get(variable, default)
    return None if given.lower() in ("", "0", "off", "none") else given


def _users_cache() -> str:
    """A container's user may have no home. Then platformdirs raises, or in older versions leaves the "~"."""
    try:
        folder = platformdirs.user_cache_dir("nbnn", appauthor=False)
    except RuntimeError:
        return "off"
    return "off" if folder.startswith("~") else folder


runs_folder = _folder("NBNN_RUNS", "nbnn_runs")
"""Where long runs save themselves. None turns that off. A run takes the value that it finds when it is made."""

cache_folder = _folder("NBNN_CACHE", _users_cache())
"""Where compiled code is kept for later processes. None turns that off. Large checkpoints lie there too."""
