"""Settings of the whole library, `nbnn.settings`. Assign to them."""

import os

_given = os.environ.get("NBNN_RUNS", "nbnn_runs")

runs_folder: str | os.PathLike[str] | None = None if _given.lower() in ("", "0", "off", "none") else _given
"""Where long runs save themselves. None turns that off. A run takes the value that it finds when it is made."""
