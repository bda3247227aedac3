"""The data of a user's step. No input of a model says what it must be, so it keeps the form that it came in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import getitem
from typing import Any, Self

from nbnn import trees
from nbnn.data import batches, frames, lazy_rows, targets
from nbnn.data.arrays import as_numbers, as_rows, check_row_counts
from nbnn.data.batches import Parts, Signature
from nbnn.data.checks import check_order
from nbnn.errors import DataError
from nbnn.graph.dtype import BOOL, FLOAT32, INT32, UINT8
from nbnn.graph.node import Array, Node
from nbnn.training.objective.label_ranges import LabelRange

_NAMES = ("x", "y", "sample_weight")
_TYPES = {"b": BOOL, "i": INT32, "u": INT32}


@dataclass(frozen=True, eq=False)
class BatchForm:
    nesting: dict[str, Any]
    """Those of x, y and sample_weight that were given, with "array" in the place of each."""
    classes: Sequence[str] = ()
    """Those by which text in y is numbered."""
    ranges: Mapping[int, Sequence[LabelRange]] = field(default_factory=dict)
    """By the place of an array, what the step takes for labels."""

    @classmethod
    def of(cls, parts: Parts, classes: Sequence[str] = ()) -> Self:
        given = ((name, each) for name, each in zip(_NAMES, parts, strict=True) if each is not None)
        return cls({name: batches.mapped(lambda _: "array", each) for name, each in given}, classes)

    @property
    def paths(self) -> list[tuple[Any, ...]]:
        return [path for path, _ in trees.leaves(self.nesting)]

    def checked(self, parts: Parts, source: str = "") -> list[Array]:
        if (found := self.of(parts).nesting) != self.nesting:
            raise DataError(f"The {source}data must be {self.nesting}, as the first was, but is {found}.")
        check_order(parts, source)
        given, arrays = dict(zip(_NAMES, parts, strict=True)), []
        labels = [f"the {source}{name}" + "".join(f"[{key!r}]" for key in keys) for name, *keys in self.paths]
        for place, (path, label) in enumerate(zip(self.paths, labels, strict=True)):
            classes = self.classes if path[0] == "y" else ()
            convert = partial(_numbers, label=label, classes=classes, ranges=self.ranges.get(place, ()))
            arrays.append(lazy_rows.converted(reduce(getitem, path, given), convert))
        check_row_counts(arrays, labels)
        if not len(arrays[0]):
            raise DataError(f"There are no rows in {labels[0]}.")
        return arrays

    def arguments(self, batch: Sequence[Node]) -> list[Any]:
        """Bytes are widened, since differences of them would wrap around."""
        nodes = (x.astype(INT32) if x.dtype == UINT8 else x for x in batch)
        return list(trees.mapped(lambda _: next(nodes), self.nesting).values())


def signature_for(given: Parts) -> Signature:
    """One under which lists and dicts of arrays stay as they are."""

    def names(part: Any) -> list[Any]:
        nesting = batches.mapped(lambda _: None, part)
        return list(nesting) if isinstance(nesting, dict) else list(range(len(nesting))) if nesting else ["x"]

    return Signature(names(given.x), [] if given.y is None else names(given.y), first_shape=())


def _numbers(given: Any, label: str, classes: Sequence[str], ranges: Sequence[LabelRange]) -> Array:
    if frames.is_frame(given) or (targets.is_text(array := as_rows(given, 1, label)) and not classes):
        raise DataError(
            f"A train_step takes arrays of numbers, but {label} is a frame or holds text.\n"
            "model.encode(x) gives the arrays for a model's inputs. Text labels need a model with classes: set its "
            "classes = [...] first."
        )
    array = targets.number_texts(array, classes, label) if targets.is_text(array) else array
    array = as_numbers(array, _TYPES.get(array.dtype.kind, FLOAT32), label)
    for each in ranges:
        each.check(array, label)
    return array
