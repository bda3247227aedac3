"""Milliseconds that minilm waits for a second `fit` and for a new length, with compiled code on disk and without."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from meters import seconds_of
from report import header, ms, row
from workers import in_new_process

import nbnn

LENGTHS = range(20, 24)


def export(folder: str) -> None:
    from large_models import LARGE

    nbnn.from_torch(LARGE["minilm"].module(), LARGE["minilm"].data(1)[0][:2]).save(Path(folder, "model.nbnn"))


def until_first_step(model: nbnn.Model, x: np.ndarray) -> float:
    """Up to the moment at which the device is given the step."""
    device, starts = nbnn.backends.selection.choose("cpu").device, []
    device.run = lambda *arguments: starts.append(time.perf_counter()) or type(device).run(device, *arguments)
    called = time.perf_counter()
    model.fit(x, np.zeros(len(x), int), loss="cross_entropy", batch_size=len(x), steps=1).wait()
    del device.run
    return starts[0] - called


def waits(folder: str) -> list[float]:
    nbnn.settings.cache_folder = folder
    model, ids = nbnn.load(Path(folder, "model.nbnn"), device="cpu"), np.ones((16, 64), np.int32)
    fits = [until_first_step(model, ids) for _ in range(4)]
    new_fits = [until_first_step(model, ids[:, :length]) for length in LENGTHS[:2]]
    model.predict(ids[:1])
    first, again = ([seconds_of(model.predict, ids[:1, :length]) for length in LENGTHS] for _ in range(2))
    return [fits[0], *map(statistics.median, (fits[1:], new_fits, first, again))]


if __name__ == "__main__":
    header("folder", "first `fit`", "second `fit`", "`fit`, new length", "`predict`, new length", "`predict`, again")
    with tempfile.TemporaryDirectory() as place:
        in_new_process("waits", "export", place)
        for state in ("empty", "warm"):
            row(state, *map(ms, in_new_process("waits", "waits", place)))
