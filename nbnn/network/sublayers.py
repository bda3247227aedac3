"""Lets a layer call other layers inside its `build`. They only describe work: the parameters are the caller's own."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from nbnn.errors import ShapeError
from nbnn.graph.node import Node
from nbnn.graph.op_listener import listening
from nbnn.graph.shapes import differing_axes, public
from nbnn.network.tensor import Call, Layout, Tensor
from nbnn.network.trace import called_with

if TYPE_CHECKING:
    from nbnn.network.layer import Layer

_building: ContextVar[_Build | None] = ContextVar("building", default=None)


def built(layer: Layer, inputs: Sequence[Node]) -> list[Node]:
    """Run its `build`, as the owner of the layers that this calls. Costs and faults go to the layer being traced."""
    token = _building.set(_Build(layer, inputs))
    try:
        result = layer.build(*inputs, **layer._mask_keyword(inputs))
    finally:
        _building.reset(token)
    outputs: list[Any] = list(result) if isinstance(result, list | tuple) else [result]
    if not all(isinstance(y, Node) for y in outputs):
        raise TypeError(f"{layer.title}.build must return the results of nbnn.ops, but gave {result!r}.")
    return outputs


def called_in_build(layer: Layer, inputs: Sequence[Any], keywords: dict[str, Any]) -> Node | list[Node] | None:
    """Its outputs, if it is called on the nodes inside another layer's `build`."""
    if (build := _building.get()) is None:
        return None
    if not any(isinstance(each, Node) for _, each in _leaves([inputs, keywords])):
        return None
    return build.call(layer, build.name_of(layer), inputs, keywords)


def adapts(layer: Layer) -> bool:
    """Whether it learns from the data before training, which needs a place of its own in the graph."""
    return hasattr(layer, "adapt_to_parts")


def refuse_if_held(layer: Layer, problem: str, remedy: str) -> None:
    if "_held_by" in vars(layer):
        raise TypeError(f"This {layer.title} is called inside a layer that owns its parameters, so {problem}. {remedy}")


def refuse_change_if_held(layer: Layer) -> None:
    refuse_if_held(layer, "it cannot change now", "Set it up before that call, or configure or freeze the outer layer.")


def tell_held_layers(owner: Layer, names: set[str]) -> None:
    """Pass `params_were_set` on."""
    for name, layer in _held_layers(owner):
        stem = "" if owner._is_wrapper else f"{name}_"
        if theirs := {role.removeprefix(stem) for role in names if role.startswith(stem)}:
            twin, owned = copy(layer), owner.own_parameters.items()
            twin.own_parameters = {role.removeprefix(stem): each for role, each in owned if role.startswith(stem)}
            twin.params_were_set(theirs)


