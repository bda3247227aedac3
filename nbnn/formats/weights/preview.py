"""Decides which parameter each array of a file or a dict is for."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from nbnn.formats.mxnet.checkpoint import renames_for
from nbnn.formats.torch.doubtful_settings import doubtful_settings
from nbnn.formats.torch.module_match import is_counter, match_torch_names, may_be_from_torch
from nbnn.formats.torch.state_dict import noted
from nbnn.formats.weights.layer_positions import Position, layer_positions
from nbnn.graph.shapes import Shape
from nbnn.layers.sequence.embedding import Embedding
from nbnn.network.array_match import listed, shape_fits
from nbnn.network.network import Network

Names = Mapping[str, str | None] | Callable[[str], str | None] | None
"""Other names for stored arrays, or for the layers that they belong to. None leaves one out."""


@dataclass(frozen=True, repr=False)
class Preview:
    """How a file's arrays would meet a model's parameters. Each name is in one of the first six fields."""

    matched: list[str]
    renamed: dict[str, str]
    """The model's name for each of the file's."""
    missing: list[str]
    unused: list[str]
    other_shape: dict[str, tuple[Shape, Shape | None]]
    """By the model's name: the shape in the file, and the one that the model needs."""
    ignored: list[str] = field(default_factory=list)
    """PyTorch's counts of batches, further names of tied weights, and what `names` leaves out."""
    new_head: list[str] = field(default_factory=list)
    """Those of `other_shape` that belong to a last layer with another number of outputs."""
    resized: list[str] = field(default_factory=list)
    """The rest of `other_shape` that a partial load passes over."""
    warnings: list[str] = field(default_factory=list)
    """About settings that PyTorch's weights were probably not trained with."""
    restored: list[str] = field(default_factory=list)
    """The layers that would take the file's vocabulary or categories in place of their own."""
    obstacle: str | None = None
    """Why the arrays would mean something else in this model, though they may fit."""

    @property
    def fits(self) -> bool:
        """Whether `load_params` would take the file without `partial=True`."""
        return not (self.missing or self.unused or self.other_shape or self.obstacle)

    @property
    def passed_over(self) -> list[str]:
        return self.new_head + self.resized

    @property
    def fits_in_part(self) -> bool:
        """Whether it would with `partial=True`."""
        misfits = self.obstacle or self.other_shape.keys() - self.passed_over
        return bool(self.matched or self.renamed) and not misfits

    def groups(self) -> dict[str, list[str]]:
        """The fields that are not empty, in words."""
        groups = {
            "matched": self.matched,
            "renamed": [f"{theirs} → {mine}" for theirs, mine in self.renamed.items()],
            "missing": self.missing,
            "unused": self.unused,
            "other shape": [f"{name} is {has}, not {needs}" for name, (has, needs) in self.other_shape.items()],
            "ignored": self.ignored,
            "warnings": self.warnings,
            "restored": self.restored,
            "obstacle": [self.obstacle] if self.obstacle else [],
        }
        return {label: names for label, names in groups.items() if names}

    def __repr__(self) -> str:
        verdict = "The file fits the model." if self.fits else "The file does not fit the model."
        return "\n".join([verdict, *(f"  {label}: {listed(names)}" for label, names in self.groups().items())])


def preview_of(network: Network, stored: Mapping[str, Shape], names: Names) -> tuple[Preview, dict[str, str]]:
    """The preview, and the name under which to set each array that is not ignored."""
    wanted = network.parameter_shapes()
    tied = {name: own for name, own in noted(network, "tied") if name in stored}
    # A file may hold a tied weight under any of its names.
    stand_ins = {own: name for name, own in tied.items() if own not in stored}
    spare = {*tied, *dict(noted(network, "empty")), *filter(is_counter, stored.keys() - wanted)} - {*stand_ins.values()}
    respelt = _respelt([name for name in stored if name not in spare], names)
    respelt = {old: tied.get(new, new) for old, new in respelt.items()}
    shapes = {new: stored[old] for old, new in respelt.items()}
    chosen = [new for old, new in respelt.items() if new != old]
    renames = _renames(network, shapes, chosen)
    targets = {old: renames.get(new, new) for old, new in respelt.items()}
    sources = {mine: theirs for theirs, mine in targets.items()}
    found = {mine: sources[mine] for mine in wanted if mine in sources}
    fitting = {mine: theirs for mine, theirs in found.items() if shape_fits(stored[theirs], wanted[mine])}
    other_shape = {mine: (stored[theirs], wanted[mine]) for mine, theirs in found.items() if mine not in fitting}
    from_torch = [mine for mine, theirs in fitting.items() if mine != theirs] if may_be_from_torch(stored) else []
    new_head = _new_head(network, other_shape, fitting) if other_shape and fitting else []
    resized = _resized(network, other_shape) if other_shape and fitting else []
    preview = Preview(
        matched=[mine for mine, theirs in fitting.items() if mine == theirs],
        renamed={theirs: mine for mine, theirs in fitting.items() if mine != theirs},
        missing=[mine for mine in wanted if mine not in found],
        unused=[theirs for mine, theirs in sources.items() if mine not in wanted],
        other_shape=other_shape,
        ignored=[name for name in stored if name not in respelt],
        new_head=new_head,
        resized=[name for name in resized if name not in new_head],
        warnings=doubtful_settings(network, from_torch) if from_torch else [],
    )
    return preview, targets


