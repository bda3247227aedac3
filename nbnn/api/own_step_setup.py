"""Makes the recipe of a run that has a `train_step`, for `fit` and for `resume`."""

from collections.abc import Callable, Mapping
from typing import Any

from nbnn.api.run_data import RunData
from nbnn.capture import Capture
from nbnn.data.arrays import batch_variables
from nbnn.data.batches import Parts, is_source
from nbnn.data.dataset import Dataset
from nbnn.data.sources import RunLength
from nbnn.network.network import Network
from nbnn.training.adaptation import require_adapted
from nbnn.training.objective.objective import Objective
from nbnn.training.own_step.batch_form import BatchForm, signature_for
from nbnn.training.own_step.step import OwnStep, checked_optimizers

_THE_STEPS_OWN = ("loss", "metrics", "loss_weights", "class_weight", "pos_label", "scale_targets")
_MOST_COPIED_BYTES = 2**24


def refuse_objective(arguments: Mapping[str, Any]) -> None:
    for name in (name for name in _THE_STEPS_OWN if arguments.get(name) is not None):
        raise TypeError(f"A train_step computes its own losses and measures, so leave {name}= out.")


def opened_for_step(given: Parts, validation_data: Any, length: RunLength) -> RunData:
    """Without targets, `validation_data` may be the inputs alone."""
    signature = signature_for(given)
    is_pair = isinstance(validation_data, tuple) and len(validation_data) > 1 and validation_data[1] is None
    has_inputs_only = given.y is None and not any(is_source(each, signature) for each in (given.x, validation_data))
    if validation_data is not None and has_inputs_only and not is_pair:
        validation_data = (validation_data, None)
    return RunData.open_as(signature, given, validation_data, length, has_loss=False)


def own_step(
    network: Network, function: Callable[..., Any], optimizer: Any, data: RunData, batch_size: int
) -> tuple[OwnStep, Dataset, Dataset]:
    """With the run's data to train on, and to validate on."""
    if not callable(function):
        raise TypeError(f"train_step must be a function, such as train_step(step, x, y), but got {function!r:.80}.")
    require_adapted(network)
    # Where outputs know different classes, nothing says which the labels are for.
    known, *others = {tuple(each) for each in network.class_names.values()} or [()]
    form = BatchForm.of(data.data.first, () if others else known)
    first = data.data.checked(form.checked)
    example = batch_variables(first.arrays, min(batch_size, len(first)) if first.is_replayable else len(first))
    # A run traces it again later, when the variables that it names may have changed.
    kept = Capture(most_bytes=_MOST_COPIED_BYTES)(function)
    step = OwnStep(Objective(network, (), data.weighted), kept, checked_optimizers(optimizer), form, example)
    step.refuse_crossed_rows()
    step = step.with_label_checks()
    return step, *data.checked_by(lambda each, source: each.checked(step.checker(source)))
