"""Wires the layers of a Keras model. What cannot be imported becomes a layer that says why, and still draws."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nbnn import layers as L
from nbnn.errors import FormatError
from nbnn.formats import limits
from nbnn.formats.faults import blamed_on_file
from nbnn.formats.keras import calls
from nbnn.formats.keras.config import Graph, Reader, Ref, Saved, Spec, Use, snake_case
from nbnn.formats.keras.equivalents import LOOKUPS, Refused, built_in, is_built_in, nonzero, require_known, settings_of
from nbnn.formats.keras.flows import Flow, Held, joint
from nbnn.formats.keras.operations import OPERATIONS
from nbnn.formats.keras.order import by_depth
from nbnn.formats.keras.versions import Version
from nbnn.formats.keras.weights import pieces_of, weighted_layers
from nbnn.graph.shapes import is_known
from nbnn.memory import rationed
from nbnn.network.inputs import TEXT
from nbnn.network.layer import Layer, as_tensors, one_or_list
from nbnn.network.network import Network
from nbnn.network.op import Slot
from nbnn.network.tensor import Tensor
from nbnn.trees import leaves, mapped

_ATTENTIONS = ("Attention", "AdditiveAttention", "GroupedQueryAttention")


class Nested(NamedTuple):
    """A model, and what it does with the masks that it was wired for."""

    network: Network
    masks: list[object]
    inputs: list[Flow]
    outputs: list[Flow]
    size: int


def network_from_keras(config: Any, saved: Saved, version: Version, model: type[Network]) -> Network:
    """Raises only FormatError."""
    with blamed_on_file(), rationed(limits.TABLE_BYTES):
        spec = Reader().spec(config, saved)
        if spec.graph is None:
            raise FormatError(
                f"it is a {spec.kind}, whose graph is Python code. Only Sequential and functional models have one "
                "that can be read. Call its layers on a keras.Input, and make a keras.Model of that."
            )
        importer = _Importer(model, version)
        network = importer.wired(spec, None).network
        if not spec.config["trainable"]:
            network.trainable = False
        expected = [layer for layer in dict.fromkeys(importer.listed(spec)) if layer.own_parameters]
        if all(y.has_shape for y in network.outputs) and weighted_layers(network) != expected:
            raise FormatError(
                "it lists its layers in another order than its graph gives, so weights could not go back."
            )
        "".join([network.name, *network.wiring.names.values()]).encode()  # JSON can spell half of a character.
        return network


class _Importer:
    def __init__(self, model: type[Network], version: Version) -> None:
        self._model, self._version = model, version
        self._layers: dict[Spec, Layer] = {}
        self._nested: dict[Spec, Nested] = {}
        self._named: set[Spec] = set()
        self._size = 0
        self._reads_texts = False
        """Keras notes other shapes than it computes behind a TextVectorization."""

    def listed(self, model: Spec) -> Iterator[Layer]:
        """In the order of the config."""
        for spec in model.graph.layers if model.graph else ():
            while spec.inner is not None and spec not in self._layers:
                spec = spec.inner
            yield from [self._layers[spec]] if spec in self._layers else self.listed(spec)

    def _count(self, layers: int) -> None:
        self._size += layers
        if self._size > limits.LAYERS:
            raise FormatError(f"the model has more than {limits.LAYERS:,} layers, counting each use of a nested one.")

    def wired(self, model: Spec, arriving: Sequence[Flow] | None) -> Nested:
        assert model.graph is not None
        graph, start = model.graph, self._size
        self._reads_texts |= any(spec.kind == "TextVectorization" for spec in graph.layers)
        values: dict[Use, list[Flow]] = {}
        likes: Sequence[Flow | None] = arriving or [None for _ in graph.inputs]
        for (key, ref), like in zip(graph.inputs, likes, strict=True):
            use = graph.uses[ref.layer, ref.call]
            values[use] = [Flow.of(_input(use.spec, key, like), like and like.mask)]
        inputs = [each for (each,) in values.values()]

        def flows(ref: Ref) -> list[Flow]:
            found = values[graph.uses[ref.layer, ref.call]]
            # Without shapes, a layer cannot tell how many outputs it has.
            found = found if ref.index is None else [found[ref.index if found[0].tensor.has_shape else 0]]
            if not self._reads_texts:
                _check_shape(ref, found[0].tensor)
            return found

        for use in _in_order(graph):
            if use not in values:
                self._count(1)
                args, kwargs = mapped(
                    lambda leaf: one_or_list(flows(leaf)) if isinstance(leaf, Ref) else leaf, (use.args, use.kwargs)
                )
                values[use] = self._outputs_of(use, [x for ref in use.refs for x in flows(ref)], args, dict(kwargs))
        ends = [(key, y) for key, ref in graph.outputs for y in flows(ref)]
        taken = {spec.name for spec in graph.layers} | {x.tensor.name for x in inputs}
        outputs = [y.current if arriving else _named_output(y, key, taken) for key, y in ends]
        network = self._model([x.tensor for x in inputs], outputs, None if arriving else 0, name=model.name)  # type: ignore[call-arg]
        network._trainable = model.config["trainable"] or bool(network.learned_parameters())
        return Nested(network, [x.mask for x in arriving or ()], inputs, [y for _, y in ends], self._size - start)

    def _outputs_of(self, use: Use, inputs: list[Flow], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Flow]:
        spec = use.spec
        # For these two, False is no default.
        is_meant = kwargs.get("training") is False and (spec.graph or spec.kind == "BatchNormalization")
        if self._version.notes_default_modes and not is_meant:
            kwargs.pop("training", None)
        try:
            return self._connected(spec, inputs, args, kwargs)
        except (FormatError, RecursionError, MemoryError):
            raise
        except Exception as error:  # Layers check their settings and inputs with errors of all kinds.
            reason = str(error) if isinstance(error, Refused) else f"cannot be imported: {error}"
            layer = L.KerasOperator(spec.kind, tuple(map(Slot, range(len(inputs)))), refusal=reason)
            return self._name(spec, [Flow(layer([x.tensor for x in inputs]))])

    def _name(self, spec: Spec, outputs: list[Flow]) -> list[Flow]:
        """For a layer that is made anew at each call."""
        is_called = spec in self._layers or (spec in self._nested and self._nested[spec].network.calls)
        if not (spec in self._named or is_called):
            outputs[0].tensor.layer.given_name = spec.name
            self._named.add(spec)
        return outputs

    def _connected(self, spec: Spec, inputs: list[Flow], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Flow]:
        require_known(spec)
        if any(x.mask for x in inputs) and not self._version.has_known_masks(spec.kind):
            raise Refused(
                f"meets a mask, and nbnn does not know what {self._version} did with that. "
                "Load the model in Keras 3.10 or later, and give it to nbnn.from_keras."
            )
        if any(getattr(x.tensor.layer, "dtype", None) == TEXT and x.tensor.uses for x in inputs):
            raise Refused("takes an input of text that another layer takes too, which nbnn lacks.")
        if spec.is_op:
            return self._name(spec, [Flow(y) for y in _operation(spec, args, kwargs)])
        if spec.kind in calls.MERGES:
            kwargs.pop("training", None)
            return self._name(spec, [calls.merged(spec, *args, **kwargs)])
        if spec.graph is not None or (spec.inner is not None and spec.inner.graph is not None):
            return self._model_call(spec, *args, **kwargs)
        is_new = spec not in self._layers
        if spec.kind in _ATTENTIONS:
            of_call = {name: bool(kwargs.pop(name, False)) for name in ("return_attention_scores", "use_causal_mask")}
            if spec.kind == "GroupedQueryAttention":
                args, kwargs = calls.in_a_list(*args, **kwargs)
            outputs_count = 1 + of_call.pop("return_attention_scores")
            layer = _operator(spec, len(args[0] if args else kwargs["inputs"]), outputs_count, **of_call)
            if not is_new and (self._layers[spec].own_parameters or layer.settings != self._layers[spec].settings):
                raise Refused("is called more than once, which nbnn lacks for this layer.")
            layer = self._layers.get(spec, layer)
            outputs = calls.attended(layer, *args, **kwargs)
        else:
            layer = self._made(spec, inputs) if is_new else self._layers[spec]
            if isinstance(layer, L.MultiHeadAttention) and (len(inputs) > 2 and kwargs):
                args, kwargs = _met_in_order(inputs, args, kwargs)
            outputs = calls.connected(spec, layer, self._version, args, kwargs)
        if is_new:
            if outputs[0].tensor.has_shape and spec.kind not in LOOKUPS:
                _load(layer, spec)
            layer.given_name = None if spec in self._named else spec.name
            self._layers[spec] = layer
        return outputs

    def _made(self, spec: Spec, inputs: Sequence[Flow]) -> Layer:
        require_known(spec)
        if spec.inner is None:
            return built_in(spec) if is_built_in(spec) else _operator(spec, len(inputs) if len(inputs) > 1 else None)
        settings_of(spec, ())
        if spec.inner.mentions > 1:
            raise Refused(f'shares "{spec.inner.name}" with another layer, which nbnn lacks. Wrap a model of it.')
        if inputs[0].mask is not None and spec.inner.kind in ("BatchNormalization", "Softmax"):
            raise Refused("passes a mask on to its layer, which nbnn lacks.")
        inner = self._made(spec.inner, inputs)
        if isinstance(inner, L.Masking) or getattr(inner, "mask_zero", False):
            raise Refused("has a layer that makes a mask, which Keras drops. Take the mask out.")
        return L.TimeDistributed(inner)

    def _model_call(self, spec: Spec, inputs: Any, training: bool | None = None, mask: Any = None) -> list[Flow]:
        flows, model = _flattened(inputs), spec.inner or spec
        if isinstance(inputs, dict) and model.graph and not any(key for key, _ in model.graph.inputs):
            flows = [inputs[ref.layer] for _, ref in model.graph.inputs]
        if mask is not None:
            flows = [x.given(each) for x, each in zip(flows, _flattened(mask), strict=True)]
        first, flows = flows[0], flows if spec is model else [x.plain for x in flows]
        if model in self._nested:
            self._count(self._nested[model].size)
        else:
            self._nested[model] = self.wired(model, flows if spec is model else [Flow(x.tensor[:, 0]) for x in flows])
        nested = self._nested[model]
        if obstacles := [each.obstacle for each in nested.network.all_layers() if each.obstacle]:
            raise Refused("holds what cannot be imported." + "".join(f"\n    {each}" for each in obstacles))
        if _pattern(nested.masks) != _pattern([x.mask for x in flows]):
            raise Refused("is called both with and without masks, which nbnn lacks for an imported model.")
        network: Layer = nested.network
        if spec is not model:
            settings_of(spec, ())
            network = L.TimeDistributed(network, name=None if spec in self._named else spec.name)  # type: ignore[call-arg]
            self._named.add(spec)
        outputs = as_tensors(network([x.current for x in flows], training=training), spec.name)
        if spec is not model and first.mask and self._version.recurrence_keeps_masks:
            return [first.mask_on(y) for y in outputs]
        if spec is not model:
            return [Flow(y, is_padded=inner.mask is not None) for y, inner in zip(outputs, nested.outputs, strict=True)]
        return _masks_after(nested, flows, outputs)


def _in_order(graph: Graph) -> list[Use]:
    def uses(refs: Sequence[Ref]) -> list[Use]:
        return [graph.uses[ref.layer, ref.call] for ref in refs]

    return by_depth(uses([ref for _, ref in graph.outputs]), lambda use: uses(use.refs), lambda use: use.spec)[0]


def _input(spec: Spec, key: str | None, like: Flow | None) -> Tensor:
    if spec.kind != "InputLayer":
        raise FormatError(f'its input "{spec.name}" is a {spec.kind}.')
    if (shape := spec.config.get("batch_shape")) is None:
        if like is None:
            raise FormatError("it has no input yet. Start it with keras.Input(shape), or call its build.")
        return L.Input(like.tensor.shape[1:], dtype=like.tensor.dtype)
    with blamed_on_file(f'the input "{spec.name}" '):
        settings_of(spec, ())
        return L.Input(shape[1:], dtype=spec.config.get("dtype") or "float32", name=key or spec.name)


def _named_output(y: Flow, key: str | None, taken: set[str]) -> Tensor:
    """Losses and targets go by the keys of a dict of outputs."""
    if key is None and y.current is not y.tensor:
        key = y.tensor.name
    if key is None or y.current.name == key:
        return y.current
    (named,) = joint("pass_on", y.current)
    while key in taken:
        key += "_output"
    taken.add(key)
    named.layer.given_name = key
    return named


def _check_shape(ref: Ref, x: Tensor) -> None:
    """Keras has noted the shape of each tensor that a call takes."""
    if ref.shape is None or not x.has_shape:
        return
    pairs = zip(ref.shape[1:], x.node.shape[1:], strict=False)
    if len(ref.shape) != x.ndim or any(size is not None and is_known(own) and size != own for size, own in pairs):
        raise FormatError(f'"{ref.layer}" gives {tuple(ref.shape)} in Keras, and would give {x.shape} in nbnn.')


def _flattened(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    return [leaf for each in tree for leaf in _flattened(each)] if isinstance(tree, list | tuple) else [tree]


def _pattern(masks: list[object]) -> list[int | None]:
    return [None if mask is None else masks.index(mask) for mask in masks]


def _masks_after(nested: Nested, inputs: Sequence[Flow], outputs: Sequence[Tensor]) -> list[Flow]:
    """Each call of a model makes masks of its own."""
    masks: dict[object, object] = {None: None}
    masks.update(zip(nested.masks, (x.mask for x in inputs), strict=True))
    held = {inner.held: x.held for inner, x in zip(nested.inputs, inputs, strict=True)}
    for inner, outer in held.items():
        outer.mask = outer.mask if inner.mask else None
    for y in nested.outputs:
        held.setdefault(y.held, Held(masks.setdefault(y.mask, object())))
    return [Flow(y, held[inner.held], inner.mask is not None) for y, inner in zip(outputs, nested.outputs, strict=True)]


def _met_in_order(inputs: Sequence[Flow], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Keras goes through keywords by the alphabet, which decides the order of the weights behind them."""
    distinct = list(dict.fromkeys(inputs))
    passed = joint("pass_on", *(x.current for x in distinct), outputs=len(distinct))
    flows = {x: Flow(y, x.held, x.mask is not None) for x, y in zip(distinct, passed, strict=True)}
    return mapped(lambda leaf: flows[leaf] if isinstance(leaf, Flow) else leaf, (args, kwargs))


