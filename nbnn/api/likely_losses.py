"""The loss to suggest for some targets, in the form and in errors. It is never used unasked."""

from typing import Any

import numpy as np

from nbnn.data import frames
from nbnn.network.network import Network
from nbnn.network.tensor import Tensor


def likely_losses(model: Network, y: Any) -> list[str]:
    """One name, or one for each output where they differ."""
    outputs = model.outputs
    if isinstance(y, dict) or (outputs[1:] and frames.is_frame(y)):
        y = [y.get(model.wiring.names[output.layer]) for output in outputs]
    elif len(outputs) == 1:
        y = [y]
    if not isinstance(y, list | tuple) or len(y) != len(outputs) or not outputs:
        return ["mse"]
    names = list(map(_likely_loss, outputs, y))
    return names if len(set(names)) > 1 else names[:1]


def _likely_loss(output: Tensor, y: Any) -> str:
    if not hasattr(y, "__len__"):
        return "mse"
    try:
        sample = np.asarray(y[:1000])
    except (TypeError, ValueError, KeyError):
        return "mse"
    shape = output.shape
    width = shape[-1] if len(shape) > 1 else 1
    is_text = sample.dtype.kind in "USO"
    is_binary = not is_text and np.isin(sample, (0, 1)).all()
    if width == 1:
        return "binary_cross_entropy" if is_text or is_binary else "mse"
    if sample.ndim < len(shape) or sample.shape[-1] == 1:
        return "cross_entropy"
    if is_binary:
        return "cross_entropy" if (sample.sum(axis=-1) == 1).all() else "binary_cross_entropy"
    return "mse"
