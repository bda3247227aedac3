"""Puts serialized layers in the order of their indices."""

from collections import Counter
from collections.abc import Collection, Mapping, Set
from typing import Any

from nbnn.errors import FormatError
from nbnn.formats.native.config.values import checked, parse


def as_entry(given: Any) -> Mapping[str, Any]:
    entry: Mapping[str, Any] = checked(parse(given) if isinstance(given, str | bytes) else given, Mapping, "a layer")
    return entry


def in_order(layers: Any) -> list[Mapping[str, Any]]:
    """Each is a dict or JSON text. A list in which none has an index is taken as it stands."""
    if isinstance(layers, str | bytes | Mapping) or not isinstance(layers, Collection):
        raise FormatError(f'"layers" must be a list, a tuple or a set, but is {layers!r:.80}.')
    entries = [as_entry(each) for each in layers]
    unnumbered = [entry for entry in entries if "index" not in entry]
    if len(unnumbered) == len(entries) and not isinstance(layers, Set):
        return entries
    if unnumbered:
        raise FormatError(f'a layer has no "index", so its place is unknown: {unnumbered[0]!r:.120}.')
    counts = Counter(checked(entry["index"], int, 'a layer\'s "index"') for entry in entries)
    rule = f"Number the {len(entries)} layers from 0 to {len(entries) - 1}."
    if repeated := sorted(index for index, count in counts.items() if count > 1):
        raise FormatError(f"index {repeated[0]} is repeated: {counts[repeated[0]]} layers have it. {rule}")
    if min(counts, default=0) < 0:
        raise FormatError(f"index {min(counts)} is negative. {rule}")
    if missing := [index for index in range(len(entries)) if index not in counts]:
        raise FormatError(f"index {missing[0]} is missing: the layers go up to index {max(counts)}. {rule}")
    return sorted(entries, key=lambda entry: entry["index"])
