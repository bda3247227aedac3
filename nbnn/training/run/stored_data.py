"""What a run's file knows of its data: a fingerprint, and which rows it trained and validated on."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast, get_args

import numpy as np

from nbnn.data import row_orders, splits
from nbnn.data.dataset import Dataset
from nbnn.data.in_memory import InMemory
from nbnn.data.lazy_rows import LazyRows
from nbnn.errors import FormatError
from nbnn.graph.dtype import INT32, UINT8
from nbnn.graph.node import Array
from nbnn.training.objective.losses import CrossEntropy
from nbnn.training.settings import checked_count
from nbnn.training.step.recipe import Recipe

# In files of version 1, so many rows stood for data on disk.
_SAMPLED, _SAMPLED_ROWS = "sampled ", 64


def fingerprints(recipe: Recipe, like: Mapping[str, Any] | None = None) -> dict[str, str | None]:
    """`like` is the document that they are to be compared with."""
    heads = enumerate(recipe.objective.heads, start=len(recipe.objective.network.inputs))
    labels = [place for place, head in heads if isinstance(head.loss, CrossEntropy)]

    def fingerprint(data: Dataset, key: str) -> str:
        if not data.is_replayable:
            return "source"
        # Class numbers count as int32, though they may be kept as bytes.
        widened = partial(LazyRows, convert=partial(np.asarray, dtype=INT32))
        arrays = [widened(x) if at in labels and x.dtype == UINT8 else x for at, x in enumerate(data.arrays)]
        if not str((like or {}).get(key)).startswith(_SAMPLED):
            return InMemory.of(cast(list[Array], arrays)).fingerprint()
        rows = row_orders.spread(row_orders.all_rows(len(arrays[0])), _SAMPLED_ROWS)
        return f"{_SAMPLED}{len(arrays[0])} {InMemory.of([each[rows] for each in arrays]).fingerprint()}"

    held_out = fingerprint(recipe.validation, "validation_data") if recipe.has_validation_data else None
    return {"data": fingerprint(recipe.training, "data"), "validation_data": held_out}


def write_rows(recipe: Recipe) -> tuple[dict[str, Any], dict[str, Array]]:
    """The rows are stored, so that no later version validates on rows that were trained on."""
    split, arrays = recipe.split, {}
    document = {
        "shuffle": recipe.shuffle,
        "computed_rows": row_orders.is_computed(recipe.training.rows),
        "validation_split": split and split.share,
        "split": split and {"kind": split.kind, "gap": split.gap, "seed": split.seed},
    }
    if split and not row_orders.is_computed(split.validation_rows):
        arrays = {"validation_rows": split.validation_rows} | (
            {"training_rows": split.training_rows} if split.gap else {}
        )
    return document, arrays


def with_stored_rows(recipe: Recipe, document: Mapping[str, Any], arrays: Mapping[str, Array]) -> Recipe:
    """`recipe` trains on all rows so far."""
    data, recipe = recipe.training, replace(recipe, shuffle=bool(document.get("shuffle", True)))
    if not data.is_replayable:
        return recipe
    rows = row_orders.all_rows(count := len(data.arrays[0]))
    if share := document["validation_split"]:
        split = _split(count, share, document.get("split") or {"seed": document["model_seed"]}, arrays)
        recipe, rows = (
            replace(recipe, split=split, validation=data.with_rows(split.validation_rows)),
            split.training_rows,
        )
    # Listed and computed rows are shuffled in different ways.
    were_computed = document.get("computed_rows", document["data"].startswith(_SAMPLED))
    return replace(recipe, training=data.with_rows(rows if were_computed else rows[:], as_they_are=True))


def _split(count: int, share: float, stored: Mapping[str, Any], arrays: Mapping[str, Array]) -> splits.Split:
    """Files of version 1 held out random rows, which the model's seed chose."""
    kind, gap = stored.get("kind", "random"), checked_count("gap", stored.get("gap", 0), least=0)
    if kind not in get_args(splits.Kind):
        raise FormatError(f"its kind of validation split is {kind!r:.80}.")
    if "validation_rows" in arrays or count <= row_orders.MOST_LISTED_ROWS:
        split = splits.holding_out(kind, count, share, arrays["validation_rows"])
        return (
            replace(split, gap=gap, training_rows=np.arange(count, dtype=INT32)[arrays["training_rows"]])
            if gap
            else split
        )
    if kind == "random":
        return splits.at_random(count, share, checked_count("seed", stored["seed"], least=0))
    return splits.from_the_end(kind, row_orders.all_rows(count), share, gap)
