"""A network: layers wired from inputs to outputs, and their parameters. It has no way to run."""

import secrets
import weakref
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from nbnn.errors import DataError, ShapeError
from nbnn.graph.dtype import FLOAT32, is_float
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import Shape, differing_axes
from nbnn.network.array_match import match_arrays
from nbnn.network.data_names import (
    NamesByLayer,
    Subject,
    agreed,
    are_unrelated,
    inherit_names,
    layers_with_names,
    names_by_layer,
    names_found,
    set_names,
)
from nbnn.network.id_inputs import described_inputs
from nbnn.network.inputs import input_like
from nbnn.network.late_shapes import complete, takes_shapes_from_calls
from nbnn.network.layer import Layer, as_tensors, one_or_list
from nbnn.network.measures import Measures
from nbnn.network.parameter import Parameter, require_room_to_draw, settle
from nbnn.network.submodule import Submodule
from nbnn.network.tensor import Call, Layout, Tensor
from nbnn.network.trace import current_trace
from nbnn.network.wiring import Wiring

Seed = tuple[int, int]
"""Of a parameter: that of a model, and its place in that model."""

_FIRST_VALUES: weakref.WeakKeyDictionary[Parameter, tuple[weakref.ref[Any], Seed]] = weakref.WeakKeyDictionary()
_WITH_IDS: weakref.WeakKeyDictionary[Wiring, list[Node | None]] = weakref.WeakKeyDictionary()


def is_as_drawn(parameter: Parameter) -> bool:
    """Whether it has no value, or still the one from the seed: nothing is lost with it."""
    drawn = _FIRST_VALUES.get(parameter)
    return parameter.latest is None or (drawn is not None and drawn[0]() is parameter.latest)


def _draw_missing(seeds: Mapping[Parameter, Seed]) -> None:
    for parameter, seed in seeds.items():
        if parameter.value is None:
            parameter.draw(np.random.default_rng(seed))
            _FIRST_VALUES[parameter] = weakref.ref(parameter.value), seed


def _is_drawn_from(seed: Seed, parameter: Parameter, value: Array) -> bool:
    if (drawn := _FIRST_VALUES.get(parameter)) is not None and drawn[0]() is value and drawn[1] == seed:
        return True
    twin = replace(parameter, value=None)
    twin.draw(np.random.default_rng(seed))
    return np.array_equal(np.asarray(twin.value), value)


class Owned(NamedTuple):
    """A parameter, its layer, and what that layer calls it."""

    layer: Layer
    role: str
    parameter: Parameter


