"""The names of columns and classes, in a config."""

from collections.abc import Mapping
from typing import Any

from nbnn.errors import FormatError
from nbnn.formats.native.config.values import checked
from nbnn.network.data_names import SUBJECTS, Names, set_names
from nbnn.network.network import Network


def write_data_names(data_names: Mapping[tuple[str, int], Names]) -> list[dict[str, Any]]:
    held = sorted(data_names.items())
    return [{"subject": subject, "place": place, "names": list(names)} for (subject, place), names in held]


def read_data_names(described: Any) -> dict[tuple[str, int], Names]:
    entries = checked(described, list | tuple, '"data_names"')
    if unknown := [each["subject"] for each in entries if each["subject"] not in (*SUBJECTS, "threshold")]:
        raise FormatError(f"the subject of names must be one of {', '.join(SUBJECTS)}, but is {unknown[0]!r:.80}.")
    return {(each["subject"], checked(each["place"], int, '"place"')): read_names(each["names"]) for each in entries}


def read_names(described: Any) -> Names:
    names = checked(described, list | tuple, "the names of columns or classes")
    return tuple(checked(each, str, "the name of a column or a class") for each in names)


def read_version1_names(network: Network, fitted: Mapping[str, Any]) -> None:
    """Each model had its own, by input and output, and some outlived the names of those."""
    owners = network.input_names, network.output_names, network.output_names
    for subject, names, key in zip(SUBJECTS, owners, ("columns", "columns", "class_names"), strict=True):
        if stored := fitted.get(key):
            found = {place: read_names(stored[name]) for place, name in enumerate(names) if name in stored}
            set_names(network, subject, found)
