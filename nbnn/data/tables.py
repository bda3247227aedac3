"""Turns frames and text into a network's inputs, on the host: columns are matched by name, and text becomes numbers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from nbnn.data import frames
from nbnn.data.adaptive import Adaptive, Encoding, Reader
from nbnn.data.arrays import are_rounded, exact_numbers, in_shape, refuse_where
from nbnn.data.batches import Signature
from nbnn.data.entries import by_name, input_aliases
from nbnn.errors import DataError, ShapeError
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array
from nbnn.graph.shapes import is_known
from nbnn.network.id_inputs import Part, uses_in
from nbnn.network.inputs import TEXT
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.tensor import Tensor
from nbnn.network.wiring import Wiring

Columns = dict[str, list[str]]
"""By the name of an input or an output, the columns of a frame that it takes."""


class Intake(NamedTuple):
    """How a network takes its data."""

    takers: dict[str, list[Layer]]
    """By input, the layers that are called on it."""
    readers: dict[str, Reader]
    lookups: list[Adaptive]
    uses: dict[str, list[tuple[Layer | None, Part]]]
    """By input, the parts of it that reach each layer."""
    exact: set[str]
    """The inputs of which some numbers must be seen before they are rounded."""

    @property
    def is_plain(self) -> bool:
        """Whether arrays go to the device as they are."""
        return not (self.readers or self.lookups or self.exact)


_INTAKES: WeakKeyDictionary[Wiring, Intake] = WeakKeyDictionary()


def takers_of(network: Network, x: Tensor) -> Iterator[Layer]:
    """The layers that get this very tensor, in nested models too."""
    for call in network.wiring.calls:
        for place in (place for place, each in enumerate(call.inputs) if each is x):
            if isinstance(call.layer, Network):
                yield from takers_of(call.layer, call.layer.inputs[place])
            elif call.layer.arguments_for_next:
                yield from takers_of(network, call.outputs[0])
            else:
                yield call.layer


def intake_of(network: Network) -> Intake:
    if (intake := _INTAKES.get(network.wiring)) is None:
        lookups = [each for each in network.wiring.names if isinstance(each, Adaptive) and each.needs_vocabulary]
        intake, uses = Intake({}, {}, lookups, {}, set()), list(uses_in(network.wiring))
        for name, x in zip(network.input_names, network.inputs, strict=True):
            takers = list(dict.fromkeys(takers_of(network, x)))
            readers = [each for each in takers if isinstance(each, Reader)]
            if (readers or x.layer.settings.get("dtype") == TEXT) and not (readers and _read_alike(takers)):
                raise ShapeError(
                    f'The input "{name}" holds text, so it must go to one StringLookup or TableEncoder, or to several '
                    "with the same categories, and to no other layer.\nLet the others take that layer's output, or "
                    "give each an Input of its own."
                )
            intake.takers[name] = takers
            intake.uses[name] = [(layer, part) for layer, part in uses if part and part.source is x]
            if readers:
                intake.readers[name] = readers[0]
            elif x.has_shape and any(_needs_exact(*each) for each in intake.uses[name]):
                intake.exact.add(name)
        _INTAKES[network.wiring] = intake
    return intake


def _read_alike(takers: Sequence[Layer]) -> bool:
    """As the members of an ensemble may. The host numbers the text once for all of them."""
    settled = [each for each in takers if isinstance(each, Reader) and (each.is_adapted or not each.needs_vocabulary)]
    readings = {(type(each), repr(each.reading)) for each in settled}
    return len(takers) == 1 or (len(settled) == len(takers) and len(readings) == 1)


def _needs_exact(layer: Layer | None, part: Part) -> bool:
    limit = None if layer is None else layer._id_limit
    has_large_ids = limit is not None and limit[1] > 2**24 and part.source.node.dtype == FLOAT32
    return part.is_cast or has_large_ids or (isinstance(layer, Encoding) and layer.encodes)


def known_columns(network: Network) -> Columns:
    """Those that `fit` has seen, or else that a first layer expects. An edit may have made some of them unfit."""
    takers = ((name, each) for name, layers in intake_of(network).takers.items() for each in layers)
    expected = {name: each.column_names for name, each in takers if isinstance(each, Adaptive) and each.column_names}
    if not (columns := expected | network.columns):
        return columns
    sides = zip((*network.input_names, *network.output_names), (*network.inputs, *network.outputs), strict=True)
    widths = {name: _width(x) for name, x in sides}
    return {name: each for name, each in columns.items() if name in widths and widths[name] in (None, len(each))}


def _width(x: Tensor) -> int | None:
    return math.prod(x.node.shape[1:]) if all(map(is_known, x.node.shape[1:])) else None


def tables_in(given: Any) -> list[Any]:
    """The frames and series: it may be one, or a dict or list of them. A list of rows holds none."""
    if isinstance(given, list | tuple):
        return list(filter(frames.is_table, given)) if given and frames.rank_of(given[0]) else []
    return list(filter(frames.is_table, given.values() if isinstance(given, Mapping) else [given]))


def spread(network: Network, frame: Any, tensors: Mapping[str, Tensor], what: str) -> dict[str, Any]:
    """One frame for several inputs or outputs. Each takes the column of its name, and one may take all the rest."""
    present, columns = frames.names_of(frame := frames.opened(frame)), known_columns(network)
    named = {name: [name] for name, x in tensors.items() if name in present and _width(x) in (1, None)}
    chosen = named | {name: columns[name] for name in tensors if name in columns}
    taken = {column for each in chosen.values() for column in each}
    left, rest = [name for name in tensors if name not in chosen], [each for each in present if each not in taken]
    if len(tensors) == 1 and left:
        return {left[0]: frame}
    if len(left) == 1 and len(rest) > 1 and _width(tensors[left[0]]) == len(rest):
        chosen[left[0]] = rest
    return {name: _selected(network, frame, chosen.get(name, [name]), name, what) for name in tensors}


def _selected(network: Network, frame: Any, columns: Sequence[str], name: str, what: str) -> frames.Frame:
    reader = intake_of(network).readers.get(name)
    return frames.selected(frame, columns, f'the {what} "{name}"', reader.unread_columns if reader else ())


def matched(network: Network, found: Mapping[str, Any], what: str) -> dict[str, Any]:
    """Each frame with the columns that are known for its name."""
    columns = known_columns(network) if any(map(frames.is_frame, found.values())) else {}
    return {
        name: _selected(network, each, columns[name], name, what) if frames.is_frame(each) and name in columns else each
        for name, each in found.items()
    }


def gathered_inputs(network: Network, x: Any, source: str = "") -> dict[str, Any]:
    """The data of each input, by name, as the user has it."""
    names, what = network.input_names, f"{source}input"
    if frames.is_frame(x):
        return spread(network, x, dict(zip(names, network.inputs, strict=True)), what)
    is_list = isinstance(x, list | tuple) and (len(names) > 1 or (len(x) == 1 and frames.rank_of(x[0]) > 1))
    # A list of texts could pass for a name and its array.
    alone = {names[0]: x} if intake_of(network).readers else [x]
    entries = x if is_list or isinstance(x, Mapping) else alone
    return matched(network, by_name(entries, [*names, *network.label_names], "input", input_aliases(network)), what)


def encoded_inputs(network: Network, x: Any, source: str = "") -> Any:
    """`x` as numbers. Arrays for a network that looks nothing up come back as they are."""
    intake = intake_of(network)
    x = Signature.of(network).framed(x) if isinstance(x, Mapping | list | tuple) else x
    if intake.is_plain and not tables_in(x):
        return x
    if waiting := [layer for layer in intake.lookups if not layer.is_adapted]:
        raise DataError(
            f'{waiting[0].title} "{waiting[0].name}" has no vocabulary yet.\nFit the model, or call its adapt.'
        )
    found = gathered_inputs(network, x, source)
    return {name: encoded_input(network, name, each, source) for name, each in found.items()}


def encoded_input(network: Network, name: str, given: Any, source: str = "") -> Any:
    intake, label = intake_of(network), f'the {source}input "{name}"'
    if name in intake.readers:
        return intake.readers[name].read(given, label)
    if frames.is_table(given):
        frame, given, x = given, frames.numbers_of(given, label), network.input_nodes.get(name)
        if x is not None and given.ndim == x.ndim == 2 and is_known(x.shape[1]) and x.shape[1] != given.shape[1]:
            raise ShapeError(
                f"The model needs {x.shape[1]} columns for {label}, but the frame has {given.shape[1]}: "
                f"{frames.listed(frames.names_of(frame))}.\n"
                f"Choose the columns, or start with Input(({given.shape[1]},))."
            )
    return _before_rounding(intake.uses[name], given, label) if name in intake.exact else given


def exact_input(x: Tensor, given: Any, label: str) -> Array:
    return in_shape(exact_numbers(given, x.node.ndim, label), x.node.shape[1:], label)


def part_of(array: Array, part: Part) -> Array:
    """A view."""
    return reduce(getitem, part.keys, array)


def takes_alone(uses: Sequence[tuple[Layer | None, Part]], part: Part, shape: tuple[int, ...]) -> bool:
    """Whether no other layer gets any of that part of an input, which is in that shape."""
    counts = np.zeros((2, *shape[1:]), int)
    for _, each in uses:
        part_of(counts, each)[...] += 1
    return not part.is_cast and bool((part_of(counts, part) == 1).all())


def _before_rounding(uses: Sequence[tuple[Layer | None, Part]], given: Any, label: str) -> Array:
    """Layers that take some numbers alone may put others in their place. Ids that would still change are refused."""
    x = uses[0][1].source
    result = array = exact_input(x, given, label)
    for layer, part in (each for each in uses if _needs_exact(*each)):
        values = part_of(array, part)
        is_seen = isinstance(layer, Encoding) and (layer.needs_vocabulary or not part.is_rearranged)
        encoded = cast(Encoding, layer).encoded(values, label) if is_seen else None
        if x.node.dtype != FLOAT32:
            continue
        if encoded is not None and takes_alone(uses, part, array.shape):
            result = result.astype(np.float64) if result is array else result
            part_of(result, part)[...] = encoded
        elif part.is_cast or not isinstance(layer, Encoding) or layer.needs_vocabulary:
            part_of(wrong := np.zeros(array.shape, bool), part)[...] = are_rounded(values)
            problem = 'an id that float32 would round.\nGive the ids an Input of their own, with dtype="int32"'
            refuse_where(wrong, array, label, problem)
    return result


def low_level_inputs(network: Network, data: Any) -> Any:
    """A Module and a CachedOp have their own ways with names, so only a model that knows tables changes their data."""
    intake = intake_of(network)
    knows_tables = not intake.is_plain or (tables_in(data) and network.columns)
    return encoded_inputs(network, data) if knows_tables else data
