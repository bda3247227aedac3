"""A neural-network workbench that lives in Jupyter."""

import sys
from importlib import import_module
from types import ModuleType

from nbnn import display, layers, settings, shapes
from nbnn.api.comparison import Comparison, compare
from nbnn.api.doctor import doctor
from nbnn.api.groups import group
from nbnn.api.keras_models import from_keras
from nbnn.api.model import Model, Sequential
from nbnn.api.model_files import from_config, load
from nbnn.api.run import Run, runs
from nbnn.api.saved_runs import resume
from nbnn.api.torch_modules import from_torch
from nbnn.data.image_folder import ImageFolder, image_dataset_from_directory
from nbnn.errors import DataError, DeviceError, FormatError, NbnnError, ShapeError, TrainingError
from nbnn.formats.params import read_params, write_params
from nbnn.graph import ops
from nbnn.inspection import fixes as _fixes  # noqa: F401 (it provides hooks)
from nbnn.layers import Input, Layer, merge
from nbnn.module.cached_op import CachedOp, Predictor
from nbnn.module.module import Module
from nbnn.module.parameter_store import ParameterStore
from nbnn.network import initializers, regularizers
from nbnn.network.tensor import Tensor
from nbnn.sweeps.sweep import Sweep, active_sweeps
from nbnn.sweeps.sweep_setup import sweep
from nbnn.training import losses
from nbnn.training.optimizers import optimizers, schedules
from nbnn.training.own_step.context import StepContext
from nbnn.training.run import callbacks
from nbnn.version import __version__ as __version__

# As with os.path, this lets `import nbnn.ops` find a module that lives elsewhere.
sys.modules.update(
    {
        "nbnn.callbacks": callbacks,
        "nbnn.initializers": initializers,
        "nbnn.losses": losses,
        "nbnn.ops": ops,
        "nbnn.optimizers": optimizers,
        "nbnn.regularizers": regularizers,
        "nbnn.schedules": schedules,
    }
)

display.draw_shape_errors()


def __getattr__(name: str) -> ModuleType:
    """`nbnn.sklearn` loads scikit-learn, so it waits until it is used."""
    if name != "sklearn":
        raise AttributeError(f"module 'nbnn' has no attribute {name!r}")
    return import_module("nbnn.sklearn")


__all__ = [
    "CachedOp",
    "Comparison",
    "DataError",
    "DeviceError",
    "FormatError",
    "ImageFolder",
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
    "StepContext",
    "Sweep",
    "Tensor",
    "TrainingError",
    "active_sweeps",
    "callbacks",
    "compare",
    "doctor",
    "from_config",
    "from_keras",
    "from_torch",
    "group",
    "image_dataset_from_directory",
    "initializers",
    "layers",
    "load",
    "losses",
    "merge",
    "ops",
    "optimizers",
    "read_params",
    "regularizers",
    "resume",
    "runs",
    "schedules",
    "settings",
    "shapes",
    "sweep",
    "write_params",
]
