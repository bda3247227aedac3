"""Lets a layer call other layers inside its `build`. They only describe work: the parameters are the caller's own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from nbnn.errors import LayerError, ShapeError
from nbnn.graph.build_context import build_context, building
from nbnn.graph.node import Node
from nbnn.graph.op_listener import listening
from nbnn.graph.operators import as_operand
from nbnn.graph.shapes import public
from nbnn.network.definition import as_defined, own_attributes, require_unchanged, working_copy
from nbnn.network.overrides import has_own_build
from nbnn.network.tensor import AnyLayer, Call, Layout, Tensor
from nbnn.network.trace import called_with
from nbnn.trees import leaves, mapped

L = TypeVar("L")


def built(layer: AnyLayer, inputs: Sequence[Node]) -> list[Node]:
    """Run its `build`, as the owner of the layers that this calls. Costs and faults go to the layer being traced."""
    require_unchanged(layer)
    twin = as_defined(layer)
    with building(scope=Scope(twin)):
        result = as_operand(twin.build(*inputs, **twin._mask_keyword(inputs)))
    if layer._definition is not None:
        for name in layer._definition.notes & vars(twin).keys():
            object.__setattr__(layer, name, vars(twin)[name])
    if twin._meets_masks:
        layer._meets_masks = True
    outputs: list[Any] = list(result) if isinstance(result, list | tuple) else [result]
    if not all(isinstance(y, Node) for y in outputs):
        raise TypeError(f"{layer.title}.build must return the results of nbnn.ops, but gave {result!r}.")
    return outputs


def called_in_build(layer: AnyLayer, inputs: Sequence[Any], keywords: dict[str, Any]) -> Node | list[Node] | None:
    """Its outputs, if it is called on the nodes inside another layer's `build`."""
    scope: Scope | None = build_context().scope
    if scope is None:
        return None
    if not any(isinstance(each, Node) for _, each in leaves([inputs, keywords])):
        return None
    return scope.call(layer, scope.name_of(layer), inputs, keywords)


def adapts(layer: AnyLayer) -> bool:
    """Whether it learns from the data before training, which needs a place of its own in the graph."""
    return hasattr(layer, "adapt_to_parts")


def refuse_if_held(layer: AnyLayer, problem: str, remedy: str) -> None:
    if layer._held_by is not None:
        raise LayerError(
            f"This {layer.title} is called inside a layer that owns its parameters, so {problem}. {remedy}"
        )


def refuse_change_if_held(layer: AnyLayer) -> None:
    refuse_if_held(layer, "it cannot change now", "Set it up before that call, or configure or freeze the outer layer.")


def tell_held_layers(owner: AnyLayer, names: set[str]) -> None:
    """Pass `params_were_set` on."""
    for name, layer in _held_layers(as_defined(owner)):
        stem = "" if owner._is_wrapper else f"{name}_"
        if theirs := {role.removeprefix(stem) for role in names if role.startswith(stem)}:
            twin, owned = working_copy(layer), owner.own_parameters.items()
            twin.own_parameters = {role.removeprefix(stem): each for role, each in owned if role.startswith(stem)}
            twin.params_were_set(theirs)


@dataclass
class Host:
    """Keeps the parameters of a layer that only describes work, as its owner's."""

    owner: AnyLayer
    suffix: str = ""

    def key(self, role: str) -> str:
        return role + self.suffix

    def param(self, role: str, *args: Any, **settings: Any) -> Node:
        return cast(Node, self.owner.param(self.key(role), *args, **settings))

    def update(self, role: str, value: Node) -> None:
        self.owner.update(self.key(role), value)

    def add_loss(self, value: Node, of: str | None) -> None:
        self.owner.add_loss(value, of and self.key(of))


