"""Settings and arguments as JSON. What JSON lacks is an object with a key that starts with "$"."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats import limits
from nbnn.formats.native.traces.steps import Value
from nbnn.graph.node import Array
from nbnn.network.op import Slot
from nbnn.network.tensor import Layout

_LARGEST_INLINE = 64
CONSTANTS = "constants/"


def parse(text: str | bytes) -> Any:
    # As bytes, so that the library deals with a byte-order mark and UTF-16.
    raw = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    if len(raw) > limits.JSON_BYTES:
        raise FormatError(f"JSON may have up to {limits.JSON_BYTES:,} bytes.")
    if raw.count(b"[") + raw.count(b"{") > limits.JSON_CONTAINERS:
        raise FormatError(f"its JSON has more than {limits.JSON_CONTAINERS:,} lists and objects.")
    try:
        return json.loads(raw)
    except ValueError as error:
        raise FormatError(f"it is not valid JSON: {error}.") from None
    except RecursionError:
        raise FormatError("its JSON is nested too deeply.") from None


def checked(value: Any, kind: Any, what: str) -> Any:
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        words = {int: "an integer", str: "text", bool: "true or false", Mapping: "an object"}
        raise FormatError(f"{what} must be {words.get(kind, 'a list')}, but is {value!r:.80}.")
    return value


class Codec:
    """With `constants`, large arrays are kept there by name, and not in the JSON."""

    def __init__(self, constants: dict[str, Array] | None = None) -> None:
        self.constants = constants

    def encode(self, value: Any, other: Callable[[Any], Any] | None = None) -> Any:
        """`other` is asked about a value of any other type."""
        match value:
            case np.generic():
                return self.encode(value.item(), other)
            case float() if not math.isfinite(value):
                return {"$float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case list() | tuple() | range():
                return [self.encode(each, other) for each in value]
            case Mapping() if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return {key: self.encode(each, other) for key, each in value.items()}
            case Mapping():
                return {"$dict": self.encode(list(value.items()), other)}
            case slice():
                return {"$slice": self.encode((value.start, value.stop, value.step), other)}
            case Slot(index):
                return {"$input": index}
            case Value(number):
                return {"$value": number}
            case np.ndarray() if value.dtype.kind in "fiub":
                return self._encode_array(value)
            case np.dtype() | type() if np.dtype(value).kind in "fiub":
                return np.dtype(value).name
        if value is ...:
            return {"$ellipsis": True}
        if other is None:
            raise FormatError(f"JSON cannot hold {value!r:.80}.")
        return other(value)

    def _encode_array(self, array: Array) -> dict[str, Any]:
        described = {"dtype": array.dtype.name, "shape": list(array.shape)}
        if self.constants is None or array.size <= _LARGEST_INLINE:
            return {"$array": self.encode(array.ravel().tolist()), **described}
        array = np.ascontiguousarray(array, array.dtype.name)
        # Named by content, so that the modes of a layer share one copy.
        name = CONSTANTS + hashlib.sha256(json.dumps(described).encode() + array.tobytes()).hexdigest()[:24]
        self.constants[name] = array
        return {"$stored": name}

    def decode(self, value: Any, other: Callable[[Mapping[str, Any]], Any] | None = None) -> Any:
        """Lists become tuples. `other` is asked about an object with any other "$" key."""
        match value:
            case None | int() | float() | str():
                return value
            case list() | tuple():
                return tuple(self.decode(each, other) for each in value)
            case {"$float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"$dict": list(pairs)}:
                return dict(self.decode(pairs, other))
            case {"$slice": [_, _, _] as bounds}:
                return slice(*self.decode(bounds, other))
            case {"$ellipsis": True}:
                return ...
            case {"$input": int(index)} if index >= 0:
                return Slot(index)
            case {"$value": int(number)} if number >= 0:
                return Value(number)
            case {"$array": list(items), "dtype": str(dtype), "shape": list(shape)} if np.dtype(dtype).kind in "fiub":
                with np.errstate(over="raise"):
                    return np.array(self.decode(items), dtype).reshape(shape)
            case {"$stored": str(name)} if self.constants and name in self.constants:
                return self.constants[name]
            case Mapping() if not any(str(key).startswith("$") for key in value):
                return {key: self.decode(each, other) for key, each in value.items()}
            case Mapping():
                if other is None:
                    raise FormatError(f"{value!r:.80} is not a value that nbnn knows.")
                return other(value)
        return value

    def encode_layout(self, layout: Layout) -> dict[str, Any]:
        """Empty for the usual layout."""
        parts = {"channels_first": layout.channels_first or None, "feature_order": layout.feature_order}
        return {key: self.encode(part) for key, part in parts.items() if part is not None}

    def decode_layout(self, described: Any) -> Layout:
        layout = Layout(**self.decode(checked(described, Mapping, "a layout")))
        order = layout.feature_order
        if order is not None and not (order.dtype.kind == "i" and np.array_equal(np.sort(order), range(order.size))):
            raise FormatError("a feature_order must name each feature once.")
        return layout
