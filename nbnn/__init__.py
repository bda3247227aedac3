"""A neural-network workbench that lives in Jupyter."""

import sys

from nbnn import display, layers, settings, shapes
from nbnn.api.comparing import Comparison, compare
from nbnn.api.doctor import doctor
from nbnn.api.loading import from_config, load
from nbnn.api.model import Model, Sequential
from nbnn.api.module import Module
from nbnn.api.resuming import resume
from nbnn.api.run import Run, runs
from nbnn.api.sweeping.starting import sweep
from nbnn.api.sweeping.sweep import Sweep
from nbnn.errors import DataError, DeviceError, FormatError, NbnnError, ShapeError, TrainingError
from nbnn.formats.params import read_params, write_params
from nbnn.graph import ops
from nbnn.layers import Input, Layer, initializers, merge
from nbnn.layers.tensor import Tensor
from nbnn.runtime.cached_op import CachedOp, Predictor
from nbnn.runtime.parameter_store import ParameterStore
from nbnn.training import callbacks, optimizers, schedules

# As with os.path, this lets `import nbnn.ops` find a module that lives elsewhere.
sys.modules.update(
    {
        "nbnn.callbacks": callbacks,
        "nbnn.initializers": initializers,
        "nbnn.ops": ops,
        "nbnn.optimizers": optimizers,
        "nbnn.schedules": schedules,
    }
)

display.draw_shape_errors()

__all__ = [
    "CachedOp",
    "Comparison",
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
    "Sweep",
    "Tensor",
    "TrainingError",
    "callbacks",
    "compare",
    "doctor",
    "from_config",
    "initializers",
    "layers",
    "load",
    "merge",
    "ops",
    "optimizers",
    "read_params",
    "resume",
    "runs",
    "schedules",
    "settings",
    "shapes",
    "sweep",
    "write_params",
]