class Network(Layer):
    """Layers own the parameters, so networks that share layers share those. A network is itself a layer."""

    is_model = True
    family = "model"
    prefix = "model"
    _links = Layer._links | {"wiring", "_edits", "_undone", "_taken_from", "_names_then"}

    def __init__(
        self, inputs: Tensor | Sequence[Tensor], outputs: Tensor | Sequence[Tensor], seed: int | None = None
    ) -> None:
        self._set_seed(seed)
        self.wiring = Wiring.between(as_tensors(inputs, "Model"), as_tensors(outputs, "Model"))
        self._check_graph()
        self._draw_shared(self.wiring.layers)
        inherit_names(self)
        for model in self._other_models(self.wiring.layers) if seed is None else ():
            # With no weights of its own, it is that model, or a part of it.
            if set(model.all_parameters()).issuperset(self.all_parameters()):
                self._set_seed(model.seed, was_given=model._seed_was_given)
                break
        if not self.trainable:
            self.trainable = False

    def _start(self) -> None:
        super()._start()
        self._measures = Measures()
        self.wiring: Wiring = Wiring(())
        self._edits: list[Any] = []
        self.loose_ends: tuple[Tensor, ...] = ()
        """The outputs that are branches which have yet to be joined."""
        self._undone: list[Any] = []
        """The undos since the last edit. Taking one back is a redo."""
        self._taken_from: tuple[weakref.ref[Network], Wiring, object] | None = None
        """Of a snapshot: its model, the last wiring of that model that was found to agree, and what must agree."""
        self._names_then: NamesByLayer | None = None
        """Of a run's snapshot: the columns and classes that go with its weights, whatever the layers learn later."""
        self._was_nested_empty: bool | None = False
        """Whether it had no weights at its first call, which decided their order in files of 0.1. None is unknown."""

    def _set_seed(self, seed: int | None, *, was_given: bool = True) -> None:
        if not (seed is None or (isinstance(seed, Integral) and seed >= 0)):
            raise ValueError(f"A seed must be an integer, 0 or more, but got {seed!r}.")
        self.seed: int = secrets.randbits(31) if seed is None else int(seed)
        self._seed_was_given: bool = was_given and seed is not None

    def _check_graph(self) -> None:
        if len(set(self.inputs)) < len(self.inputs):
            raise ValueError("A model cannot take the same tensor twice as an input.")
        names = self.wiring.names
        if loose := [names[call.layer] for call in self.wiring.calls if call.layer.is_input]:
            raise ValueError(f'The outputs depend on the input "{loose[0]}", which is not among the model\'s inputs.')
        if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
            raise ValueError(f'Two layers are named "{repeated[0]}". Give each its own name, or call one layer twice.')
        self.named_parameters()
        for layer in names:
            layer.named_by(self)

    @property
    def inputs(self) -> list[Tensor]:
        """The tensors that it starts from."""
        return list(self.wiring.inputs)

    @property
    def outputs(self) -> list[Tensor]:
        """The tensors that it gives."""
        return list(self.wiring.outputs)

    def _as_wired(self) -> Self:
        """A snapshot, for a run or a Module. It keeps the present wiring, whatever is added to a Sequential later."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _taken_from=self._taken_from or (weakref.ref(self), self.wiring, self._marks()))
        twin._names_then = self._names_then or names_by_layer(self)
        return twin

    def _was_edited(self) -> bool:
        """Of a snapshot: whether its layers are no longer as they were. Undoing the edits makes them so again."""
        assert self._taken_from is not None
        source, agreeing, marks = self._taken_from
        present = getattr(source(), "wiring", None)
        if present is not agreeing and self._marks() != marks:
            return True
        self._taken_from = source, present or agreeing, marks
        return False

    def _marks(self) -> object:
        inputs = [] if takes_shapes_from_calls(self.wiring) else [(x.shape, x.dtype) for x in self.inputs]
        nested = [layer.wiring for layer in self.wiring.names if layer.wiring is not None]
        links = [(each.outputs, [call.inputs for call in each.calls]) for each in (self.wiring, *nested)]
        return inputs, links, [(layer.revision, *layer.own_parameters.values()) for layer in self.wiring.names]

    def _follow_rewiring(self, old: Wiring) -> None:
        """For a subclass that keeps more of its structure than the wiring."""

    def _draw_newcomers(self) -> None:
        """After an edit of the structure. By their places, they could get the very values that a neighbour has."""
        named = self.named_parameters().items()
        _draw_missing({each.parameter: (self.seed, 2**32 + zlib.crc32(name.encode())) for name, each in named})

    @property
    def layers(self) -> list[Layer]:
        """In graph order, input layers first. A nested model counts as one layer."""
        return list(self.wiring.layers)

    @property
    def input(self) -> Any:
        """Its input tensor, or a list if it has several."""
        return one_or_list(self.inputs)

    @property
    def output(self) -> Any:
        """Its output tensor, or a list if it has several."""
        return one_or_list(self.outputs)

    @property
    def input_names(self) -> list[str]:
        """The keys of a dict of inputs, in order."""
        return _numbered([self.wiring.name_of(x) for x in self.inputs])

    @property
    def input_nodes(self) -> dict[str, Node]:
        """The shape and type of each input, by name. One that holds ids also says what range they have."""
        if (with_ids := _WITH_IDS.get(self.wiring)) is None:
            with_ids = _WITH_IDS[self.wiring] = described_inputs(self.wiring)
        pairs = zip(self.input_names, self.inputs, with_ids, strict=True)
        return {name: x.node if node is None else node for name, x, node in pairs}

    @property
    def output_names(self) -> list[str]:
        """The names of the last layers, numbered where one gives several outputs."""
        return _numbered([self.wiring.name_of(y) for y in self.outputs])

    @property
    def class_names(self) -> dict[str, list[str]]:
        """By output name, the text label of each class. `fit` fills it in, in sorted order. It may be assigned."""
        return self._names_of("classes")

    @class_names.setter
    def class_names(self, labels: Mapping[str, Sequence[str]]) -> None:
        _check_names(labels, self._owners("classes"), "output")
        self._set_names("classes", labels)

    @property
    def columns(self) -> dict[str, list[str]]:
        """By the name of an input or an output, the columns of the frame that `fit` had for it. It may be assigned."""
        return self._names_of("targets") | self._names_of("columns")

    @columns.setter
    def columns(self, columns: Mapping[str, Sequence[str]]) -> None:
        inputs, outputs = self._owners("columns"), self._owners("targets")
        _check_names(columns, [*inputs, *outputs], "input or output")
        self._set_names("columns", columns)
        self._set_names("targets", {name: each for name, each in columns.items() if name not in inputs})

    def _owners(self, subject: Subject) -> list[str]:
        self._find_inputs()
        return self.input_names if subject == "columns" else self.output_names

    def _names_of(self, subject: Subject) -> dict[str, list[str]]:
        found = zip(self._owners(subject), names_found(self, subject), strict=True)
        return {owner: list(names) for owner, each in found if (names := agreed(each, subject, owner))}

    def _set_names(self, subject: Subject, given: Mapping[str, Sequence[str]]) -> None:
        changed = {}
        for place, (owner, found) in enumerate(zip(self._owners(subject), names_found(self, subject), strict=True)):
            names = tuple(map(str, given[owner])) if owner in given else None
            # The parts of a sum of different quantities keep their own names.
            if names or (found and not (subject == "targets" and are_unrelated(found))):
                changed[place] = names
        set_names(self, subject, changed)

    def __getitem__(self, name: str) -> Layer:
        """The layer with this name, in nested models too. The start of dotted names gives a `Submodule` of those."""
        by_name = self.wiring.by_name
        if name not in by_name:
            if inside := [layer for each, layer in by_name.items() if each.startswith(f"{name}.")]:
                return cast(Layer, Submodule(name, inside, self.wiring))
            raise KeyError(f"There is no layer named {name!r}. The layers are: {', '.join(by_name)}.")
        layer: Layer = by_name[name]
        return layer

    def declared_inputs(self) -> list[Tensor]:
        inputs = [input_like(x) for x in self.inputs]
        for mine, theirs in zip(self.inputs, inputs, strict=True):
            theirs.layer.given_name = mine.layer.given_name if mine.layer.is_input else None
        return inputs

    @property
    def output_count(self) -> int:
        return len(self.outputs)

    def connect(self, inputs: Sequence[Tensor]) -> None:
        self.require_runnable(dict(zip(self.input_names, (x.shape for x in inputs), strict=False)))

    def _meet(self, inputs: Sequence[Tensor]) -> None:
        if self.is_fresh:
            self._was_nested_empty = all(each.latest is None for each in self.all_parameters())
        super()._meet(inputs)

    def build(self, *inputs: Node) -> list[Node]:
        expected = [x.node.shape[1:] for x in self.inputs]
        if len(inputs) != len(expected) or any(
            x.ndim != len(shape) + 1 or differing_axes([x.shape[1:], shape])
            for x, shape in zip(inputs, expected, strict=True)
        ):
            raise ShapeError(f"was built for {' and '.join(str(x.shape) for x in self.inputs)}.")
        if any(node.dtype == FLOAT32 != x.node.dtype for x, node in zip(self.inputs, inputs, strict=True)):
            raise ShapeError("was built for integers, and would cut off the fractions of the floats that it got.")
        arriving = (node.astype(x.dtype) for x, node in zip(self.inputs, inputs, strict=True))
        return self.wiring.follow(arriving, self._traced_call)

    def _traced_call(self, call: Call, inputs: Sequence[Node]) -> list[Node]:
        try:
            outputs = current_trace().outputs_of(call, inputs)
        except ShapeError as error:
            if error.layer is None:
                self.wiring.locate(error, call, [x.shape for x in inputs])
            raise
        if (results := current_trace().results) is not None:
            results.append((call, outputs))
        return outputs

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        return [y.layout for y in self.outputs]

    def named_parameters(self) -> dict[str, Owned]:
        """All but private state, by bare name (`dense1_weight`), in graph order."""
        named: dict[str, Owned] = {}
        prefixed = self._prefixed_names()
        for layer, name in self.wiring.names.items():
            for role, parameter in layer.own_parameters.items():
                if parameter.kind != "private":
                    owned, key = Owned(layer, role, parameter), parameter.name_in(name, role)
                    if named.setdefault(prefixed.get(parameter, key), owned) is not owned:
                        raise ValueError(f'Two parameters would be named "{key}". Rename one of their layers.')
        return named

    def _prefixed_names(self) -> dict[Parameter, str]:
        """Imported models may have the same names for their weights. Each then gets its nested model's in front."""
        given = Counter(each.given_name for each in self.all_parameters() if each.given_name)
        if len(given) == given.total():
            return {}
        return {
            owned.parameter: f"{self.wiring.names[model]}.{name}"
            for model in self.wiring.layers
            if isinstance(model, Network)
            for name, owned in model.named_parameters().items()
            if given[owned.parameter.given_name or ""] > 1
        }

    def _unsized_parameters(self) -> dict[str, Owned]:
        return {
            str(stand_in.given_name): Owned(layer, role, stand_in)
            for layer in self.wiring.names
            for role, stand_in in layer.awaited.items()
            if role not in layer.own_parameters
        }

    def parameter_shapes(self) -> dict[str, Shape | None]:
        """What `set_params` takes. None is for a parameter of an imported graph that no shape has reached yet."""
        self._find_inputs()
        sized = {name: each.parameter.shape for name, each in self.named_parameters().items()}
        return sized | dict.fromkeys(self._unsized_parameters())

    def learned_parameters(self) -> list[Parameter]:
        """Those that an optimizer changes: not frozen, and not state."""
        owned = self.named_parameters().values()
        return [each.parameter for each in owned if each.parameter.kind == "learned" and each.layer.trainable]

    @property
    def label_names(self) -> list[str]:
        return list(dict.fromkeys(name for layer in self.wiring.layers for name in layer.label_names))

    def require_runnable(self, input_shapes: Mapping[str, Sequence[int | None]] | None = None) -> None:
        """Name what it lacks to run. `input_shapes`, by name and with the batch, stands in for shapes that it lacks."""
        self._require_inputs()
        if all(x.has_shape for x in (*self.inputs, *self.outputs)):
            return
        complete(self.wiring, input_shapes or {})
        if all(x.has_shape for x in (*self.inputs, *self.outputs)):
            return
        lines = [f"  {obstacle}" for layer in self.wiring.names if (obstacle := layer.obstacle)]
        if lacking := [name for name, x in zip(self.input_names, self.inputs, strict=True) if not x.has_shape]:
            example = ", ".join(f'"{name}": (...)' for name in lacking)
            lines.append(f"Load it with input_shapes={{{example}}}, the batch axis included.")
        raise ShapeError("\n".join([f'"{self.name}" cannot run.', *lines]))

    def require_joined(self) -> None:
        """Before training."""
        if self.loose_ends:
            end, *_ = names = [self.wiring.name_of(y) for y in (*self.loose_ends, *self.outputs)]
            raise ShapeError(
                f'The branch that ends in "{end}" is not joined yet.\nMerge it with another layer, or keep it as an '
                f"output with model.cut(after={names[len(self.loose_ends) :]})."
            )

    def _require_inputs(self) -> None:
        if not self.inputs:
            raise ShapeError(f'"{self.name}" does not know the shape of its input.\nStart it with nbnn.Input(shape).')

    def _find_inputs(self) -> None:
        """A chain of layers from another model has none until they are needed."""
        with suppress(ShapeError):
            self._require_inputs()

    def initialize(self) -> None:
        """Draw the parameters that have no value yet. Each depends on the seed and on its place in the graph."""
        self._require_inputs()
        require_room_to_draw(self.all_parameters(), f'the parameters of "{self.given_name or self.kind}"')
        if not self._seed_was_given:
            self._draw_shared(self.wiring.layers)
        _draw_missing(self._seeds())

    def _seeds(self) -> dict[Parameter, Seed]:
        """A nested model that was given a seed keeps to it."""
        seeds = {parameter: (self.seed, place) for place, parameter in enumerate(self.all_parameters())}
        for layer in reversed(self.wiring.layers):
            seeds |= layer._seeds() if isinstance(layer, Network) and layer._seed_was_given else {}
        return seeds

    def _would_draw(self, values: Mapping[Parameter, Array]) -> bool:
        """Whether these are the values that its seed gives, wherever they came from."""
        seeds = self._seeds()
        # The smallest first, since training changes them all.
        return all(
            _is_drawn_from(seeds[each], each, values[each]) for each in sorted(values, key=lambda p: p.node.size)
        )

    def _other_models(self, layers: Iterable[Layer]) -> list["Network"]:
        holders = (model for layer in layers if layer.all_parameters() for model in layer.holders)
        return [model for model in dict.fromkeys(holders) if isinstance(model, Network) and model is not self]

    def _draw_shared(self, layers: Sequence[Layer]) -> None:
        """Layers of a model that was given a seed start from that seed, whichever model is used first."""
        for model in self._other_models(layers):
            if model._seed_was_given:
                shared = {parameter for layer in layers for parameter in layer.all_parameters()}
                _draw_missing({each: seed for each, seed in model._seeds().items() if each in shared})

    def get_params(self) -> dict[str, Array]:
        """Copies of the parameters by bare name, in the layouts of MXNet and PyTorch."""
        settle(self.all_parameters(), write=False)
        self.initialize()
        values = ((name, each.parameter, each.parameter.value) for name, each in self.named_parameters().items())
        return {name: parameter.to_public(value) for name, parameter, value in values if value is not None}

    def set_params(self, params: Mapping[str, ArrayLike], *, partial: bool = False) -> None:
        """Set every parameter, or change nothing and say what does not fit.

        With `partial`, names that are missing or unused are passed over. Another shape is still an error.
        """
        arrays = match_arrays(self.parameter_shapes(), params, partial)
        settle(self.all_parameters(), write=True)
        for name, (layer, role, _) in self._unsized_parameters().items():
            if name in arrays:
                layer.size_awaited(role, arrays[name].shape)
        named = self.named_parameters()
        for name, array in arrays.items():
            if not is_float(named[name].parameter.dtype) and array.dtype.kind == "f":
                raise DataError(f'The values for "{name}" must be integers, but are of type {array.dtype}.')
        values = {name: named[name].parameter.from_public(array) for name, array in arrays.items()}
        roles: dict[Layer, set[str]] = {}
        for name, value in values.items():
            named[name].parameter.value = value
            roles.setdefault(named[name].layer, set()).add(named[name].role)
        for layer, names in roles.items():
            layer.params_were_set(names)

    def reset(self) -> None:
        """Forget what was learned: the parameters are drawn from the seed again, and columns and classes go."""
        settle(self.all_parameters(), write=True)
        for parameter in self.all_parameters():
            parameter.value = None
        for layer in layers_with_names(self):
            layer.data_names = {}
        self.changed.emit()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(str(x.shape) for x in side) or "?" for side in (self.inputs, self.outputs))
        count = sum(not (layer.is_input or layer.is_model) for layer in self.all_layers())
        sizes = f"{count} layer{'s' * (count != 1)}, {self.count_params():,} parameters"
        return f'<{type(self).__name__} "{self.name}": {inputs} -> {outputs}, {sizes}>'


def holders_of(layers: Iterable[Layer]) -> list[Network]:
    """The models that hold any of the layers, or are among them."""
    found = dict.fromkeys(each for layer in layers for each in (layer, *layer.holders))
    return [each for each in found if isinstance(each, Network)]


def _check_names(given: Mapping[str, Sequence[str]], owners: Sequence[str], what: str) -> None:
    for owner, names in given.items():
        if owner not in owners:
            raise DataError(f"The model has no {what} named {owner!r}. It has: {', '.join(owners)}.")
        if isinstance(names, str) or len(set(map(str, names))) < len(names):
            raise DataError(f'The names for "{owner}" must be a list of different texts, but are {names!r:.200}.')


def _numbered(names: list[str]) -> list[str]:
    taken = {name for name in names if names.count(name) == 1}
    numbered: list[str] = []
    for name in names:
        free = (f"{name}_{number}" for number in range(2 * len(names)) if f"{name}_{number}" not in {*taken, *numbered})
        numbered.append(name if name in taken else next(free))
    return numbered
