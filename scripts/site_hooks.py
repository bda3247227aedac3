"""Fits MkDocs and mkdocstrings to this repository. mkdocs.yml names it as a hook, and as an extension of Griffe."""

import inspect
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File, Files

import nbnn

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ("*.md", "LICENSE", "docs/**/*.*", "examples/*.ipynb", "tests/data/*/README.md")

# The members without an underscore that only the rest of nbnn calls.
INTERNAL = set(
    re.findall(
        r"\w+",
        """all_layers all_parameters arguments_for_next become can_trace connect data_settings declared_inputs family
        has_shape held_by holders infer inherited_mask initialize input_nodes inputs_for is_fresh is_input is_model join
        kind knows_its_size launch learned_parameters locate may_be_source mixes_features named_by named_parameters
        naming_model obstacle on output_count output_layouts params_were_set parts parts_with prefix rearrange_for
        released_by require_joined require_open size_awaited state_settings title trace trace_call uses wiring""",
    )
)


def on_files(files, config):
    """Lay the site out like the repository, so that one link works in both, also to the README or a notebook."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = sorted(path.relative_to(ROOT).as_posix() for pattern in SOURCES for path in ROOT.glob(pattern))
    return Files([*theme, *(File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths)])


class PublicNames(griffe.Extension):
    """Layers get their constructors at run time, and ops are wrapped, so reading the source does not show either."""

    def on_package(self, *, pkg, **_):
        ops = pkg["ops"].final_target
        written_here = [name for name, each in ops.functions.items() if not (each.is_alias or name.startswith("_"))]
        ops.exports = sorted({*nbnn.ops.BY_NAME, *written_here})
        for name in ops.exports:
            ops.set_member(name, function_like(name, getattr(nbnn.ops, name)))
        pkg["layers"].exports = [name for name in nbnn.layers.__all__ if name not in nbnn.__all__]
        for name in pkg["layers"].exports:
            pkg["layers"].set_member(name, layer_like(name, getattr(nbnn.layers, name)))
        for name in nbnn.__all__:
            for cls in (pkg[name].final_target, *pkg[name].mro()) if pkg[name].is_class else ():
                for member in INTERNAL & set(cls.members):
                    cls.del_member(member)
            document_members(pkg[name], getattr(nbnn, name))

    def on_attribute_instance(self, *, attr, **_):
        """A stand-in that only explains what to write in place of one of Keras's attributes is no member."""
        if attr.parent.name == "KerasHabits" and "property" not in attr.labels:
            attr.parent.del_member(attr.name)


def document_members(owner, live):
    """A member without a docstring would be left out, even if it inherits one."""
    for name in getattr(live, "__all__", dir(live) if inspect.isclass(live) else ()):
        member = owner.all_members.get(name)
        if member is not None and not name.startswith("_") and not member.has_docstring:
            value = getattr(live, name)
            text = inspect.getdoc(value) if callable(value) or isinstance(value, property) else None
            member.docstring = griffe.Docstring(text or "")


def layer_like(name, live):
    if live.__name__ != name:
        return griffe.Attribute(name, docstring=griffe.Docstring(f"Another name for `{live.__name__}`."))
    constructor = function_like(name, live, skipped=("name", "trainable", "input_shape"))
    if not inspect.isclass(live):
        return constructor
    layer = griffe.Class(name, docstring=constructor.docstring)
    layer.set_member("__init__", griffe.Function("__init__", parameters=constructor.parameters))
    for method in ("adapt", "get_vocabulary", "summary", "vocabulary_size"):
        if hasattr(live, method):
            layer.set_member(method, function_like(method, getattr(live, method), skipped=("self",)))
    return layer


def function_like(name, live, skipped=()):
    parameters = [
        griffe.Parameter(
            each.name,
            kind=griffe.ParameterKind[each.kind.name.lower()],
            default=None if each.default is each.empty else re.sub(r"^dtype\((.*)\)$", r"\1", repr(each.default)),
        )
        for each in inspect.signature(live).parameters.values()
        if each.name not in skipped
    ]
    return griffe.Function(
        name, parameters=griffe.Parameters(*parameters), docstring=griffe.Docstring(live.__doc__ or "")
    )
