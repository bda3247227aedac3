"""Goes on with a run from the file that it saved."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from nbnn.api import streaming
from nbnn.api.cloning import clone_network
from nbnn.api.fitted import Measures
from nbnn.api.fitting import starting_weights
from nbnn.api.model import MODEL_KINDS, Model
from nbnn.api.run import Run
from nbnn.backends import selection
from nbnn.errors import DataError, FormatError, ShapeError
from nbnn.formats.atomic import FilePath
from nbnn.formats.config.reading import read_config
from nbnn.formats.nbnn_file import keys_of, parameters_by_key, parameters_read
from nbnn.formats.run_file import SUFFIX, read_run
from nbnn.graph.node import Array
from nbnn.layers.parameter import Parameter
from nbnn.training import optimizers, runs_folder, saved
from nbnn.training.callbacks import EarlyStopping, checked_callbacks
from nbnn.training.examples import SAMPLED
from nbnn.training.lineage import sample_of
from nbnn.training.objective import make_objective
from nbnn.training.recipe import Recipe, training_examples, validation_share
from nbnn.training.scheduler import SCHEDULER
from nbnn.training.settings import checked_count
from nbnn.training.standardizing import standardized
from nbnn.training.weighting import weighted_by, with_class_weights


def resume(
    path: FilePath,
    x: Any,
    y: Any = None,
    *,
    validation_data: Any = None,
    sample_weight: Any = None,
    loss: Any = None,
    metrics: Any = None,
    optimizer: optimizers.Optimizer | None = None,
    callbacks: Any = None,
    model: Model | None = None,
    device: str | None = None,
) -> Run:
    """Continue a saved run in the background, as if it had never stopped. Its model is `run.model`.

    `path` is its file, or a folder: then it is the latest run on this data, by preference one that was cut off.
    The data must be what the run had; a source of batches is taken on trust, and skips those that it had given.
    A file holds no code, so a loss, metric or callback that was a function, and an
    optimizer of your own class, must be given again. `model` is for a model that cannot be saved; it is copied.
    On another `device` than the run's own, the bits differ.
    """
    SCHEDULER.refuse_in_callback("resume a saved run")
    path = Path(path).expanduser()
    path.stat()  # A missing file gets Python's usual error.
    files = runs_folder.latest_files(path) if path.is_dir() else [path]
    refusals = []
    for file in files:
        try:
            run = _read(file, x, y, validation_data, sample_weight, loss, metrics, optimizer, callbacks, model, device)
        except DataError as error:
            refusals.append(error)
            continue
        if files[1:]:
            run._printed.warn(f'The folder holds {len(files)} runs. This is "{run.name}", from {file}.\n')
        run.launch()
        return run
    raise refusals[0] if refusals else FormatError(f"Cannot resume {path}: it is a folder with no {SUFFIX} file.")


def _read(
    path: Path,
    x: Any,
    y: Any,
    validation_data: Any,
    sample_weight: Any,
    loss: Any,
    metrics: Any,
    optimizer: Any,
    callbacks: Any,
    model: Model | None,
    device: str | None,
) -> Run:
    with _faults_of(path):
        document, arrays = read_run(path)
        has_callbacks, rule = document["has_callbacks"], saved.decoded(document["early_stopping"])
        network, named = _model(document, arrays, model)
        stored = {name: _stored(document[name]) for name in ("loss", "metrics", "optimizer")}
        loss_weights, class_weight = (saved.decoded(document.get(name)) for name in ("loss_weights", "class_weight"))
        # A file without this entry is from before targets were scaled.
        scale_targets = saved.decoded(document.get("scale_targets", False))
        batch_size, seed, start = (
            checked_count(name, document[name], least=name == "batch_size")
            for name in ("batch_size", "seed", "optimizer_start")
        )
        split, name, was_validated = document["validation_split"], str(document["name"]), document["validation_data"]
        validation_share(split)
        if not isinstance(rule, EarlyStopping | None):
            raise FormatError(f"its rule for stopping early is {rule!r:.80}.")
        saved_device = document.get("device", "auto")
        if device is None and saved_device not in selection.DEVICE_NAMES:
            raise FormatError(f"its device is {saved_device!r:.80}. Give another as device=.")
    if has_callbacks and callbacks is None:
        raise ValueError("The run had functions as callbacks. Give them again, or callbacks=[] to go on without them.")
    if bool(was_validated) != (validation_data is not None):
        raise DataError(f"The run had {'' if was_validated else 'no '}validation_data, and must be given the same.")
    network.device = saved_device if device is None else device
    # What the user has given again may be at fault too, and then keeps its own error.
    sparing = (DataError,) if all(each is None for each in (loss, metrics, optimizer, model)) else (Exception,)
    loss, metrics, optimizer = (
        _argument(argument, stored[argument], value)
        for argument, value in (("loss", loss), ("metrics", metrics), ("optimizer", optimizer))
    )
    network._measures = Measures(loss, metrics, loss_weights)
    source = streaming.source_in(network, x, y, sample_weight, has_loss=loss is not None)
    x, validation_data = source or x, streaming.validation_in(network, validation_data, source)
    weighted = weighted_by(source.first()[0].weights if source else sample_weight, validation_data)
    with _faults_of(path, sparing):
        objective = make_objective(network._as_wired(), *network._measures, weighted)
    try:
        examples = training_examples(objective, x, y, dict(network.class_names), split, validation_data, sample_weight)
    except ShapeError as error:
        raise DataError(f'This is not the data that the run "{name}" had. {error}') from error
    with _faults_of(path, sparing):
        objective = with_class_weights(objective, class_weight, examples[0], {})
    sample = streaming.with_larger_sample(examples[0], objective) if source and scale_targets else examples[0]
    with _faults_of(path, sparing):
        asked, optimizer = [] if scale_targets is None else scale_targets, optimizers.get(optimizer)
        objective = standardized(objective, sample, asked, starting_weights(network), optimizer)
        recipe = Recipe(objective, optimizer, *examples, batch_size, seed, split, start)
    for which, found in saved.data_fingerprints(recipe, document).items():
        if found != document.get(which):
            raise DataError(f'This is not the {which} that the run "{name}" had: its values or their order differ.')

    with _faults_of(path):
        if split and saved.VALIDATION_ROWS in arrays:
            training, validation = recipe.training.holding_out(arrays[saved.VALIDATION_ROWS])
            recipe = replace(recipe, training=training, validation=validation)
        elif recipe.training.is_on_disk and not document["data"].startswith(SAMPLED):
            # It held its data in memory, or read it in place, and so shuffled a list of its rows.
            recipe = replace(recipe, training=replace(recipe.training, rows=recipe.training.rows[:]))
        past = saved.read_past(document, arrays, recipe, saved.StateKeys(named, recipe))
    for parameter, value in past.checkpoints[-1].values.items():
        parameter.value = value
    chosen = checked_callbacks(callbacks)
    run = Run(network, recipe, past, name, chosen._replace(early_stopping=chosen.early_stopping or rule))
    if document.get("is_fork"):
        run._arguments = None
    elif document.get("from_seed"):
        run.lineage.drawn = sample_of(past.checkpoints[0].values[each] for each in network.all_parameters())
    return run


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
    model._feature_sizes = {name: float(size) for name, size in document.get("feature_sizes", {}).items()}
    return model, named


def _stored(value: Any) -> Any:
    try:
        return saved.decoded(value)
    except saved.NeedsCode:
        return saved.NeedsCode


def _argument(name: str, stored: Any, given: Any) -> Any:
    if stored is saved.NeedsCode:
        if given is None:
            raise ValueError(f"The run had code of your own as its {name}, which no file holds. Give {name}= again.")
        return given
    if given is not None and given != stored:
        raise ValueError(f"The run goes on with its own {name}, {stored!r}, so leave {name}= out. A fork may differ.")
    return stored
