"""The base of all layers, and the input layer."""

from __future__ import annotations

import inspect
import math
import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, ClassVar, Self, dataclass_transform

from numpy.typing import DTypeLike

from nbnn.display import Displayable
from nbnn.errors import ShapeError
from nbnn.events import Signal
from nbnn.graph.node import FLOAT, Node, graph_dtype, made_by, variable
from nbnn.graph.shapes import BATCH, Shape, is_known, public, unknown
from nbnn.layers import initializers
from nbnn.layers.initializers import Initializer
from nbnn.layers.parameter import Kind, Parameter, settle
from nbnn.layers.tensor import Call, Layout, Tensor
from nbnn.layers.tracing import Trace, current_trace, tracing
from nbnn.layers.wiring import Wiring


@dataclass_transform(eq_default=False)
class _LayerType(type):
    """Makes each layer class a dataclass, and gives all of them the arguments `name`, `trainable` and `input_shape`."""

    def __init__(cls, *args: Any) -> None:
        super().__init__(*args)
        # Set on each class, so that a user's own @dataclass leaves them alone.
        for method in ("__eq__", "__hash__", "__repr__"):
            setattr(cls, method, getattr(cls, method))
        # Without fields of its own, a class keeps the constructor that it inherits.
        dataclass(cls, eq=False, repr=False, init=bool(inspect.get_annotations(cls)))  # type: ignore[arg-type]

    def __call__(cls, *args: Any, **settings: Any) -> Any:
        layer: Any = cls.__new__(cls)  # type: ignore[call-overload]
        common = {key: settings.pop(key) for key in cls.common_arguments if key in settings}  # type: ignore[attr-defined]
        Layer.__init__(layer, **common)
        if type(layer).__init__ is not Layer.__init__ or args or settings:
            layer.__init__(*args, **settings)
        return layer


class Layer(Displayable, metaclass=_LayerType):
    """Makes parameters and wires ops. A subclass declares its settings as typed fields, and writes `build`."""

    common_arguments: ClassVar[tuple[str, ...]] = ("name", "trainable", "input_shape")
    is_input: ClassVar[bool] = False
    family: ClassVar[str] = "other"
    """The sort of work it does, by which views colour it."""
    prefix: ClassVar[str] = ""
    """The stem of automatic names, where the class's own name is not used."""

    def __new__(cls, *args: Any, **settings: Any) -> Self:
        layer = super().__new__(cls)
        layer._start()
        return layer

    def _start(self) -> None:
        self.given_name: str | None = None
        self.input_shape: Any = None
        self.own_parameters: dict[str, Parameter] = {}
        self.calls: list[Call] = []
        self.changed = Signal()
        self._trainable = True
        self._namer: Callable[[], Layer | None] = lambda: None
        self._arriving = Layout()

    def __init__(self, name: str | None = None, trainable: bool | None = None, input_shape: Any = None) -> None:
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
    def name(self) -> str:
        """The given name, or else the automatic one in the latest model that it joined."""
        model = self._namer()
        wiring = model.wiring if model is not None else None
        return self.given_name or (wiring or Wiring(self.calls[:1])).names.get(self, self.kind)

    def named_by(self, model: Layer) -> None:
        self._namer = weakref.ref(model)

    @property
    def wiring(self) -> Wiring | None:
        """The graph inside it, if it is a model."""
        return None

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that are particular to its class."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        settle(self.all_parameters(), write=True)
        for layer in self.all_layers():
            layer._trainable = bool(value)
            layer.changed.emit()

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
        return one_or_list(self._first_call().inputs)

    @property
    def output(self) -> Any:
        """The tensor, or list of tensors, that its first call gave."""
        return one_or_list(self._first_call().outputs)

    def _first_call(self) -> Call:
        if not self.calls:
            raise AttributeError(f'{type(self).__name__} "{self.name}" is not connected yet: call it on a tensor.')
        return self.calls[0]

    def declared_inputs(self) -> list[Tensor]:
        """New inputs that suit it, if it says which do. With them it can start a Sequential."""
        return [] if self.input_shape is None else [Input(self.input_shape)]

    def __call__(self, *inputs: Tensor | Sequence[Tensor]) -> Any:
        """Connect it to a tensor or a list of tensors, and return its output or a list of its outputs."""
        call = Call(self, as_tensors(inputs, type(self).__name__))
        before = dict(vars(self), own_parameters=dict(self.own_parameters))
        try:
            self._check_input_count(len(call.inputs))
            self._arriving = call.inputs[0].layout
            self.connect(call.inputs)
            with tracing(Trace()):
                nodes = self.trace([x.node for x in call.inputs])
        except Exception as error:
            vars(self).update(before)
            if isinstance(error, ShapeError) and error.layer is None:
                Wiring([call]).locate(error, call, [x.node.shape for x in call.inputs])
            raise
        layouts = self.output_layouts(call.inputs, nodes)
        call.outputs = tuple(Tensor(node, call, layout) for node, layout in zip(nodes, layouts, strict=True))
        self.calls.append(call)
        self.changed.emit()
        return one_or_list(call.outputs)

    def _check_input_count(self, count: int) -> None:
        code = self.build.__code__
        if count >= code.co_argcount and not code.co_flags & inspect.CO_VARARGS:
            raise ShapeError(f"takes {code.co_argcount - 1} input(s), but got {count}.\nJoin them with a Merge first.")

    def connect(self, inputs: Sequence[Tensor]) -> None:
        """Fix the settings that depend on what it is connected to."""

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        """By default a map stays a map, and features keep their order unless a matrix mixes them."""
        mixes = any(len(each.shape) > 1 for each in self.own_parameters.values())
        layouts = []
        for y in outputs:
            alike = [x for x in inputs if x.ndim == y.ndim]
            orders = (x.layout.feature_order for x in alike if x.node.shape[-1:] == y.shape[-1:] and not mixes)
            order = next((each for each in orders if each is not None), None)
            layouts.append(Layout(any(x.layout.channels_first for x in alike), order))
        return layouts

    def trace(self, inputs: Sequence[Node]) -> list[Node]:
        with made_by(self):
            result = self.build(*inputs)
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        if not all(isinstance(y, Node) for y in outputs):
            raise TypeError(f"{type(self).__name__}.build must return the results of nbnn.ops, but gave {result!r}.")
        return outputs  # type: ignore[return-value]

    def param(
        self,
        name: str,
        shape: Sequence[int],
        init: str | Initializer = "glorot_uniform",
        *,
        kind: Kind = "learned",
        order: Sequence[int] | None = None,
        feature_axis: int | None = None,
    ) -> Node:
        """The parameter with this name, made on first use. `shape` is what files hold.

        The node has its axes in `order`. `feature_axis` is the axis that runs along the input's last one.
        """
        shape = tuple(shape)
        if not all(map(is_known, shape)):
            raise ShapeError(f"needs a known size for its {name}, which would be {public(shape)}.")
        if name not in self.own_parameters:
            places = self._arriving.feature_order
            features = None if feature_axis is None or places is None else (feature_axis, places)
            order = tuple(order or range(len(shape)))
            self.own_parameters[name] = Parameter(shape, initializers.get(init), kind, order, features)
        parameter = self.own_parameters[name]
        if parameter.shape != shape:
            raise ShapeError(f"already has a {name} of {parameter.shape}, but this input needs one of {shape}.")
        return current_trace().updates.get(parameter, parameter.node)

    def update(self, name: str, value: Node) -> None:
        """Give one of its states a new value, at the end of the step."""
        current_trace().updates[self.own_parameters[name]] = value

    @property
    def training(self) -> bool:
        """Inside `build`: whether the graph is for a training step."""
        return current_trace().training

    def params_were_set(self, names: set[str]) -> None:
        """Told which of its parameters got values from outside, so that private state can follow."""

    def __repr__(self) -> str:
        shown = [f"{key}={value!r}" for key, value in self.settings.items() if value != getattr(type(self), key, ...)]
        return f"{type(self).__name__}({', '.join([*shown, f'name={self.name!r}'])})"


