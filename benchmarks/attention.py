"""The memory that activations take as sequences grow, with attention in blocks and with its scores stored whole."""

import math
from unittest.mock import patch

import numpy as np
from large_models import LARGE
from report import header, row
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder

import nbnn
from nbnn.backends.cpu import executable
from nbnn.backends.cpu.device import CpuDevice
from nbnn.compiler import score_matrices


def megabytes(work, *arguments) -> list[str]:
    """The arena and the threads' scratch, of the largest program that `work` compiles. Nothing is run."""
    found = []
    for least_keys in (score_matrices._LEAST_KEYS, math.inf):
        with (
            patch.object(score_matrices, "_LEAST_KEYS", least_keys),
            patch.object(executable, "require_room") as asked,
            patch.object(CpuDevice, "run", lambda self, commands, stop=None: sum(count for _, count in commands)),
        ):
            work(*arguments)
        found.append(f"{max(call.args[0] for call in asked.call_args_list) / 1e6:,.0f}")
    return found


def step(model: nbnn.Model, steps: int) -> None:
    model.clone().fit(np.zeros((4, steps), int), np.arange(4), loss="cross_entropy", batch_size=4, steps=1).wait()


if __name__ == "__main__":
    header("workload", "in blocks, MB", "stored whole, MB")
    long_context = nbnn.from_torch(LARGE["long-context"].module(), np.zeros((2, 64), int))
    for length in (512, 1024, 2048, 4096):
        row(f"A step of long-context, 4 x {length:,}", *megabytes(step, long_context, length))
    sizes = WhisperConfig(d_model=384, encoder_layers=4, encoder_attention_heads=6, encoder_ffn_dim=1536)
    sound = np.zeros((1, 80, 3000), np.float32)
    whisper = nbnn.from_torch(WhisperEncoder(sizes).eval(), sound)
    row("`predict` of whisper-tiny's encoder, 1 x 1,500", *megabytes(lambda: whisper.clone().predict(sound)))