def _operation(spec: Spec, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Tensor]:
    name = snake_case(spec.kind)
    settings = {key: value for key, value in spec.config.items() if key != "name" and not _is_policy(key, value)}
    args, kwargs = mapped(lambda leaf: leaf.plain.tensor if isinstance(leaf, Flow) else leaf, (args, settings | kwargs))
    tensors = list(dict.fromkeys(each for _, each in leaves((args, kwargs)) if isinstance(each, Tensor)))
    if name in OPERATIONS and all(x.has_shape for x in tensors):
        return as_tensors(OPERATIONS[name](*args, **kwargs), name)
    if name in OPERATIONS:
        return joint("pass_on", *tensors)
    if name not in L.KerasOperator.table:
        raise Refused("is an op that nbnn does not know.")
    arguments = mapped(lambda leaf: Slot(tensors.index(leaf)) if isinstance(leaf, Tensor) else leaf, (args, kwargs))
    return as_tensors(L.KerasOperator(name, *arguments)(tensors), name)


def _is_policy(key: str, value: Any) -> bool:
    return key == "dtype" and isinstance(value, dict)


def _operator(spec: Spec, count: int | None, outputs: int | None = None, **of_call: Any) -> Layer:
    """With a `count`, it takes a list of so many tensors."""
    if (entry := L.KerasOperator.table.get(spec.kind)) is None:
        raise Refused("is a layer that nbnn does not know.")
    settings = settings_of(spec, list(entry.attributes)) | of_call
    if any(callable(each) for each in settings.values()):
        raise Refused("has an activation that nbnn lacks for this layer.")
    weights = [
        {"weight": f"weight{place or ''}", "shape": array.shape, "kind": "learned", "dtype": "float32"}
        for place, array in enumerate(spec.saved.arrays())
    ]
    arguments = (Slot(0) if count is None else tuple(map(Slot, range(count))), *weights)
    trainable = bool(spec.config.get("trainable", True))
    return L.KerasOperator(spec.kind, arguments, settings, outputs, trainable=trainable)  # type: ignore[call-arg]


def _load(layer: Layer, spec: Spec) -> None:
    arrays = spec.saved.arrays()
    if isinstance(layer, L.Normalization) and len(arrays) == 3:
        arrays[1] = nonzero(arrays[1])
    with blamed_on_file(f'the weights of "{spec.name}" do not fit. '):
        layer.set_weights(arrays)
    # Where Keras has one bias for nbnn's two, only one learns, or their sum would learn twice as fast.
    for piece in pieces_of(layer):
        if len(piece.roles) > len(piece.shape) == 1:
            layer.own_parameters[piece.roles[1]].lr_mult = 0.0
