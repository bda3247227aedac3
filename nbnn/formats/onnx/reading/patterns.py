"""Joins the nodes that exporters spell one layer out in, so that they can become that layer."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nbnn.formats.importing.source import Ref, SourceGraph, Step
from nbnn.graph.node import Array

Pattern = Any
"""A name for whatever is there, a number, or an operator and the patterns of its operands."""
Found = dict[Any, Hashable]
"""The key that each name and each operator's pattern stands for."""

_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_DEVIATION = ("Sqrt", ("Add", ("ReduceMean", ("Pow", _CENTRED, 2)), "epsilon"))
_LAYER_NORM = ("Add", ("Mul", ("Div", _CENTRED, _DEVIATION), "gamma"), "beta")
_SHIFTED = ("Sub", "x", ("ReduceMax", "x"))
_LOG_SOFTMAX = ("Sub", _SHIFTED, ("Log", ("ReduceSum", ("Exp", _SHIFTED))))
_GATE = ("Add", ("Erf", ("Div", "x", math.sqrt(2))), 1)
_GELUS = ("Mul", ("Mul", "x", _GATE), 0.5), ("Mul", "x", ("Mul", _GATE, 0.5)), ("Mul", ("Mul", "x", 0.5), _GATE)
_UNSIGNED_SHIFT = ("Cast", ("BitShift", ("Cast", "x"), ("Cast", "bits")))
_DENSE = ("Add", ("MatMul", "x", "weight"), "bias")


def joined(graph: SourceGraph) -> list[Step]:
    """Its needed steps. Its values are the initializers."""
    return _Joiner(graph).steps()


class _Joiner:
    def __init__(self, graph: SourceGraph) -> None:
        self._graph, self._steps = graph, graph.needed_steps()
        self._makers = {step.outputs[0]: step for step in self._steps if len(step.outputs) == 1}
        self._arrays: Mapping[Any, Array] = graph.values

    def steps(self) -> list[Step]:
        rewrites: list[tuple[Pattern, Callable[[Found], Step | None]]] = [(_LAYER_NORM, self._layer_norm)]
        rewrites += [
            (_DENSE, self._dense),
            (_LOG_SOFTMAX, self._log_softmax),
            (_UNSIGNED_SHIFT, self._unsigned_shift),
            *((each, _gelu) for each in _GELUS),
        ]
        steps = list(self._steps)
        for place, step in enumerate(steps):
            for pattern, rewrite in rewrites if step.written and not step.refusal else ():
                matches = self._matches(pattern, step.written[0], {})
                if new := next(filter(None, map(rewrite, matches)), None):
                    new.outputs, new.name = step.outputs, new.name or step.name.rpartition(".")[0] or new.op
                    steps[place] = new
        return SourceGraph([], {}, steps, self._graph.outputs).needed_steps()

    def _number(self, key: Hashable) -> float:
        step = self._makers.get(key)
        array = step.attributes.get("value") if step and step.op == "Constant" else self._arrays.get(key)
        return array.item() if array is not None and array.size == 1 and array.ndim < 2 else math.nan

    def _matches(self, pattern: Pattern, key: Hashable, found: Found) -> Iterator[Found]:
        if isinstance(pattern, int | float):
            yield from [found] if math.isclose(self._number(key), pattern, rel_tol=2e-7) else []
        elif pattern in found or isinstance(pattern, str):
            yield from [found | {pattern: key}] if found.get(pattern, key) == key else []
        elif (step := self._makers.get(key)) and step.op == pattern[0]:
            keys = step.read[:1] if step.op.startswith("Reduce") else step.read
            for order in (keys, keys[::-1]) if step.op in ("Add", "Mul") else [keys]:
                yield from self._all_match(pattern[1:], order, found | {pattern: key})

    def _all_match(self, patterns: Sequence[Pattern], keys: Sequence[Hashable], found: Found) -> Iterator[Found]:
        if not (patterns and keys):
            yield from [] if patterns or keys else [found]
            return
        for more in self._matches(patterns[0], keys[0], found):
            yield from self._all_match(patterns[1:], keys[1:], more)

    def _unsigned_shift(self, found: Found) -> Step | None:
        """nbnn's own exports go by way of uint32 to shift zeros in."""
        cast, shift, *inner = (self._makers[key] for pattern, key in found.items() if isinstance(pattern, tuple))
        is_right = cast.attributes.get("to") == "int32" and shift.attributes.get("direction") == "RIGHT"
        if not (is_right and all("uint32" in (each.refusal or "") for each in inner)):
            return None
        return Step("BitShift", _refs(found, "x", "bits"), {"direction": "RIGHT", "is_unsigned": True}, name=shift.name)

    def _dense(self, found: Found) -> Step | None:
        weight, bias = (self._arrays.get(found[name]) for name in ("weight", "bias"))
        if weight is None or bias is None or weight.ndim != 2 or bias.shape != weight.shape[1:]:
            return None
        return Step("MatMul", _refs(found, "x", "weight", "bias"), name=self._makers[found[_DENSE[1]]].name)

    def _axis(self, found: Found) -> int | None:
        """The one that all its reductions fold and keep, if there is one."""
        folds = [self._makers[key] for pattern, key in found.items() if pattern[0].startswith("Reduce")]
        axes = {(self._number(step.read[1]),) if step.read[1:] else step.attributes.get("axes") for step in folds}
        match list(axes):
            case [(int(axis),)] if all(step.attributes.get("keepdims", 1) for step in folds):
                return axis
        return None

    def _log_softmax(self, found: Found) -> Step | None:
        return None if (axis := self._axis(found)) is None else Step("LogSoftmax", _refs(found, "x"), {"axis": axis})

    def _layer_norm(self, found: Found) -> Step | None:
        are_vectors = all(np.ndim(self._arrays.get(found[name], 0)) == 1 for name in ("gamma", "beta"))
        if not (self._axis(found) == -1 and are_vectors and (epsilon := self._number(found["epsilon"])) >= 0):
            return None
        return Step("LayerNormalization", _refs(found, "x", "gamma", "beta"), {"epsilon": epsilon})


def _gelu(found: Found) -> Step:
    return Step("Gelu", _refs(found, "x"))


def _refs(found: Found, *names: str) -> list[Ref]:
    return [Ref(found[name]) for name in names]
