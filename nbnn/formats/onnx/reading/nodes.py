"""Turns ONNX's nodes into steps, in the form that the table of operators has."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, defs, helper

from nbnn.errors import FormatError
from nbnn.formats import limits
from nbnn.formats.importing.source import Ref, Step
from nbnn.formats.onnx.reading.arrays import UnknownType, array_of, type_name
from nbnn.graph.dtype import nearest
from nbnn.layers.imported.entry import as_tuples
from nbnn.layers.onnx.subgraphs import FUNCTIONS, Body
from nbnn.layers.onnx.table import OPERATORS
from nbnn.trees import mapped

LATEST_OPSET = 29
DEFINED = {name for names in FUNCTIONS.values() for name in names}
_OWN_DOMAIN = ("", "ai.onnx")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_PLAIN_CONSTANTS = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}


def opset_of(holder: ModelProto | FunctionProto, otherwise: int = 0) -> int:
    opset = max((each.version for each in holder.opset_import if each.domain in _OWN_DOMAIN), default=otherwise)
    if opset > LATEST_OPSET:
        raise FormatError(f"it has opset {opset}, and this nbnn reads up to {LATEST_OPSET}. Upgrade nbnn.")
    return opset


class Scope(NamedTuple):
    """Where nodes lie: in the model, or in one use of a function."""

    opset: int
    depth: int = 0
    prefix: str = ""
    """Of the names of its own values."""
    outer: Mapping[str, str] = {}
    """What its inputs and outputs are called outside."""
    attributes: Mapping[str, AttributeProto] = {}
    path: str = ""

    def key(self, name: str) -> str:
        return name and self.outer.get(name, self.prefix + name)

    def inside(self, **changes: Any) -> "Scope":
        if self.depth >= limits.TRACE_DEPTH:
            raise FormatError(f"functions and subgraphs are nested more than {limits.TRACE_DEPTH} deep.")
        return self._replace(depth=self.depth + 1, **changes)


class NodeReader:
    def __init__(self, model: ModelProto, path: Path) -> None:
        self._path, self._counter = path, count(1)
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._defined: dict[Step, tuple[NodeProto, Scope]] = {}

    def steps(self, nodes: Iterable[NodeProto], scope: Scope) -> Iterator[Step]:
        """The model's own functions are written out."""
        for given in nodes:
            if (number := next(self._counter)) > limits.LAYERS:
                raise FormatError(f"the graph has more than {limits.LAYERS:,} nodes.")
            node = _bound(given, scope)
            if not all(isinstance(each, str) for each in (node.op_type, node.domain, node.name)):
                raise FormatError("it has a node whose name or operator is not valid text.")
            if (function := self._functions.get((node.domain, node.op_type, node.overload))) is None:
                yield self._step(node, scope)
                continue
            pairs = [*zip(function.input, node.input, strict=False), *zip(function.output, node.output, strict=False)]
            outer = dict.fromkeys(function.input, "") | {inner: scope.key(name) for inner, name in pairs if name}
            attributes = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
            changes = {
                "prefix": f"{number}:",
                "outer": outer,
                "attributes": attributes,
                "path": _name(node, scope) + ".",
            }
            yield from self.steps(function.node, scope.inside(opset=opset_of(function, scope.opset), **changes))

    def _step(self, node: NodeProto, scope: Scope) -> Step:
        op = node.op_type if node.domain in _OWN_DOMAIN else f"{node.domain}.{node.op_type}"
        arguments = [Ref(key) if (key := scope.key(name)) else None for name in _trimmed(node.input)]
        outputs = [scope.key(name) or None for name in _trimmed(node.output)]
        step = Step(op, arguments, {}, outputs, _name(node, scope))
        if op not in OPERATORS:
            return step
        try:
            attributes = {each.name: self._value(each) for each in node.attribute if each.type != each.GRAPH}
            step.attributes = attributes | self._bodies(step, node, scope)
        except UnknownType as error:
            step.refusal = str(error)
        if op in DEFINED:
            self._defined[step] = node, scope
        _modernize(step, scope.opset)
        return step

    def _value(self, attribute: AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if attribute.name in _TYPE_ATTRIBUTES:
            return nearest(type_name(value)).name if value else None
        if attribute.type in (attribute.TENSOR, attribute.SPARSE_TENSOR):
            return array_of(value, self._path)
        if not all(isinstance(each, int | float | bytes) for each in (value if isinstance(value, list) else [value])):
            raise UnknownType(f"has an attribute {attribute.name} of a kind that nbnn does not know.")
        return as_tuples(mapped(lambda each: each.decode() if isinstance(each, bytes) else each, value))

    def _bodies(self, step: Step, node: NodeProto, scope: Scope) -> dict[str, Any]:
        """The attributes that are graphs. What they read from outside is added to the step's arguments."""
        graphs = {each.name: each.g for each in node.attribute if each.type == each.GRAPH}
        if not graphs:
            return {}
        bodies = {name: self._body(graph, scope.inside()) for name, graph in graphs.items()}
        outer = tuple(dict.fromkeys(key for body in bodies.values() for key in _read_from_outside(body)))
        step.arguments = [*step.arguments, *[None] * (len(node.input) - len(step.arguments)), *map(Ref, outer)]
        bodies = {name: ((*inputs, *outer), steps, outputs) for name, (inputs, steps, outputs) in bodies.items()}
        return bodies if step.op == "If" else bodies | {"num_outer": len(outer)}

    def _body(self, graph: GraphProto | FunctionProto, scope: Scope) -> Body:
        steps = [
            Step("Constant", (), {"value": array_of(each, self._path)}, [scope.key(each.name)])
            for each in getattr(graph, "initializer", ())
        ]
        steps += self.steps(graph.node, scope)
        for step in steps:
            if step.op in DEFINED and not step.refusal:
                step.attributes = {"body": self.definition(step)}
        problems = {f"{step.op}, which {step.refusal or 'nbnn does not know.'}": step for step in steps}
        if problems := {text: step for text, step in problems.items() if step.refusal or step.op not in OPERATORS}:
            raise UnknownType("holds " + " It also holds ".join(problems))
        inputs, outputs = ([scope.key(getattr(x, "name", x)) for x in side] for side in (graph.input, graph.output))
        written = [
            (step.op, [x and x.key for x in step.arguments], step.outputs, list(step.attributes.items()))
            for step in steps
        ]
        return as_tuples((inputs, written, outputs))

    def definition(self, step: Step, types: Sequence[onnx.TypeProto] | None = None) -> Body:
        """ONNX's own function for a step. Some depend on the types of the operands, which are by default float32."""
        node, scope = self._defined[step]
        schema = defs.get_schema(node.op_type, scope.opset)
        kinds: dict[str, Any] = {name: each.type for name, each in schema.attributes.items()}
        if any(each.name not in kinds or each.type != int(kinds[each.name]) for each in node.attribute):
            raise UnknownType("has an attribute that ONNX does not define.")
        if not (schema.min_input <= len(step.arguments) <= schema.max_input and all(node.input[: schema.min_input])):
            raise UnknownType(f"needs {schema.min_input} to {schema.max_input} inputs.")
        floats = [helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)] * len(step.arguments)
        context = node.SerializeToString(), [each.SerializeToString() for each in types or floats]
        fixed = schema.function_opset_versions  # type: ignore[attr-defined]
        opset = _nearest_version(fixed or schema.context_dependent_function_opset_versions, scope.opset)  # type: ignore[attr-defined]
        if fixed:
            text = schema.get_function_with_opset_version(opset)  # type: ignore[attr-defined]
        else:
            text = schema.get_context_dependent_function_with_opset_version(opset, *context)  # type: ignore[attr-defined]
        function = FunctionProto.FromString(text)
        if not function.node:
            raise UnknownType("has attributes or inputs for which ONNX does not define it.")
        defaults = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
        given = defaults | {each.name: each for each in node.attribute}
        inputs, steps, outputs = self._body(
            function, Scope(opset_of(function, opset), scope.depth, attributes=given).inside()
        )
        made = {*inputs, *(key for _, _, written, _ in steps for key in written)}
        return inputs, steps, tuple(key if key in made else inputs[0] for key in outputs[: len(step.outputs)])