def _renames(network: Network, stored: Mapping[str, Shape], chosen: list[str]) -> dict[str, str]:
    """The network's name for each stored one that differs."""
    wanted, general = network.parameter_shapes(), renames_for(network, stored)
    if not may_be_from_torch(stored) or wanted.keys() <= {general.get(name, name) for name in stored}:
        return general
    found = match_torch_names(network, stored, chosen)
    renames = {theirs: mine for theirs, mine in found.items() if mine not in stored and theirs not in wanted}
    # The general rules still serve for what is not a plain module, and for automatic names that are PyTorch's too.
    taken = set(renames.values())
    return {theirs: mine for theirs, mine in general.items() if mine not in taken} | renames


def _new_head(
    network: Network, other_shape: Mapping[str, tuple[Shape, Shape | None]], fit: Collection[str]
) -> list[str]:
    resized = {name for name, (has, needs) in other_shape.items() if needs and has and has[1:] == needs[1:]}
    heads = (position.parameters.values() for position in layer_positions(network) if not position.later)
    return [name for own in heads if not any(name in fit for name in own) for name in own if name in resized]


def _resized(network: Network, other_shape: Mapping[str, tuple[Shape, Shape | None]]) -> list[str]:
    """Another width shows in the next layers too. Where it does not, the array was made for some other place."""

    def differs(position: Position) -> list[str]:
        return [name for name in position.parameters.values() if name in other_shape]

    def is_explained(position: Position) -> bool:
        following = position.neighbours & position.later
        is_wider = any(other_shape[name][0][:1] != (other_shape[name][1] or ())[:1] for name in differs(position))
        return not (is_wider and following) or any(map(differs, following)) or isinstance(position.layer, Embedding)

    return [name for position in layer_positions(network) if is_explained(position) for name in differs(position)]


def _respelt(stored: list[str], names: Names) -> dict[str, str]:
    """What the user calls each stored name, without those that are left out."""
    if names is None:
        return {name: name for name in stored}
    if isinstance(names, Mapping):
        starts = {start for name in stored for start in _starts(name)}
        if strays := [str(key) for key in names if key not in starts and not is_counter(str(key))]:
            raise ValueError(
                f"The keys of names must be stored arrays or their layers, but these are not: {listed(strays)}.\n"
                f"The arrays are: {listed(stored)}."
            )
    elif not callable(names):
        raise TypeError(f"names must be a dict or a function, but got a {type(names).__name__}.")
    respelt = {old: new for old in stored if (new := _new_name(old, names)) is not None}
    if twice := [name for name, count in Counter(respelt.values()).items() if count > 1]:
        raise ValueError(f'names gives several arrays the name "{twice[0]}".')
    return respelt


def _starts(name: str) -> list[str]:
    """The name itself, and then ever shorter paths that lead to it."""
    separator = "." if "." in name else "_"
    return [name, *(name[:end] for end in reversed(range(len(name))) if name[end] == separator)]


def _new_name(old: str, names: Mapping[str, str | None] | Callable[[str], str | None]) -> str | None:
    if isinstance(names, Mapping):
        start = next((each for each in _starts(old) if each in names), None)
        new, rest = (old, "") if start is None else (names[start], old[len(start) :])
    else:
        new, rest = names(old), ""
    if not isinstance(new, str | None):
        raise TypeError(f'names must give a name or None, but gave {new!r} for "{old}".')
    return None if new is None else new + rest if new else rest[1:]
