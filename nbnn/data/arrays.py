"""Turns what users pass as data into arrays that programs can read, or says which row is wrong."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from nbnn.data import frames
from nbnn.data.entries import one_for_each
from nbnn.data.memory_maps import unmapped
from nbnn.data.row_stores import is_sparse
from nbnn.errors import DataError, ShapeError
from nbnn.graph.dtype import BOOL, FLOAT32, UINT8, DType
from nbnn.graph.gpu_arrays import as_array, is_on_gpu, on_host
from nbnn.graph.node import Array, Node, variable
from nbnn.graph.shapes import BATCH, Shape, is_known, may_equal, public
from nbnn.network.id_inputs import IdInput, Lookup
from nbnn.network.torch_tensors import detached


def as_given(given: Any) -> Array:
    """An array that hides nothing: a mask stays, a NaN among texts is not spelt out, and a map is read."""
    if type(given) is np.ndarray:
        return unmapped(given)
    if isinstance(given, np.ma.MaskedArray):
        return np.ma.MaskedArray(unmapped(given.data), np.ma.getmask(given))
    if is_sparse(given):
        return np.asarray(given.toarray())
    if not isinstance(given, list | tuple):
        return unmapped(as_array(detached(given) if hasattr(given, "detach") and _needs_detaching(given) else given))
    if _holds_arrays(given) or (given and is_on_gpu(given[0])):
        rows = [on_host(as_given(row)) for row in given]
        return (np.ma.stack if any(map(np.ma.is_masked, rows)) else np.asarray)(rows)
    if given and isinstance(given[0], str):  # NumPy would give each the room of the longest.
        return np.array(given, object)
    array = np.asarray(given)
    return np.array(given, object) if array.dtype.kind == "U" else array


def _needs_detaching(tensor: Any) -> bool:
    wants_gradient = getattr(tensor, "requires_grad", False) and not getattr(tensor, "is_cuda", False)
    return wants_gradient or "bfloat16" in str(tensor.dtype)


def _holds_arrays(given: Any) -> bool:
    """Whether a nested list holds arrays that are more than their values."""
    kinds = set(map(type, given))
    if kinds and kinds <= {list, tuple}:
        return bool(given[0]) and type(given[0][0]) not in (int, float, str) and any(map(_holds_arrays, given))
    return any(issubclass(kind, np.ma.MaskedArray | np.memmap) or hasattr(kind, "detach") for kind in kinds)


def as_rows(given: Any, rank: int, label: str) -> Array:
    """A view with an axis of rows. All data passes here. `rank` tells a list of the one array from a list of rows."""
    if isinstance(given, list | tuple) and len(given) == 1 and frames.rank_of(given[0]) >= rank:
        given = given[0]
    try:
        array = frames.values_of(given, label) if frames.is_table(given) else as_given(given)
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"The rows of {label} do not all have one shape.") from error
    if isinstance(array, np.ma.MaskedArray) and array.ndim:
        refuse_where(np.ma.getmaskarray(array), array.data, label, "which is masked")
        array = array.data
    if not array.ndim:
        raise DataError(
            f"An array with one row for each example is needed for {label}, but got {type(given).__name__}."
        )
    return array.view()


def refuse_where(wrong: Array, values: Array, label: str, problem: str) -> None:
    """Raise for the first element at which `wrong` holds, if there is one."""
    if wrong.any():
        row, *within = place = tuple(map(int, np.unravel_index(int(wrong.argmax()), wrong.shape)))
        value = values[place].item() if is_on_gpu(values) else np.asarray(values[place]).tolist()
        value = str(values[place]) if values.dtype.kind in "mM" else value
        position = f" at {within}" if wrong[row].size > 1 else ""
        raise DataError(f"Row {row} of {label} has {value!r}{position}, {problem}.")


def as_numbers(array: Array, dtype: DType, label: str, *, finite: bool = True) -> Array:
    """Values of `dtype`. Bytes stay bytes, which programs cast as they read them."""
    if array.dtype.kind not in "fiub":
        array = _from_objects(array, label)
    if array.dtype == UINT8 and dtype != BOOL:
        return array
    converted = array
    if array.dtype != dtype:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
    if dtype != FLOAT32 and converted is not array:
        if (changed := converted != array).any():  # Spelling a type takes longer than checking a batch.
            refuse_where(changed, array, label, f"which is not a whole number in the range of {dtype}")
    # A NaN or an infinity shows in the extremes, and finding those takes no memory.
    elif dtype == FLOAT32 and finite and array.size and not (-np.inf < converted.min() and converted.max() < np.inf):
        refuse_where(~np.isfinite(converted), array, label, "which is not a finite float32")
    return converted


def _from_objects(array: Array, label: str) -> Array:
    """Tables with columns of several types arrive as arrays of objects."""
    is_number = np.vectorize(frames.is_real, "?")(array) if array.dtype == object else np.zeros(array.shape, bool)
    refuse_where(~is_number, array, label, "which is not a real number")
    return array.astype(np.float64)


def exact_numbers(given: Any, rank: int, label: str) -> Array:
    """Fit for float32, but not rounded to it."""
    array = frames.numbers_of(given, label) if frames.is_table(given) else on_host(as_rows(given, rank, label))
    as_numbers(array, FLOAT32, label)
    return array if array.dtype.kind in "fiub" else array.astype(np.float64)


def are_rounded(values: Array) -> Array:
    """Where whole numbers would change as float32."""
    return np.asarray((values.astype(FLOAT32) != values) & (values % 1 == 0))


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def fitted_shape(given: Shape, wanted: Shape) -> Shape | None:
    """`wanted` with its unknown sizes filled in, if `given` equals it up to axes of size 1."""
    if given == wanted:
        return given
    for mine, theirs in ((given, wanted), (given, without_ones(wanted)), (without_ones(given), without_ones(wanted))):
        if len(mine) == len(theirs) and all(map(may_equal, mine, theirs)) and all(mine):
            found = iter(size for size, other in zip(mine, theirs, strict=True) if not is_known(other))
            return tuple(size if is_known(size) else next(found) for size in wanted)
    return None


def in_shape(array: Array, wanted: Shape, label: str) -> Array:
    """The same rows, each in the shape `wanted`. Nothing is ever broadcast."""
    shape = fitted_shape(array.shape[1:], wanted)
    if shape is None:
        hint = "\nFor a single row, add an axis in front: x[None]." if fitted_shape(array.shape, wanted) else ""
        raise ShapeError(f"The model needs {(None, *public(wanted))} for {label}, but got {array.shape}.{hint}")
    return array.reshape(len(array), *shape)


def check_row_counts(arrays: Sequence[Array], labels: Sequence[str]) -> None:
    for array, label in zip(arrays, labels, strict=True):
        if len(array) != len(arrays[0]):
            raise DataError(f"There are {len(arrays[0])} rows in {labels[0]}, but {len(array)} in {label}.")


def input_arrays(
    given: Any, inputs: Mapping[str, Node], source: str = "", labels: Sequence[str] = (), *, finite: bool = True
) -> list[Array]:
    """One checked array for each input. They may share memory with what was given. `labels` are dropped."""
    found = one_for_each(given, list(inputs), "input", dropped=labels)
    arrays, with_rows = [], {}
    for each, (name, node) in zip(found, inputs.items(), strict=True):
        label = f'the {source}input "{name}"'
        arrays.append(checked_array(each, node, label, finite=finite))
        if node.shape[0] == BATCH:
            with_rows[label] = arrays[-1]
    check_row_counts(list(with_rows.values()), list(with_rows))
    return arrays


def checked_array(given: Any, node: Node, label: str, *, finite: bool = True) -> Array:
    """Numbers in the shape of `node`, whose first axis may be fixed too."""
    is_scalar = node.shape == (1,) and (np.isscalar(given) or getattr(given, "ndim", None) == 0)
    array = as_rows(np.reshape(given, 1) if is_scalar else given, node.ndim, label)
    if is_known(node.shape[0]) and not (len(array) == node.shape[0] and fitted_shape(array.shape, node.shape)):
        raise ShapeError(f"The shape of {label} is fixed at {public(node.shape)}, but got {array.shape}.")
    array = as_numbers(in_shape(array, node.shape[1:], label), node.dtype, label, finite=finite)
    if isinstance(node.primitive, IdInput):
        for lookup in node.primitive.lookups:
            _check_ids(array, lookup, label)
    return array


def _check_ids(array: Array, lookup: Lookup, label: str) -> None:
    ids = reduce(getitem, lookup.keys, array)
    # A layer of the user's may cast fractions on purpose, and `take` counts negative ids from the end.
    is_whole = lookup.least or ids.dtype.kind != "f" or (ids == ids.round()).all()
    if ids.size and not (is_whole and ids.min() >= lookup.least and ids.max() < lookup.size):
        wrong = np.zeros_like(array, bool)
        reduce(getitem, lookup.keys, wrong)[...] = (
            (ids < lookup.least) | (ids >= lookup.size) | ((ids != ids.round()) & (not lookup.least))
        )
        problem = f"but {lookup.taker} takes whole numbers from 0 to {lookup.size - 1}"
        refuse_where(wrong, array, label, f"{problem}.\nIts {lookup.setting} must be the largest id plus 1")


def without_free_rows(nodes: Mapping[str, Node]) -> list[str]:
    """The names of those whose first axis is no batch of any size."""
    return [name for name, node in nodes.items() if node.shape[:1] != (BATCH,)]


def batch_variables(arrays: Sequence[Array], rows: int) -> list[Node]:
    """Variables that hold `rows` rows of each array."""
    return [variable((rows, *array.shape[1:]), array.dtype) for array in arrays]