@dataclass
class _Build:
    """One run of an owner's `build`."""

    owner: Layer
    inputs: Sequence[Node]
    masks: dict[int, tuple[Node, Node | None]] = field(default_factory=dict)
    """What the inner layers gave a mask, or none. By the id of the primitive, which a recorder's twins keep."""

    def name_of(self, layer: Layer) -> str | None:
        return next((name for name, each in _held_layers(self.owner) if each is layer), layer.given_name)

    def call(
        self, layer: Layer, name: str | None, inputs: Sequence[Any], keywords: dict[str, Any]
    ) -> Node | list[Node]:
        self._check(layer)
        if "training" in keywords:
            keywords = dict(keywords)
            with called_with({"training": keywords.pop("training")}):
                return self.call(layer, name, inputs, keywords)
        if layer.wiring is None:
            twin = self._working_copy(layer, name)
            outputs = self._outputs(twin, self._connected(twin, inputs, keywords))
            return outputs[0] if len(outputs) == 1 else outputs
        result: Any = inputs[0] if len(inputs) == 1 else inputs
        for place, each in enumerate(_stages(layer)):
            result = self.call(each, name and f"{name}_{place}", [result], {} if place else keywords)
        return cast(Node, result)

    def _check(self, layer: Layer) -> None:
        if layer.calls or (layer.wiring is not None and layer.wiring.inputs):
            cause = "is connected already, and has parameters of its own. A Sequential in build must have no Input"
        elif adapts(layer):
            cause = "adapts to the data that reaches it between layers"
        else:
            return
        raise TypeError(
            f'{self.owner.title}.build cannot call {layer.title} "{layer.name}", which {cause}.\n'
            "Call it on a tensor, and hand the result in: y = layer(x), then "
            f"{self.owner.title}(...)([x, y])."
        )

    def _working_copy(self, layer: Layer, name: str | None) -> Layer:
        owner = self.owner

        def param(role: str, *args: Any, **settings: Any) -> Node:
            if name is None:
                raise TypeError(
                    f"{owner.title}.build calls a {layer.title} that has parameters, and no name to keep them under.\n"
                    f'Keep it on self, as in self.{layer.kind} = {layer.title}(...), or give it a name="...".'
                )
            if vars(layer).setdefault("_held_by", owner._identity) is not owner._identity:
                refuse_if_held(layer, f"this {owner.title} cannot share them", "Make a second layer.")
            if not layer.trainable and settings.get("kind", "learned") == "learned":
                settings["kind"] = "state"
            settings["feature_axis"] = None  # Only the owner's input has a known order of features.
            return owner.param(f"{name}_{role}", *args, **settings)

        twin = copy(layer)
        vars(twin).update(
            param=param,
            update=lambda role, value: owner.update(f"{name}_{role}", value),
            add_loss=owner.add_loss,
            mask_of=self._mask_of,
            with_mask=self._with_mask,
            _trainable=owner.trainable and layer.trainable,
        )
        return twin

    def _connected(self, twin: Layer, inputs: Sequence[Any], keywords: dict[str, Any]) -> list[Node]:
        """Its inputs. It reads its arguments as it does between layers, from tensors that stand for the nodes."""
        nodes: dict[Tensor, Node] = {}

        def stand_in(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [stand_in(each) for each in value]
            if not isinstance(value, Node):
                return value
            tensor = Tensor(value, Call(twin, ()), Layout(self.owner._arriving.channels_first and value.ndim > 3))
            nodes[tensor] = value
            return tensor

        def node_of(x: Tensor) -> Node:
            """A keyword such as `mask=` may have put a layer in between."""
            if x in nodes:
                return nodes[x]
            return self._outputs(self._working_copy(x.layer, None), list(map(node_of, x.call.inputs)))[0]

        with listening(None):
            tensors = twin.inputs_for(stand_in(inputs), **{key: stand_in(each) for key, each in keywords.items()})
            twin._check_build(len(tensors))
            twin._arriving = tensors[0].layout
            twin.connect(tensors)
        return list(map(node_of, tensors))

    def _outputs(self, twin: Layer, inputs: list[Node]) -> list[Node]:
        try:
            return built(twin, inputs)
        except ShapeError as error:
            arriving = " and ".join(str(public(x.shape)) for x in inputs)
            raise ShapeError(f"calls a {twin.title} on {arriving}, which {error}") from None

    def _with_mask(self, y: Node, mask: Node | None) -> Node:
        y = self.owner.with_mask(y, mask)
        self.masks[id(y.primitive)] = y, mask
        return y

    def _mask_of(self, x: Node) -> Node | None:
        """That of the nearest node that `x` is computed from step by step, as between layers."""
        inputs = {id(each.primitive): each for each in self.inputs}
        pending, seen = deque([x]), {x}
        while pending:
            node = pending.popleft()
            if id(node.primitive) in self.masks:
                if (mask := self.masks[id(node.primitive)][1]) is not None:
                    return mask
            elif id(node.primitive) in inputs:
                if (mask := self.owner.mask_of(inputs[id(node.primitive)])) is not None:
                    return mask
            else:
                earlier = [each for each in node.inputs if each not in seen and _has_steps_of(each, x)]
                seen.update(earlier)
                pending.extend(earlier)
        return None


def _has_steps_of(node: Node, x: Node) -> bool:
    return min(node.ndim, x.ndim) > 2 and not differing_axes([node.shape[:2], x.shape[:2]])


def _stages(layer: Any) -> list[Layer]:
    """Those of a Sequential that is not connected."""
    return layer.layers if layer.wiring is not None and not layer.inputs else []


def _held_layers(owner: Layer) -> Iterator[tuple[str, Layer]]:
    """Those among its attributes, in lists, dicts and Sequentials too, by the stem of their parameters' names."""

    def expanded(name: str, layer: Layer) -> Iterator[tuple[str, Layer]]:
        yield name, layer
        for place, each in enumerate(_stages(layer)):
            yield from expanded(f"{name}_{place}", each)

    for path, value in _leaves(vars(owner)):
        if isinstance(type(value), type(type(owner))):
            yield from expanded(path.lstrip("_"), value)


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple | dict):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(each, f"{path}_{key}")
    else:
        yield path, value
