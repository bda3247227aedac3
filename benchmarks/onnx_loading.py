"""Times `load` of MiniLM's ONNX file and weighs its memory. Then times the model beside ONNX Runtime."""

import resource
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from report import compared, header, row
from timing import alternating, seconds_each

import nbnn


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def seconds_a_call(function) -> float:
    function()
    return seconds_each(lambda calls: [function() for _ in range(calls)], 0.3)


if __name__ == "__main__":
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    before, start = peak_bytes(), time.perf_counter()
    model = nbnn.load(path)
    seconds, growth = time.perf_counter() - start, peak_bytes() - before
    header(f"load, with onnx {onnx.__version__}", "seconds", "peak memory over the file's size")
    row("all-MiniLM-L6-v2", f"{seconds:.2f}", f"{growth / Path(path).stat().st_size:.1f}")

    session = onnxruntime.InferenceSession(path)
    header("predict", "nbnn, ms", "ONNX Runtime, ms", "ratio")
    for rows, steps in ((1, 32), (16, 128)):
        ids = np.random.default_rng(0).integers(1000, 20000, (rows, steps))
        x = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        calls = partial(model.predict, x), partial(session.run, None, x)
        compared(f"{rows} x {steps} tokens", *alternating(*(partial(seconds_a_call, each) for each in calls)))
