"""Goes on with a run from the file that it saved."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from nbnn.api import first_version_runs
from nbnn.api.model import MODEL_KINDS, Model
from nbnn.api.own_step_setup import opened_for_step, own_step
from nbnn.api.run import Run
from nbnn.api.run_data import RunData, validation_share
from nbnn.backends import selection
from nbnn.compiler.precision import checked_precision
from nbnn.data.batches import Parts
from nbnn.data.sources import RunLength
from nbnn.data.torch_datasets import in_batches
from nbnn.errors import DataError, FormatError, ShapeError
from nbnn.formats.atomic import FilePath
from nbnn.formats.native.config.reader import read_config
from nbnn.formats.native.nbnn_file import keys_of, parameters_by_key, parameters_read
from nbnn.formats.native.run_file import SUFFIX, read_run
from nbnn.graph.node import Array
from nbnn.network.copies import clone_network
from nbnn.network.measures import Measures
from nbnn.network.parameter import Parameter
from nbnn.offers.expressions import notes_arguments
from nbnn.runtime.store import assign_values
from nbnn.training.objective.objective import make_objective
from nbnn.training.objective.sample_weights import with_class_weights
from nbnn.training.objective.samples import completed, with_functions_kept
from nbnn.training.objective.target_scales import with_gradient_factors
from nbnn.training.optimizers import optimizers
from nbnn.training.optimizers.updates import Update
from nbnn.training.run import runs_folder, stored_data, stored_run
from nbnn.training.run.callbacks import Callbacks, EarlyStopping, ReduceLROnPlateau, checked_callbacks
from nbnn.training.run.placement import Placement
from nbnn.training.run.prepared_run import PreparedRun
from nbnn.training.run.scheduler import SCHEDULER
from nbnn.training.settings import checked_count
from nbnn.training.step.fit_step import FitStep
from nbnn.training.step.recipe import Recipe


class _Given(NamedTuple):
    """The arguments of `resume`, but for the path."""

    x: Any
    y: Any
    validation_data: Any
    sample_weight: Any
    loss: Any
    metrics: Any
    optimizer: Any
    callbacks: Any
    model: Model | None
    device: str | None
    train_step: Any
    client: Any


class _Saved(NamedTuple):
    """The arguments of `fit`, as the file has them. One that was code is `saved.NeedsCode`."""

    name: str
    loss: Any
    metrics: Any
    optimizer: Any
    train_step: Any
    loss_weights: Any
    class_weight: Any
    pos_label: Any
    is_first_version: bool
    had_validation_data: bool
    had_callbacks: bool
    early_stopping: EarlyStopping | None
    plateau: ReduceLROnPlateau | None
    batch_size: int
    seed: int
    optimizer_start: int
    precision: str


@notes_arguments
def resume(
    path: FilePath,
    x: Any,
    y: Any = None,
    *,
    validation_data: Any = None,
    sample_weight: Any = None,
    loss: Any = None,
    metrics: Any = None,
    optimizer: Any = None,
    train_step: Any = None,
    callbacks: Any = None,
    model: Model | None = None,
    device: str | None = None,
    client: Any = None,
) -> Run:
    """Continue a saved run in the background, as if it had never stopped. Its model is `run.model`.

    `path` is its file, or a folder: then it is the latest run on this data, by preference one that was cut off.
    The data must be what the run had; a source of batches is taken on trust.
    A file holds no code, so a train_step, a loss, metric or callback that was a function, and an optimizer of your own
    class, must be given again.
    `model` is for a model that cannot be saved; it is copied. On another `device`, the bits differ.
    With a Dask `client` it goes on on its workers, however many the run had before.
    """
    SCHEDULER.refuse_in_callback("resume a saved run")
    path = Path(path).expanduser()
    path.stat()  # A missing file gets Python's usual error.
    files = runs_folder.latest_files(path) if path.is_dir() else [path]
    given = _Given(
        x, y, validation_data, sample_weight, loss, metrics, optimizer, callbacks, model, device, train_step, client
    )
    refusals = []
    for file in files:
        try:
            run = _read(file, given)
        except DataError as error:
            refusals.append(error)
            continue
        if files[1:]:
            run._controller.output.warn(f'The folder holds {len(files)} runs. This is "{run.name}", from {file}.\n')
        return run.launch()
    raise refusals[0] if refusals else FormatError(f"Cannot resume {path}: it is a folder with no {SUFFIX} file.")


def _read(path: Path, given: _Given) -> Run:
    with _faults_of(path):
        document, arrays = read_run(path)
        network, named = _model(document, arrays, given.model)
        was, saved_device = _saved_arguments(document), document.get("device", "auto")
        if given.device is None and saved_device not in selection.DEVICE_NAMES:
            raise FormatError(f"its device is {saved_device!r:.80}. Give another as device=.")
    if was.had_callbacks and given.callbacks is None:
        raise ValueError("The run had functions as callbacks. Give them again, or callbacks=[] to go on without them.")
    if was.had_validation_data != (given.validation_data is not None):
        had = "validation_data" if was.had_validation_data else "no validation_data"
        raise DataError(f"The run had {had}, and must be given the same.")
    network.device = saved_device if given.device is None else given.device
    recipe = replace(_recipe(path, network, was, given), precision=was.precision)
    for which, found in stored_data.fingerprints(recipe, document).items():
        if found != document.get(which):
            raise DataError(f'This is not the {which} that the run "{was.name}" had: its values or their order differ.')

    with _faults_of(path):
        recipe = stored_data.with_stored_rows(recipe, document, arrays)
        network, recipe = first_version_runs.with_target_scaling(network, recipe, document, named, arrays)
        past = stored_run.read_past(document, arrays, recipe, stored_run.StateKeys(named, recipe))
    assign_values(past.checkpoints[-1].values)
    objective = with_gradient_factors(recipe.objective, recipe.training.arrays)
    recipe = replace(recipe, step=replace(recipe.step, objective=objective))
    chosen = checked_callbacks(given.callbacks)
    callbacks = Callbacks(chosen.functions, chosen.early_stopping or was.early_stopping, chosen.plateau or was.plateau)
    run = PreparedRun.of(was.name, recipe, past, callbacks)
    run.lineage.resumed_from = path.absolute()
    if document.get("is_fork"):
        run.lineage.arguments = None
    run.lineage.is_from_seed = bool(document.get("from_seed")) and not document.get("scale_targets")
    return Run(network, run, Placement.of(network.device, given.client))


def _saved_arguments(document: Mapping[str, Any]) -> _Saved:
    validation_share(document["validation_split"])
    if not isinstance(rule := stored_run.decoded(document["early_stopping"]), EarlyStopping | None):
        raise FormatError(f"its rule for stopping early is {rule!r:.80}.")
    if not isinstance(plateau := stored_run.decoded(document.get("plateau")), ReduceLROnPlateau | None):
        raise FormatError(f"its rule for a plateau is {plateau!r:.80}.")
    return _Saved(
        name=str(document["name"]),
        loss=_stored(document.get("loss")),
        metrics=_stored(document.get("metrics")),
        train_step=_stored(document.get("train_step")),
        optimizer=_stored(document["optimizer"]),
        loss_weights=stored_run.decoded(document.get("loss_weights")),
        class_weight=stored_run.decoded(document.get("class_weight")),
        pos_label=stored_run.decoded(document.get("pos_label")),
        is_first_version=stored_run.is_first_version(document),
        had_validation_data=bool(document["validation_data"]),
        had_callbacks=bool(document["has_callbacks"]),
        early_stopping=rule,
        plateau=plateau,
        batch_size=checked_count("batch_size", document["batch_size"]),
        seed=checked_count("seed", document["seed"], least=0),
        optimizer_start=checked_count("optimizer_start", document["optimizer_start"], least=0),
        precision=checked_precision(document.get("precision", "float32")),
    )


def _recipe(path: Path, network: Model, was: _Saved, given: _Given) -> Recipe:
    # What the user has given again may be at fault too, and then keeps its own error.
    is_all_saved = all(each is None for each in (given.loss, given.metrics, given.optimizer, given.model))
    sparing = (DataError,) if is_all_saved else (Exception,)
    loss, metrics = _argument("loss", was.loss, given.loss), _argument("metrics", was.metrics, given.metrics)
    optimizer = _argument("optimizer", was.optimizer, given.optimizer)
    x = in_batches(given.x, was.batch_size, was.seed)
    parts, pos_label = Parts(x, given.y, given.sample_weight), was.pos_label
    if (function := _argument("train_step", was.train_step, given.train_step)) is not None:
        data = opened_for_step(parts, given.validation_data, RunLength())
        made = own_step(network._as_wired(), function, optimizer, data, was.batch_size)
        _ = made[0].slots  # Traces the step here, so that its errors do not pass for damage to the file.
        return Recipe(*made, was.batch_size, was.seed, optimizer_start=was.optimizer_start)
    if was.is_first_version:
        with _faults_of(path, sparing):
            loss = first_version_runs.stated_losses(network, loss)
        named = {name: each[1] for name, each in network.class_names.items() if len(each) == 2}
        pos_label = named if named and metrics and loss is not None else None
    network._measures = Measures(loss, metrics, was.loss_weights, pos_label)

    data = RunData.open(network, parts, given.validation_data, RunLength(), has_loss=loss is not None)
    with _faults_of(path, sparing):
        objective = make_objective(network._as_wired(), loss, metrics, was.loss_weights, data.weighted)
    try:
        training, validation = data.checked(objective, dict(network.class_names))
    except ShapeError as error:
        raise DataError(f'This is not the data that the run "{was.name}" had. {error}') from error

    with _faults_of(path, sparing):
        objective = completed(with_functions_kept(objective), training.arrays, network.class_names, pos_label)
        objective = with_class_weights(objective, was.class_weight, training, {})
        step = FitStep(objective, Update(optimizers.get(optimizer)).on(objective.network))
        return Recipe(step, training, validation, was.batch_size, was.seed, optimizer_start=was.optimizer_start)


@contextmanager
def _faults_of(path: FilePath, sparing: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    try:
        yield
    except sparing:
        raise
    except FormatError as error:
        raise FormatError(f"Cannot resume {path}: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise FormatError(f"Cannot resume {path}: it is damaged ({type(error).__name__}: {error}).") from None


def _model(
    document: Mapping[str, Any], arrays: dict[str, Array], given: Model | None
) -> tuple[Model, dict[str, Parameter]]:
    """With its parameters, by their keys in the file."""
    if given is not None:
        model = clone_network(given, {})
        named = parameters_by_key(keys_of(model))
    elif document["graph"] is None:
        raise FormatError("its model could not be saved. Build that again, and give it as model=.")
    else:
        reading = read_config(document["graph"], MODEL_KINDS, arrays)
        model, named = cast(Model, reading.network), parameters_read(reading)
    model.require_runnable()
    frozen = [name for layer, name in model.wiring.names.items() if not layer.trainable]
    if frozen != document["frozen"]:
        raise FormatError(f"its frozen layers were {document['frozen']}, but those of the model are {frozen}.")
    model.seed = checked_count("model_seed", document["model_seed"], least=0)
    model.class_names = {output: [str(name) for name in names] for output, names in document["class_names"].items()}
    model.columns = {name: list(map(str, each)) for name, each in document.get("columns", {}).items()}
    return model, named


def _stored(value: Any) -> Any:
    try:
        return stored_run.decoded(value)
    except stored_run.NeedsCode:
        return stored_run.NeedsCode


def _argument(name: str, stored: Any, given: Any) -> Any:
    if stored is stored_run.NeedsCode:
        if given is None:
            raise ValueError(f"The run had code of your own as its {name}, which no file holds. Give {name}= again.")
        return given
    if given is not None and given != stored:
        raise ValueError(f"The run goes on with its own {name}, {stored!r}, so leave {name}= out. A fork may differ.")
    return stored