def _nearest_version(versions: Sequence[int], opset: int) -> int:
    return max((each for each in versions if each <= opset), default=min(versions))


def _trimmed(names: Sequence[str]) -> Sequence[str]:
    return names[: max((place + 1 for place, name in enumerate(names) if name), default=0)]


def _bound(node: NodeProto, scope: Scope) -> NodeProto:
    """With the attributes that it takes from its function."""
    if not any(each.ref_attr_name for each in node.attribute):
        return node
    bound = NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for each in node.attribute:
        if (source := scope.attributes.get(each.ref_attr_name) if each.ref_attr_name else each) is not None:
            bound.attribute.append(source)
            bound.attribute[-1].name = each.name
    return bound


def _read_from_outside(body: Body) -> list[str]:
    inputs, steps, outputs = body
    own = {None, *inputs, *(key for _, _, written, _ in steps for key in written)}
    return [key for key in (*(key for _, read, _, _ in steps for key in read), *outputs) if key not in own]


def _name(node: NodeProto, scope: Scope) -> str:
    """With dots between the modules that it lies in, as far as its exporter tells them."""
    notes = {each.key: each.value for each in node.metadata_props}
    modules = re.findall(r"'([^']+)'", notes.get("pkg.torch.onnx.name_scopes", ""))[:-1]
    parts = [*modules, node.op_type] if modules else [part for part in node.name.split("/") if part]
    kept = [part for part, following in pairwise([*parts, ""]) if not following.startswith(f"{part}.")]
    return scope.path + (".".join(kept) or node.op_type)


def _modernize(step: Step, opset: int) -> None:
    attributes = step.attributes = dict(step.attributes)
    if step.op in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
        attributes |= {"axis": attributes.get("axis", 1), "with_later_axes": True}
    elif step.op in ("Split", "MaxPool") and len(step.outputs) > 1:
        attributes.setdefault("num_outputs", len(step.outputs))
    elif step.op == "Constant" and len(attributes) == 1:
        name, value = attributes.popitem()
        attributes["value"] = np.array(value, _PLAIN_CONSTANTS[name]) if name in _PLAIN_CONSTANTS else value
        if not isinstance(attributes["value"], np.ndarray):
            step.refusal = "holds text, which nbnn does not compute with."
    if opset < (11 if step.op == "Resize" else 9 if step.op == "Scan" else 7):
        with suppress(defs.SchemaError):
            if defs.get_schema(step.op, 11).since_version <= opset:
                return
        step.refusal = f"is of opset {opset}. Convert the model to opset 11 or later, with onnx.version_converter."