class InputLayer(Layer):
    """Where data enters a model."""

    shape: Sequence[int | None]
    dtype: DTypeLike = field(default="float32")

    is_input = True
    family = "input"
    prefix = "input"

    def __post_init__(self) -> None:
        given: Any = (self.shape,) if isinstance(self.shape, Integral) else self.shape
        if not all(size is None or (isinstance(size, Integral) and int(size) > 0) for size in given):
            raise ShapeError(f"Input needs positive sizes or None, without the batch, but got {self.shape!r}.")
        self.shape = tuple(size and int(size) for size in given)
        self.dtype = graph_dtype(self.dtype or FLOAT).name
        sizes: Shape = (BATCH, *(size or unknown(f"axis {axis}") for axis, size in enumerate(self.shape, start=1)))
        call = Call(self, ())
        call.outputs = (Tensor(variable(sizes, self.dtype), call, Layout()),)
        self.calls.append(call)

    def declared_inputs(self) -> list[Tensor]:
        return [self.output]


def Input(shape: Sequence[int | None], *, name: str | None = None, dtype: DTypeLike = "float32") -> Tensor:
    """The tensor that a model starts from. `shape` leaves out the batch, and has None for sizes that vary."""
    layer = InputLayer(shape, dtype)
    Layer.__init__(layer, name)
    tensor: Tensor = layer.output
    return tensor


def input_like(tensor: Tensor) -> Tensor:
    result = Input(tensor.shape[1:], dtype=tensor.dtype)
    result.layout = tensor.layout
    return result


def as_tensors(given: Any, receiver: str) -> tuple[Tensor, ...]:
    """A tensor, or a list that may hold lists, as a flat tuple."""
    if isinstance(given, Tensor):
        return (given,)
    if isinstance(given, list | tuple) and given:
        return tuple(tensor for each in given for tensor in as_tensors(each, receiver))
    hint = " Call the layer on a tensor first." if isinstance(given, Layer) else " To compute, use Model.predict."
    raise TypeError(f"{receiver} takes tensors, from nbnn.Input or a layer, but got {type(given).__name__}.{hint}")


def one_or_list(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else list(items)
