"""The base of all layers."""

from __future__ import annotations

import math
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, ClassVar, Self

from nbnn.display import Displayable
from nbnn.errors import ShapeError
from nbnn.events import Signal
from nbnn.graph.node import Array, Node, made_by
from nbnn.graph.operators import Comparison, as_operand
from nbnn.network import hooks, layouts, masks, sublayers
from nbnn.network.declaration import LayerType, parameters_of
from nbnn.network.definition import define, state_names
from nbnn.network.known_traces import remembered
from nbnn.network.padding import Padding
from nbnn.network.parameter import Parameter, settle
from nbnn.network.parameter_owner import ParameterOwner
from nbnn.network.rollback import undone_on_error
from nbnn.network.tensor import SHAPELESS, Call, Layout, Tensor
from nbnn.network.trace import Trace, TrainingTrial, called_with, is_tracing, tracing
from nbnn.network.wiring import Wiring

DATA_FORMATS = (None, "channels_last", "channels_first")


class Layer(ParameterOwner, masks.MaskUser, Displayable, metaclass=LayerType):
    """Makes parameters and wires ops. A subclass declares its settings as typed fields, and writes `build`."""

    is_input: ClassVar[bool] = False
    is_model: ClassVar[bool] = False
    may_be_source: ClassVar[bool] = False
    """Whether it can be called on no tensors, as a constant is."""
    family: ClassVar[str] = "other"
    """The sort of work it does, by which views colour it."""
    prefix: ClassVar[str] = ""
    """The stem of automatic names, where the class's own name is not used."""

    data_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that come from data and give later weights their meaning. Files of weights hold them too."""

    _is_wrapper: ClassVar[bool] = False
    """Whether the parameters of the layer that it holds keep their own names."""
    _links: ClassVar[frozenset[str]] = frozenset({"calls", "changed", "_namer", "_holders"})
    """The attributes that tie it to calls, models and listeners. A copy starts without."""

    def __new__(cls, *args: Any, **settings: Any) -> Self:
        layer = super().__new__(cls)
        layer._start()
        return layer

    def _start(self) -> None:
        super()._start()
        self.given_name: str | None = None
        self.input_shape: Any = None
        self.calls: list[Call] = []
        self.changed = Signal()
        self._trainable = True
        self._namer: Callable[[], Layer | None] = lambda: None
        self._holders: tuple[weakref.ref[Layer], ...] = ()
        self.revision: object = None
        """Replaced by each edit of its settings."""
        self.data_names: Mapping[tuple[str, int], tuple[str, ...]] = {}
        """The columns and classes that it was fitted on, by subject and place. Replaced, never changed in place."""

    def __init__(self, name: str | None = None, trainable: bool | None = None, input_shape: Any = None) -> None:
        self._set_common(name, trainable, input_shape)

    def _set_common(self, name: str | None = None, trainable: bool | None = None, input_shape: Any = None) -> None:
        if name is not None:
            if not (isinstance(name, str) and name):
                raise TypeError(f"A name must be a text that is not empty, but got {name!r}.")
            self.given_name = name
        if trainable is not None:
            self._trainable = bool(trainable)
        if input_shape is not None:
            self.input_shape = input_shape

    build: ClassVar[Callable[..., Node | Sequence[Node]]]
    """Takes one node for each input, and gives the output or outputs. It runs again for each shape and mode."""

    @property
    def kind(self) -> str:
        """The stem of its automatic name."""
        return self.prefix or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def title(self) -> str:
        """What pictures, summaries and errors call its type."""
        return type(self).__name__

    @property
    def name(self) -> str:
        """The given name, or else the automatic one in the latest model that it joined."""
        model = self.naming_model
        wiring = model.wiring if model is not None else None
        return self.given_name or (wiring or Wiring(self.calls[:1])).names.get(self, self.kind)

    @property
    def naming_model(self) -> Layer | None:
        """The latest model that it joined."""
        return self._namer()

    def named_by(self, model: Layer) -> None:
        self._namer = weakref.ref(model)
        self.held_by(model)
        for part in self.parts:
            part.named_by(model)

    @property
    def parts(self) -> list[Layer]:
        """The layers among its settings, such as an activation. They are in no wiring."""
        values = (vars(self).get(each.name) for each in fields(self))
        return [value for value in values if isinstance(value, Layer)]

    def held_by(self, model: Layer) -> None:
        self._holders = (*(each for each in self._holders if each() not in (None, model)), weakref.ref(model))

    def released_by(self, model: Layer) -> None:
        self._holders = tuple(each for each in self._holders if each() is not model)
        if self.naming_model is model:
            self._namer = self._holders[-1] if self._holders else lambda: None

    @property
    def holders(self) -> list[Layer]:
        """The models that it is part of, at any depth."""
        return [model for each in self._holders if (model := each()) is not None]

    @property
    def trainable(self) -> bool:
        """Whether training changes its parameters. On a model, setting it reaches all of its layers."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        settle(self.all_parameters(), write=True)
        for layer in self.all_layers():
            layer._trainable = bool(value)
            layer.changed.emit()

    def configure(self, **settings: Any) -> Any:
        """Change its settings or `trainable`, once runs have ended. Shapes flow on, and weights that fit are kept.

        It returns the `Edit`. One that would break a model raises ShapeError and changes nothing.
        """
        return hooks.configure({self: settings})

    def to_config(self) -> dict[str, Any]:
        """Its class and settings as plain JSON data: one of the layers that `from_config` takes."""
        return hooks.layer_config(self)

    def get_weights(self) -> list[Array]:
        """Copies of the parameters, in the order and the layouts that the same layer or model has in Keras."""
        return hooks.get_weights(self)

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Set every parameter from a list like that of `get_weights`, here or in Keras, or change nothing."""
        hooks.set_weights(self, weights)

    def all_layers(self) -> list[Layer]:
        """Itself, and every layer inside it."""
        return [self, *(self.wiring.names if self.wiring else ())]

    def all_parameters(self) -> list[Parameter]:
        return [parameter for layer in self.all_layers() for parameter in layer.own_parameters.values()]

    def count_params(self) -> int:
        """How many numbers it holds, running statistics included."""
        return sum(math.prod(each.shape) for each in self.all_parameters() if each.kind != "private")

    @property
    def input(self) -> Any:
        """The tensor, or list of tensors, of its first call."""
        return one_or_list(self._first_call().inputs)

    @property
    def output(self) -> Any:
        """The tensor, or list of tensors, that its first call gave."""
        return one_or_list(self._first_call().outputs)

    def _first_call(self) -> Call:
        if not self.calls:
            raise AttributeError(f'{type(self).__name__} "{self.name}" is not connected yet: call it on a tensor.')
        return self.calls[0]

    def declared_inputs(self) -> list[Tensor] | None:
        """For `inputs_declared_by`. None leaves it to `input_shape`."""
        return None

    def __call__(self, *inputs: Tensor | Sequence[Tensor], **keywords: Any) -> Any:
        """Connect it to a tensor or a list of tensors, and return its output or a list of its outputs."""
        if keywords or not all(type(each) is Tensor for each in inputs):
            inputs, keywords = as_operand((inputs, keywords))
        if (nodes := sublayers.called_in_build(self, inputs, keywords)) is not None:
            return nodes
        sublayers.refuse_if_held(self, "it cannot be connected elsewhere too", "Make a second layer.")
        is_source = self.may_be_source and inputs in ((), ([],), ((),))
        with undone_on_error(self):
            call = Call(self, () if is_source and not keywords else self.inputs_for(inputs, **keywords))
            call.outputs = tuple(Tensor(node, call, layout) for node, layout in self.infer(call))
            self.calls.append(call)
        self.changed.emit()
        return one_or_list(call.outputs)

    def inputs_for(self, inputs: Sequence[Any], **keywords: Any) -> tuple[Tensor, ...]:
        """The tensors that a call's arguments stand for. Only these are kept, so files hold no keywords."""
        keywords = {name: value for name, value in keywords.items() if value is not None}
        tensors = as_tensors(inputs, type(self).__name__) if inputs or not keywords else ()
        for each in list(parameters_of(self.build).values())[len(tensors) :] if hasattr(self, "build") else ():
            if each.name not in keywords or each.kind >= each.VAR_POSITIONAL:
                break
            tensors += as_tensors(keywords.pop(each.name), f"{each.name}=")
        for name in keywords:
            if not (tensors and (name == "training" or (name == "mask" and self.family != "activation"))):
                raise TypeError(f"A call of {self.title} takes no {name}=.")
        return (hooks.with_arguments(tensors[0], keywords), *tensors[1:]) if keywords else tensors

    @property
    def arguments_for_next(self) -> Mapping[str, Any]:
        """For the call that takes its output as its first input."""
        return {}

    def infer(self, call: Call, *, trains: bool = True) -> list[tuple[Node, Layout]]:
        """What each output of a call is like, as far as its inputs tell."""
        if not self.can_trace(call.inputs):
            return [(SHAPELESS, Layout())] * self.output_count
        try:
            if self._definition is not None and self._definition.is_inner:
                self._definition = None
            self._meet(call.inputs)
            outputs = remembered(self, state_names(Layer), call.inputs, lambda: self._first_trace(call.inputs, trains))
        except ShapeError as error:
            if error.layer is None:
                self.locate(error, call)
            if not call.outputs:
                error.find_fixes = lambda: hooks.find_fixes(call)
            raise
        if self._definition is None and not self.is_model:
            define(self, [x.node for x in call.inputs])
        return outputs

    def locate(self, error: ShapeError, call: Call) -> None:
        """Name one of its calls in an error: as its model does, if the call is part of one."""
        model = self.naming_model
        wiring = model.wiring if model is not None and call.outputs else None
        if wiring is None or self not in wiring.names:
            wiring = Wiring([call])
        wiring.locate(error, call, [x.node.shape for x in call.inputs])

    def can_trace(self, inputs: Sequence[Tensor]) -> bool:
        return all(x.has_shape for x in inputs)

    @property
    def output_count(self) -> int:
        """How many outputs to give it while it cannot be traced."""
        return 1

    @property
    def obstacle(self) -> str | None:
        """What is missing in this very layer for it to run, if anything."""
        return None

    @property
    def label_names(self) -> list[str]:
        """The labels that its loss heads take. They are not among its inputs."""
        return []

    @property
    def _time_axis(self) -> int | None:
        """The axis of its first input that it takes for time, if that may be the first."""
        return None

    @property
    def _id_limit(self) -> tuple[str, int] | None:
        """If it takes numbers from 0 up to a limit: the name and the value of that setting."""
        return None

    @property
    def _only_rearranges(self) -> bool:
        """Whether its output holds the very values of its input."""
        return False

    @property
    def is_fresh(self) -> bool:
        """Whether no shape has reached it yet."""
        return not any(call.outputs[0].has_shape for call in self.calls)

    def _meet(self, inputs: Sequence[Tensor]) -> None:
        self._check_build(len(inputs))
        if inputs and self.is_fresh:
            self._arriving = inputs[0].layout
        self.connect(inputs)

    def _first_trace(self, inputs: Sequence[Tensor], trains: bool) -> list[tuple[Node, Layout]]:
        def traced(trace: Trace) -> list[tuple[Node, tuple[Padding, ...]]]:
            with tracing(trace):
                nodes = self.trace_call(inputs, [x.node for x in inputs])
            return [(y, masks.stand_ins(trace.padding.paddings(y))) for y in nodes]

        # Training too, so that its parameters and its errors appear now. The layers of a model have been through that.
        trial = TrainingTrial(padding=masks.trial_tracker(inputs)) if trains and not self.wiring else None
        outputs = traced(trial) if trial else []
        if trial is None or trial.mode_mattered:
            outputs = traced(Trace(padding=masks.trial_tracker(inputs)))
        pairs = zip(outputs, self.output_layouts(inputs, [y for y, _ in outputs]), strict=True)
        return [(y, Layout(layout.channels_first, layout.feature_order, paddings)) for (y, paddings), layout in pairs]

    def _check_build(self, count: int) -> None:
        if self.is_input:
            raise TypeError("An InputLayer takes no tensor. Its `output` is the tensor to start from.")
        taken = parameters_of(self.build) if hasattr(self, "build") else None
        if taken is None:
            raise TypeError(
                f"{type(self).__name__} needs a method build(self, x) that makes its parameters with self.param "
                "and returns its output. It takes the place of Keras's build and call."
            )
        parameters = taken.values()
        named = [each for each in parameters if each.kind < each.VAR_POSITIONAL]
        if count < (least := sum(each.default is each.empty for each in named)):
            raise ShapeError(f"takes {least} inputs, but got {count}.\nCall it on a list of tensors.")
        if count > len(named) and not any(each.kind == each.VAR_POSITIONAL for each in parameters):
            remedy = "\nJoin them with a Merge first." if len(named) == 1 else ""
            if not type(self).__module__.startswith("nbnn."):
                remedy = "\nGive its build one argument for each input, or *inputs."
            raise ShapeError(f"takes {len(named)} input{'s' * (len(named) != 1)}, but got {count}.{remedy}")

    def connect(self, inputs: Sequence[Tensor]) -> None:
        """Fix the settings that depend on what it is connected to."""

    @property
    def mixes_features(self) -> bool:
        return any(len(each.shape) > 1 for each in self.own_parameters.values())

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        """By default a map stays a map, and features keep their order unless a matrix mixes them."""
        return [layouts.inherited(inputs, y, keeps_features=not self.mixes_features) for y in outputs]

    def trace(self, inputs: Sequence[Node]) -> list[Node]:
        with made_by(self):
            return sublayers.built(self, inputs)

    def trace_call(self, tensors: Sequence[Tensor], inputs: Sequence[Node]) -> list[Node]:
        """`trace`, between layers: with the arguments of the call, and with ops that honour padding."""
        with called_with(tensors[0].layer.arguments_for_next if tensors else {}), made_by(self):
            return self._traced_with_masks(self.trace, tensors, inputs) if self.wiring is None else self.trace(inputs)

    def _mask_keyword(self, inputs: Sequence[Node]) -> dict[str, Node]:
        """As in Keras, a `build` with an argument `mask` to spare gets the mask of its first input."""
        if not (inputs and is_tracing()) or "mask" not in list(parameters_of(self.build))[len(inputs) :]:
            return {}
        return {} if (mask := self.mask_of(inputs[0])) is None else {"mask": mask}

    def __repr__(self) -> str:
        # Compared as text, because a setting may be an array.
        defaults = {each.name: repr(each.default) for each in fields(self)}
        shown = [f"{key}={value!r}" for key, value in self.settings.items() if repr(value) != defaults[key]]
        return f"{type(self).__name__}({', '.join([*shown, f'name={self.name!r}'])})"


def as_tensors(given: Any, receiver: str) -> tuple[Tensor, ...]:
    """A tensor, or a list that may hold lists, as a flat tuple."""
    if isinstance(given, Comparison):
        given = as_operand(given)
    if isinstance(given, Tensor):
        return (given,)
    if isinstance(given, list | tuple) and given:
        return tuple(tensor for each in given for tensor in as_tensors(each, receiver))
    got = "an empty list" if isinstance(given, list | tuple) else type(given).__name__
    raise TypeError(f"{receiver} takes tensors, from nbnn.Input or a layer, but got {got}.{_hint(given)}")


def _hint(given: Any) -> str:
    if isinstance(given, Layer):
        return " Call the layer on a tensor first."
    if isinstance(given, Node):
        return " Inside build, use nbnn.ops and self.param. To combine layers, put them in a Model or a Sequential."
    if isinstance(given, dict):
        return " Give them as a list."
    return " To compute, use Model.predict." if hasattr(given, "__array__") else ""


def one_or_list(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else list(items)
