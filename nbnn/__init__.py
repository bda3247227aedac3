"""A neural-network workbench that lives in Jupyter."""

import sys

from nbnn import layers
from nbnn.api.model import Model, Sequential
from nbnn.api.run import Run, runs
from nbnn.errors import DataError, DeviceError, FormatError, NbnnError, ShapeError, TrainingError
from nbnn.formats.params import read_params, write_params
from nbnn.graph import ops
from nbnn.layers import Input, Layer, merge
from nbnn.layers.tensor import Tensor
from nbnn.training import optimizers

# As with os.path, this lets `import nbnn.ops` find a module that lives elsewhere.
sys.modules.update({"nbnn.ops": ops, "nbnn.optimizers": optimizers})

__all__ = [
    "DataError",
    "DeviceError",
    "FormatError",
    "Input",
    "Layer",
    "Model",
    "NbnnError",
    "Run",
    "Sequential",
    "ShapeError",
    "Tensor",
    "TrainingError",
    "layers",
    "merge",
    "ops",
    "optimizers",
    "read_params",
    "runs",
    "write_params",
]
