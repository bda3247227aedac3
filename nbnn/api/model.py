"""A model: a network that predicts, trains and keeps its weights in files."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from nbnn import display
from nbnn.api import fit_setup
from nbnn.api.classes import Classes, Decisions
from nbnn.api.editable import Editable
from nbnn.api.evaluation import evaluated
from nbnn.api.explanations.activation_maps import activation_maps
from nbnn.api.explanations.column_shares import ColumnShares, column_shares
from nbnn.api.explanations.rows import background_from
from nbnn.api.explanations.subject import Subject
from nbnn.api.keras_habits import ADAM, KerasHabits, figures, is_verbose, refuse_keras_name, refuse_keras_objects
from nbnn.api.likely_losses import likely_losses
from nbnn.api.packed_models import pack_model
from nbnn.api.peeks import peek_weights
from nbnn.api.probabilities import Probabilities
from nbnn.api.rate_search import STEPS, RateSearch, search_for
from nbnn.api.run import Callback, Run, runs_using
from nbnn.api.run_data import opened
from nbnn.api.scores import Scores
from nbnn.api.summary import summary_of
from nbnn.api.weight_assignment import Names, set_dict
from nbnn.api.weights import Preview, load_weights, preview_weights, save_weights, undo_load
from nbnn.backends import selection
from nbnn.data.arrays import input_arrays, without_free_rows
from nbnn.data.batches import Parts
from nbnn.data.checks import checked_inputs
from nbnn.data.dataset import Dataset
from nbnn.data.entries import by_name
from nbnn.data.image_folder import ImageFolder
from nbnn.data.in_memory import InMemory
from nbnn.data.tables import encoded_inputs, takers_of
from nbnn.errors import FormatError, ShapeError
from nbnn.formats.atomic import FilePath
from nbnn.formats.file_objects import File, NewFile
from nbnn.formats.mxnet.export.exporter import write_checkpoint
from nbnn.formats.native.code import write_code
from nbnn.formats.native.config.catalogue import ModelKinds
from nbnn.formats.native.config.writer import write_config
from nbnn.formats.native.nbnn_file import keys_of, network_from_bytes, write_model
from nbnn.formats.torch.state_dict import state_dict_of
from nbnn.formats.weights.data_note import note_of
from nbnn.formats.weights.noted_arrays import with_note
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array
from nbnn.inspection.activations import activations_of
from nbnn.inspection.costs import Cost, costs_of
from nbnn.inspection.profiler import Profile, fused_layers, made_up_inputs, profile_of
from nbnn.layers.table.text_vectorization import TextVectorization
from nbnn.network.chain import Chain
from nbnn.network.copies import clone_network, copy_of
from nbnn.network.definition import own_attributes
from nbnn.network.inputs import TEXT
from nbnn.network.layer import Layer, one_or_list
from nbnn.network.measures import Measures
from nbnn.network.network import Network
from nbnn.network.parameter import settle
from nbnn.network.tensor import Tensor
from nbnn.offers.expressions import notes_arguments
from nbnn.packing.flow import float_layers
from nbnn.runtime.kept_types import in_type, kept_type
from nbnn.runtime.parts import joined, predicted
from nbnn.runtime.prediction import narrowed
from nbnn.runtime.store import present_values
from nbnn.training.objective.objective import inference_trace
from nbnn.training.optimizers import optimizers
from nbnn.training.run.changes import Change
from nbnn.training.run.placement import Placement
from nbnn.training.settings import checked_count


class Model(Editable, KerasHabits):
    """The layers between some inputs and some outputs.

    `seed` decides the first weights. `device` is "auto", "cpu", "cuda" or "reference".
    """

    def __init__(
        self,
        inputs: Tensor | Sequence[Tensor] | Mapping[str, Tensor],
        outputs: Tensor | Sequence[Tensor],
        seed: int | None = None,
        device: str = "auto",
    ) -> None:
        self.device = device
        super().__init__(list(inputs.values()) if isinstance(inputs, Mapping) else inputs, outputs, seed)
        if isinstance(inputs, Mapping) and list(inputs) != list(self.input_names):
            raise ValueError(
                f"Data is matched to the inputs' names, {list(self.input_names)}, but the keys are {list(inputs)}. "
                "Give each Input its key as name=."
            )

    @property
    def classes(self) -> Any:
        """The text labels in the order of their scores, or None. For several outputs, a dict of them by name."""
        labelled = {name: Classes(labels) for name, labels in self.class_names.items()}
        return (labelled or None) if self.outputs[1:] else next(iter(labelled.values()), None)

    @classes.setter
    def classes(self, labels: Any) -> None:
        if labels is not None and not isinstance(labels, Mapping):
            labels = {self.output_names[0]: labels} if len(self.outputs) == 1 else labels
        found = {} if labels is None else by_name(labels, self.output_names, "output")
        self.class_names = {name: list(map(str, each)) for name, each in found.items()}

    def inputs_for(self, inputs: Sequence[Any], **keywords: Any) -> tuple[Tensor, ...]:
        tensors = super().inputs_for(inputs, **keywords)
        # An outer input of one text has to hold its tokens too.
        for inner, outer in zip(self.inputs, tensors, strict=False):
            for layer in takers_of(self, inner) if outer.layer.is_input else ():
                if isinstance(layer, TextVectorization):
                    layer.connect([outer])
        return tensors

    def encode(self, x: Any) -> dict[str, Array]:
        """By input name, the arrays that an exported model takes for `x`: columns in order, and text as numbers."""
        types = (kept_type(each) or each.dtype for each in self.inputs)
        arrays = zip(self.input_names, joined(self._checked_data(x).parts()), types, strict=True)
        return {name: array.astype(INT32 if dtype == TEXT else dtype) for name, array, dtype in arrays}

    def predict(self, x: Any, batch_size: int | None = None, verbose: int | str = "auto") -> Any:
        """The output for each row of `x`, or a list of outputs. `x` is what `fit` takes, a source of batches too.

        It prints nothing, whatever `verbose` is.
        """
        predictor, narrow = self._ready_predictor(), narrowed(x)
        if batch_size is None and (y := predictor.again(narrow)) is not None:
            return y
        data, size = opened(self, Parts(x)), _checked_batch(batch_size)
        if data.is_resident:
            return predictor.predict(narrow, partial(self._input_arrays, x), size)
        parts = self._with_checked_inputs(data).parts(size)
        results = predicted(predictor.inference, predictor.network.trace, parts, size)
        return one_or_list(list(map(in_type, results, map(kept_type, self.outputs))))

    def predict_classes(self, x: Any, batch_size: int | None = None) -> Any:
        """The likeliest class for each row: its text label if `classes` has them, and otherwise its number."""
        predictor, size = self._ready_predictor(), _checked_batch(batch_size)
        decisions = Decisions.of(predictor.network, self._measures.loss)
        numbers = predicted(predictor.inference, decisions, self._checked_data(x).parts(size), size)
        return one_or_list(decisions.labels(numbers, self.class_names))

    def predict_proba(self, x: Any, batch_size: int | None = None) -> Any:
        """The probability of each class, along the last axis. As in scikit-learn, one score gives two columns."""
        predictor, size = self._ready_predictor(), _checked_batch(batch_size)
        function = Probabilities.of(predictor.network, self._measures.loss)
        return one_or_list(predicted(predictor.inference, function, self._checked_data(x).parts(size), size))

    def _checked_data(self, x: Any) -> Dataset:
        return self._with_checked_inputs(opened(self, Parts(x)))

    def _with_checked_inputs(self, data: Dataset) -> Dataset:
        """A source's targets are ignored."""
        return data.checked(lambda parts: self._input_arrays(parts.x))

    def _input_arrays(self, x: Any, check_values: bool = True) -> list[Array]:
        return checked_inputs(self, x, finite=check_values, nodes=self._ready_predictor().inputs)

    def _sample(self, x: Any) -> Any:
        """The graph view hands on a list of arrays that are encoded already."""
        x = x.images if isinstance(x, ImageFolder) else x
        is_encoded = isinstance(x, list) and all(
            isinstance(each, np.ndarray) and each.dtype.kind in "fiub" for each in x
        )
        return x if is_encoded or x is None or not self.inputs else encoded_inputs(self, x)

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        *,
        loss: Any = None,
        metrics: Any = None,
        loss_weights: Any = None,
        sample_weight: Any = None,
        pos_label: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        return_dict: bool = True,
    ) -> Scores:
        """The loss and the metrics over all rows, as a dict. By default they are those of the last `fit` or `compile`.

        `loss, accuracy = model.evaluate(x, y)` works too, whatever `return_dict` is. `verbose=1` or 2 prints them.
        """
        refuse_keras_objects(locals())
        predictor, size = self._ready_predictor(), _checked_batch(batch_size)
        measures, last = Measures(loss, metrics, loss_weights, pos_label), self._measures
        if loss is None and last.loss is not None:
            measures = Measures(*(old if new is None else new for old, new in zip(last, measures, strict=True)))
        elif loss is None and (y is not None or not inference_trace(self)[0].losses):
            likely = json.dumps(one_or_list(likely_losses(self, y)))
            raise ValueError(f"evaluate needs a loss, such as loss={likely}: no fit or compile has given one.")
        values = evaluated(predictor, Parts(x, y, sample_weight), measures, size)
        if is_verbose(verbose):
            print(figures(values))
        return Scores(values, is_ordered=len(self.outputs) == 1)

    @notes_arguments
    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        loss: Any = None,
        optimizer: str | optimizers.Optimizer | Mapping[str, str | optimizers.Optimizer] = ADAM,
        train_step: Callable[..., Any] | None = None,
        epochs: int | None = None,
        steps: int | None = None,
        batch_size: int = 32,
        validation_split: float | None = None,
        validation_data: Any = None,
        shuffle: bool = True,
        metrics: Any = None,
        loss_weights: Any = None,
        class_weight: Any = None,
        sample_weight: Any = None,
        pos_label: Any = None,
        scale_targets: bool | Sequence[str] | None = None,
        callbacks: Callback | Iterable[Callback] | None = None,
        changes: Mapping[int, Mapping[str, Any]] | Sequence[Change] | None = None,
        precision: str | None = None,
        client: Any = None,
        seed: int | None = None,
        name: str | None = None,
        verbose: int | str = "auto",
    ) -> Run:
        """Check and copy the data, start training in the background, and return the run.

        - `x` and `validation_data` may be sources of batches, such as a DataLoader. Large memory maps are not copied.
        - The run lasts for `epochs` or `steps`, by default one epoch.
        - `validation_split` holds out rows that depend on the data alone: see `run.split`.
        - `shuffle=False` keeps the order of the rows, and validates on the last ones.
        - `callbacks` are called with the run after each epoch. `verbose=1` or 2 prints a line for each epoch.
        - `changes` are settings by step, such as `{500: {"learning_rate": 1e-4}}`, which act after that many steps.
        - `train_step(step, x, y)` takes the place of `loss` and `metrics`. `optimizer` may then be a dict by model.
        - `pos_label` is the class that precision, recall and F1 are about, where there are two.
        - `scale_targets=False` drops the note on targets that need a `TargetScaling`, and True insists on that layer.
        - `precision="bfloat16"` rounds the factors of products to 16 bits in this run, and `"tf32"` lets a GPU round
          them to 19. By default it is the model's.
        - `seed` decides the order of the rows and the dropout. By default it follows from the model's seed and weights.
        - `client` is a Dask client, whose workers then share each batch. `batch_size` counts the rows of them all.

        `compile` sets defaults for the optimizer, the loss and the metrics.
        """
        arguments, placement = self._with_compiled(locals()), Placement.of(self.device, client)
        return Run(self, fit_setup.prepare(self, arguments), placement).launch()

    def find_learning_rate(self, x: Any, y: Any = None, *, steps: int = STEPS, **arguments: Any) -> RateSearch:
        """Train copies for `steps` steps at each of about ten rates. The result has the `rate` to use, and a curve.

        It takes the arguments of `fit`, such as `loss`, `optimizer` and `batch_size`. The model stays as it is.
        """
        usual = Model.fit.__kwdefaults__ or {}
        if unknown := [name for name in arguments if name not in usual]:
            raise TypeError(f"find_learning_rate takes the arguments of fit, which has no {unknown[0]!r}.")
        own = {"x": x, "y": y, "steps": steps, "epochs": None, "callbacks": None, "changes": None, "name": "a trial"}
        recipe = fit_setup.prepare(self.clone(), self._with_compiled(usual | arguments) | own).recipe
        return search_for(recipe, Placement.of(self.device, arguments.get("client")), steps)

    @notes_arguments
    def trainer(self, x: Any, y: Any, **arguments: Any) -> Any:
        """A form that chooses the main arguments of `fit`, with a Start button. Others, such as `metrics`, go here."""
        form = display.trainer_form(self, x, y)
        form.pass_on(arguments)
        return form

    def active_runs(self) -> list[Run]:
        """The queued, running and paused runs that use any of its parameters."""
        return runs_using(self.all_parameters())

    def to_config(self) -> dict[str, Any]:
        """Its structure and settings as plain JSON data, for `from_config`. The weights are not part of it."""
        with self._writing("has no config") as model:
            return write_config(model, MODEL_KINDS)

    def save(self, path: File) -> None:
        """Write the whole model as a `.nbnn` file, for `load`. `path` may be an open file."""
        refuse_keras_name(path)
        settle(self.all_parameters(), write=False)
        with self._writing("was not saved") as model:
            if self.inputs:
                self.initialize()
            write_model(path, model, MODEL_KINDS)

    def save_params(self, path: FilePath) -> None:
        """Write the parameters as an MXNet checkpoint, or as safetensors if the name ends in `.safetensors`."""
        save_weights(self, path)

    def export_mxnet(self, prefix: FilePath, epoch: int = 0) -> tuple[Path, Path]:
        """Write `<prefix>-symbol.json` and `<prefix>-<epoch>.params` for MXNet, and return their paths."""
        with self._writing("was not exported") as model:
            return write_checkpoint(model, prefix, epoch)

    def export_onnx(self, path: FilePath) -> None:
        """Write its prediction as an ONNX file, in which the batch and other unknown sizes stay free."""
        # The onnx package is an extra.
        from nbnn.formats.onnx.exporter import write_onnx

        with self._writing("was not exported") as model:
            write_onnx(model, path)

    def get_params(self) -> dict[str, Array]:
        """Copies of the parameters by bare name, in the layouts of MXNet and PyTorch.

        The dict carries the vocabularies, columns and classes along, and `set_params` restores them.
        """
        return with_note(super().get_params(), note_of(self).encoded())

    def state_dict(self) -> dict[str, Any]:
        """Copies of the parameters as PyTorch's tensors, for `load_state_dict` of the module that it came from."""
        return state_dict_of(self)

    def set_params(self, params: Mapping[str, Any], *, partial: bool = False, names: Names = None) -> None:
        """Set every parameter from a dict like that of `get_params`, or change nothing.

        A PyTorch `state_dict()` is matched as `load_params` matches a file.
        """
        set_dict(self, params, partial, names)

    def load_params(self, path: FilePath, *, partial: bool = False, names: Names = None) -> None:
        """Set every parameter from a file of weights, with its vocabularies, columns and classes, or change nothing.

        `partial` passes over names that differ, and over a head of another size. `names` is a dict or a function that
        gives the model's names for the file's, or None for those to leave out.
        """
        load_weights(self, path, partial, names)

    def preview_params(self, path: FilePath, *, names: Names = None) -> Preview:
        """What `load_params` would match, rename and refuse. It reads no values, and waits for no run."""
        return preview_weights(self, path, names)

    def undo_load(self, *, discard_training: bool = False) -> None:
        """Bring back the weights from before the last `load_params`. If they have changed since, that raises."""
        undo_load(self, discard_training)

    def clone(self) -> Self:
        """An independent model with the same layers, seed and weights."""
        settle(self.all_parameters(), write=False)
        if any(parameter.value is not None for parameter in self.all_parameters()):
            self.initialize()
        return clone_network(self, present_values(self.all_parameters()))

    def pack(self) -> "Model":
        """An independent, frozen model that predicts the same, with one bit for each weight of its binary layers."""
        packed = pack_model(self.clone(), Model, selection.choose(self._device).device)
        packed.device = self._device
        packed._take_fitted(self)
        return packed

    def float_layers(self) -> dict[str, str]:
        """By name, the layers whose weights `pack` leaves, or has left, in float, each with the reason."""
        return float_layers(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.clone()

    def __copy__(self) -> Self:
        twin = self._as_wired()
        twin._taken_from = twin._names_then = None
        for layer in self.wiring.names:
            layer.held_by(twin)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        self.save(file := NewFile())
        usual = vars(Sequential())
        added = {name: each for name, each in own_attributes(self).items() if name not in usual}
        return _unpickled, (file.getvalue(), type(self)), added | {"_device": self._device, "_compiled": self._compiled}

    def summary(self) -> None:
        """Print its layers, with their shapes and parameter counts."""
        self._find_inputs()
        print(summary_of(self))

    def show(self, x: Any = None) -> None:
        """Display it. With a sample `x`, the view shows each layer's activations too."""
        display.show_model(self, self._sample(x))

    def costs(self) -> dict[Layer, Cost]:
        """The parameters, arithmetic and memory of each layer, nested ones too, for one example."""
        return costs_of(self)

    def activations(self, x: Any) -> dict[str, Array]:
        """What each layer gives for `x` in inference, by name. All rows are computed at once."""
        predictor = self._ready_predictor()
        return activations_of(predictor.network, predictor.inference, input_arrays(self._sample(x), predictor.inputs))

    def class_activation_map(
        self, x: Any, label: Any = None, *, layer: str | None = None, output: str | None = None
    ) -> Array:
        """Where each image speaks for its predicted class, or for `label`: (rows, height, width), from 0 to 1.

        This is Grad-CAM, on the last layer that gives a map, or on the one that is named.
        """
        predictor, arrays = self._ready_predictor(), joined(self._checked_data(x).parts())
        return activation_maps(Subject.of(predictor.network, output), predictor.inference, arrays, label, layer)

    def column_shares(
        self, x: Any, background: Any = None, *, label: Any = None, output: str | None = None
    ) -> ColumnShares:
        """How far each column moves each row's prediction from that for the `background` rows, by default all of `x`.

        These are sampled Shapley values: of the probability of the predicted class or of `label`, or of an estimate.
        """
        predictor, arrays = self._ready_predictor(), joined(self._checked_data(x).parts())
        if background is None and len(arrays[0]) < 2:
            raise ValueError("One row needs others to be compared with. Give the training rows as background.")
        usual = background_from(InMemory.of(arrays) if background is None else self._checked_data(background))
        return column_shares(Subject.of(predictor.network, output), predictor.inference, arrays, usual, label)

    def profile(self, x: Any = None, batch_size: int = 32) -> Profile:
        """Time inference on its device, kernel by kernel, on the first rows of `x` or else on noise."""
        self.require_runnable()
        rows, nodes = checked_count("batch_size", batch_size), self.input_nodes
        arrays = made_up_inputs(self, rows) if x is None else input_arrays(self._sample(x), nodes)
        batch = arrays if without_free_rows(nodes) else [array[:rows] for array in arrays]
        return profile_of(self, selection.choose(self._device).device, batch)

    def fused_layers(self) -> list[tuple[Layer, ...]]:
        """The groups of layers that share a kernel in inference. Nothing is run."""
        return fused_layers(self)

    def peek_params(self) -> dict[str, Array]:
        """As `get_params`, but at once: a run gives its latest step, and parameters without a value are left out."""
        return with_note(peek_weights(self), note_of(self).encoded())

    def to_code(self) -> str:
        """Python that builds it again, as the variable `model`. The weights are not part of it."""
        self._find_inputs()
        return write_code(self, self.to_config)

    def to_graphviz(self) -> Any:
        """Its graph, as a `graphviz.Digraph`."""
        return display.graphviz_of(self)

    def export_graph(self, path: FilePath, *, unfold: bool | Iterable[str] = False) -> None:
        """Write its picture as .svg, .png or .dot. `unfold` opens all that is folded, or the parts with these names."""
        display.export_graph(self, path, unfold)

    @contextmanager
    def _writing(self, outcome: str) -> Iterator[Self]:
        """Gives a copy with the same parameters, whose layers have the settings that they compute with."""
        # Passes on any shapes that loaded values have made known. A graph that cannot run is written all the same.
        with suppress(ShapeError):
            self.require_runnable()
        try:
            yield copy_of(self)
        except FormatError as error:
            raise FormatError(f'"{self.name}" {outcome}: {error}\nsave_params still keeps the weights.') from error

    def _config_with(self, constants: dict[str, Array]) -> dict[str, Any]:
        model = copy_of(self)
        return write_config(model, MODEL_KINDS, constants, keys_of(model))


class Sequential(Chain, Model):
    """A model that is one layer after another. It starts with an `Input`, or with a layer that has `input_shape`."""

    def __init__(self, layers: Iterable[Layer | Tensor] = (), seed: int | None = None, device: str = "auto") -> None:
        self.device = device
        super().__init__(layers, seed)


MODEL_KINDS = ModelKinds(Model, Sequential)


def _unpickled(contents: bytes, kind: type[Model]) -> Network:
    """Pickles name this function, so it stays here."""
    model = network_from_bytes(contents, MODEL_KINDS)
    model.__class__ = kind
    return model


def _checked_batch(size: int | None) -> int | None:
    return None if size is None else checked_count("batch_size", size)