@dataclass(kw_only=True)
class _Holder(Host):
    """For a layer that its owner calls in `build`."""

    layer: AnyLayer
    name: str | None

    def key(self, role: str) -> str:
        return f"{self.name}_{role}"

    def param(self, role: str, *args: Any, **settings: Any) -> Node:
        owner, layer = self.owner, self.layer
        if self.name is None:
            raise TypeError(
                f"{owner.title}.build calls a {layer.title} that has parameters, and no name to keep them under.\n"
                f'Keep it on self, as in self.{layer.kind} = {layer.title}(...), or give it a name="...".'
            )
        if layer._held_by is not owner._identity:
            refuse_if_held(layer, f"this {owner.title} cannot share them", "Make a second layer.")
            layer._held_by = owner._identity
        if not layer.trainable and settings["kind"] == "learned":
            settings["kind"] = "state"
        settings["feature_axis"] = None  # Only the owner's input has a known order of features.
        return super().param(role, *args, **settings)


def hosted(layer: L, host: Host, *, trainable: bool) -> L:
    """One whose `build` makes and updates the parameters of the host's owner."""
    twin = working_copy(layer)
    twin._held_by, twin._host, twin._trainable = None, host, trainable
    return cast(L, twin)


@dataclass
class Scope:
    """One run of an owner's `build`."""

    owner: AnyLayer

    def name_of(self, layer: AnyLayer) -> str | None:
        return next((name for name, each in _held_layers(self.owner) if each is layer), layer.given_name)

    def call(
        self, layer: AnyLayer, name: str | None, inputs: Sequence[Any], keywords: dict[str, Any]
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

    def _check(self, layer: AnyLayer) -> None:
        if layer.calls or (layer.wiring is not None and layer.wiring.inputs):
            cause = "is connected already, and has parameters of its own. A Sequential in build must have no Input"
        elif has_own_build(layer):
            cause = "is a model with a build of its own"
        elif adapts(layer):
            cause = "adapts to the data that reaches it between layers"
        else:
            return
        raise TypeError(
            f'{self.owner.title}.build cannot call {layer.title} "{layer.name}", which {cause}.\n'
            "Call it on a tensor, and hand the result in: y = layer(x), then "
            f"{self.owner.title}(...)([x, y])."
        )

    def _working_copy(self, layer: AnyLayer, name: str | None) -> AnyLayer:
        host = _Holder(self.owner, layer=layer, name=name)
        twin = hosted(layer, host, trainable=self.owner.trainable and layer.trainable)
        twin._mask_owner = self.owner
        return twin

    def _connected(self, twin: AnyLayer, inputs: Sequence[Any], keywords: dict[str, Any]) -> list[Node]:
        """Its inputs. It reads its arguments as it does between layers, from tensors that stand for the nodes."""
        nodes: dict[Tensor, Node] = {}

        def stand_in(value: Any) -> Any:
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
            tensors = twin.inputs_for(mapped(stand_in, inputs), **mapped(stand_in, keywords))
            twin._check_build(len(tensors))
            twin._arriving = tensors[0].layout
            twin.connect(tensors)
        return list(map(node_of, tensors))

    def _outputs(self, twin: AnyLayer, inputs: list[Node]) -> list[Node]:
        try:
            return built(twin, inputs)
        except ShapeError as error:
            arriving = " and ".join(str(public(x.shape)) for x in inputs)
            raise ShapeError(f"calls a {twin.title} on {arriving}, which {error}") from None


def _stages(layer: Any) -> list[AnyLayer]:
    """Those of a Sequential that is not connected."""
    return layer.layers if layer.wiring is not None and not layer.inputs else []


def _held_layers(owner: AnyLayer) -> Iterator[tuple[str, AnyLayer]]:
    """Those among its attributes, in lists, dicts and Sequentials too, by the stem of their parameters' names."""

    def expanded(name: str, layer: AnyLayer) -> Iterator[tuple[str, AnyLayer]]:
        yield name, layer
        for place, each in enumerate(_stages(layer)):
            yield from expanded(f"{name}_{place}", each)

    for path, value in leaves(own_attributes(owner)):
        if isinstance(type(value), type(type(owner))):
            yield from expanded("_".join(map(str, path)).lstrip("_"), value)
