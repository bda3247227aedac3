"""A neural-network workbench that lives in Jupyter."""

import sys

from nbnn import layers, shapes
from nbnn.api.loading import from_config, load
from nbnn.api.model import Model, Sequential
from nbnn.api.module import Module
from nbnn.api.run import Run, runs
from nbnn.errors import DataError, DeviceError, FormatError, NbnnError, ShapeError, TrainingError
from nbnn.formats.params import read_params, write_params
from nbnn.graph import ops
from nbnn.layers import Input, Layer, initializers, merge
from nbnn.layers.tensor import Tensor
from nbnn.runtime.cached_op import CachedOp, Predictor
from nbnn.runtime.parameter_store import ParameterStore
from nbnn.training import optimizers, schedules

# As with os.path, this lets `import nbnn.ops` find a module that lives elsewhere.
sys.modules.update(
    {"nbnn.initializers": initializers, "nbnn.ops": ops, "nbnn.optimizers": optimizers, "nbnn.schedules": schedules}
)

__all__ = [
    "CachedOp",
    "DataError",
    "DeviceError",
    "FormatError",
    "Input",
    "Layer",
    "Model",
    "Module",
    "NbnnError",
    "ParameterStore",
    "Predictor",
    "Run",
    "Sequential",
    "ShapeError",
    "Tensor",
    "TrainingError",
    "from_config",
    "initializers",
    "layers",
    "load",
    "merge",
    "ops",
    "optimizers",
    "read_params",
    "runs",
    "schedules",
    "shapes",
    "write_params",
]
