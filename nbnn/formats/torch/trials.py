"""Runs the module itself: for results to compare with, and to see which of its sizes may vary."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nbnn.formats.torch.example import Axis, Example, Sizes, tensors_in
from nbnn.formats.torch.exported import Exported
from nbnn.formats.torch.spellings import is_draw

PINNED_DRAW = 0.5
_TOLERANCE = 1e-4
_LATE = math.factorial(12)


class _Pinned(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Nothing is dropped, and every other random number is the same, so that results can be compared."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__.removesuffix("_"), kwargs or {}
        if name in ("dropout", "feature_dropout"):
            return args[0]
        if name == "scaled_dot_product_attention" and args[4:]:
            args = (*args[:4], 0.0, *args[5:])
        result = func(*args, **kwargs)
        return result.fill_(PINNED_DRAW) if is_draw(name) else result


def outputs_of(module: torch.nn.Module, example: Example) -> list[torch.Tensor]:
    args, kwargs = example.arguments([x.clone() for x in example.tensors])
    return [y for _, y in tensors_in(module(*args, **kwargs))]


def results_of(module: torch.nn.Module, example: Example) -> list[torch.Tensor]:
    # In inference mode, operators arrive whole.
    with torch.inference_mode(), _Pinned():  # type: ignore[no-untyped-call]
        return outputs_of(module, example)


def attempted(module: torch.nn.Module, example: Example) -> list[torch.Tensor] | None:
    try:
        return results_of(module, example)
    except Exception:
        return None


def other_lengths(length: int) -> list[int]:
    """Far enough from it that no rounding hides the difference, and still a multiple of what a network divides by."""
    return [length // 2, length * 2] if length >= 16 else [length * 2, length // 2][: 1 + (length > 3)]


def free_axes(module: torch.nn.Module, example: Example) -> list[Sequence[Axis]]:
    """Groups of equal axes that the module takes at another size too. The first is the batch, and may be empty."""
    axes = [(place, axis) for place, x in enumerate(example.tensors) for axis in range(x.ndim)]
    rows = example.size(axes[0]) if axes else 0
    alike = [each for each in axes if example.size(each) == rows]
    firsts = [each for each in alike if not each[1]]
    # A recurrent state has its rows on the second axis.
    seconds = [each for each in alike if each[1] == (0 if (each[0], 0) == axes[0] else 1) or each[1] == 0]
    choices = [firsts, [each for each in seconds if each[1] or (each[0], 1) not in seconds], firsts[:1]]
    batch = next(
        (each for each in choices if attempted(module, example.resized(dict.fromkeys(each, 3 if rows == 2 else 2)))), []
    )
    few = dict.fromkeys(batch, min(rows, 2))
    usual = attempted(module, example.resized(few)) or []

    def may_vary(group: Sequence[Axis]) -> bool:
        for length in other_lengths(example.size(group[0])):
            results = attempted(module, example.resized(few | dict.fromkeys(group, length)))
            # After `view(-1, 320)`, a larger map would give more rows.
            pairs = zip(results or (), usual, strict=False)
            if results and all(y.shape[:1] == old.shape[:1] for y, old in pairs if old.shape[:1] == (min(rows, 2),)):
                return True
        return False

    groups: list[Sequence[Axis]] = [batch]
    left = [each for each in axes if each[1] and each not in batch and example.size(each) > 1]
    for group in _groups(left, example):
        if set(group) <= set(left) and may_vary(group):
            groups.append(group)
            left = [each for each in left if each not in group]
    return groups


def _groups(axes: Sequence[Axis], example: Example) -> list[tuple[Axis, ...]]:
    """All axes of one size, then those of them that have one number or one input, then each alone."""
    keys: list[Callable[[Axis], object]] = [lambda _: 0, lambda axis: axis[1], lambda axis: axis[0], lambda axis: axis]
    groups = (
        tuple(each for each in axes if (key(each), example.size(each)) == (key(axis), example.size(axis)))
        for key in keys
        for axis in axes
    )
    return list(dict.fromkeys(groups))


def other_sizes(example: Example, groups: Sequence[Sequence[Axis]]) -> Iterator[Sizes]:
    """Sizes to compare at, those that change the most first. Lengths that may differ do so."""
    batch, *lengths = groups
    rows = dict.fromkeys(batch, 3 if batch and example.size(batch[0]) == 2 else 2)
    for turn in (0, 1):
        for step in (1, 0):
            choices = ((group, other_lengths(example.size(group[0]))) for group in lengths)
            yield rows | {
                axis: each[(turn + step * place) % len(each)]
                for place, (group, each) in enumerate(choices)
                for axis in group
            }
    yield from (rows | dict.fromkeys(group, n) for group in lengths for n in other_lengths(example.size(group[0])))
    yield rows


def _agree(ours: Sequence[torch.Tensor | None], theirs: Sequence[torch.Tensor | None]) -> bool:
    largest = max((float(y.detach().abs().max()) for y in theirs if y is not None and y.is_floating_point()), default=0)
    return len(ours) == len(theirs) and all(
        a is b if a is None or b is None else a.shape == b.shape and torch.allclose(a, b, 0, _TOLERANCE * largest, True)
        for a, b in zip(ours, theirs, strict=True)
    )


def graph_agrees(module: torch.nn.Module, program: Exported, example: Example) -> bool | None:
    """Whether the graph gives the module's results at another size than its own. None if the module has none."""
    if (theirs := attempted(module, example)) is None:
        return None
    try:
        with torch.inference_mode(), _Pinned():  # type: ignore[no-untyped-call]
            return _agree(program.run([x.clone() for x in example.tensors]), theirs)
    except Exception:
        return False


@contextmanager
def _buffers_kept(module: torch.nn.Module) -> Iterator[None]:
    """So that the next call starts from the same buffers. No state of a graph follows one that changes its shape."""
    kept = [
        (part, name, x, x.detach().clone())
        for part in module.modules()
        for name, x in part.named_buffers(recurse=False)
    ]
    try:
        yield
    finally:
        for part, name, x, values in kept:
            if getattr(part._buffers.get(name), "shape", None) == values.shape:
                part._buffers[name], x.data = x, values


def _attributes(module: torch.nn.Module) -> dict[str, object]:
    """The numbers and tensors that are neither parameters nor buffers, in a form that compares by value.

    Of the buffers, it has the shapes.
    """
    return {name: x.shape for name, x in module.named_buffers()} | {
        f"{path}.{name}".lstrip("."): x.detach().double().sum().item() if torch.is_tensor(x) else x
        for path, part in module.named_modules()
        for name, x in vars(part).items()
        if (isinstance(x, int | float) and name != "training") or (torch.is_tensor(x) and not x.is_meta)
    }


def remembered(module: torch.nn.Module, example: Example) -> list[str]:
    """The attributes that a call in training changes, if later calls in either mode then give other results."""

    def results(training: bool) -> list[torch.Tensor]:
        torch.default_generator.manual_seed(0)
        with _buffers_kept(module):
            return attempted(module.train(training), example) or []

    predicted = results(False)
    before, first = _attributes(module), results(True)
    changed = [name for name, x in _attributes(module).items() if x != before.get(name)]

    def stays() -> bool:
        return _agree(results(True), first) and _agree(results(False), predicted)

    if not changed or not stays():
        return changed
    # A count may act only much later, as in `if self.steps > 1000`, or at round numbers.
    for owner, _, name in (each.rpartition(".") for each in changed):
        if type(vars(part := module.get_submodule(owner)).get(name)) is int:
            for late in (_LATE - 1, _LATE):
                setattr(part, name, late)
                if not stays():
                    return changed
    return []


def changes_its_gradient(x: torch.Tensor) -> bool:
    """Whether a hook on the parameter does. The graph has no trace of those."""
    if not (x.requires_grad and x._backward_hooks):
        return False
    slope = torch.randn(x.shape)
    with torch.enable_grad():
        return not torch.equal(torch.autograd.grad(x.clone(), x, slope.clone())[0], slope)


def gradients_agree(module: torch.nn.Module, program: Exported, example: Example) -> bool:
    """Whether the graph has the module's gradients, although it lacks the backward pass of its autograd functions."""
    learned = [x for x in module.parameters() if x.requires_grad]

    def gradients(run: Callable[[], Sequence[torch.Tensor]]) -> Sequence[torch.Tensor]:
        torch.default_generator.manual_seed(0)
        with torch.enable_grad(), _buffers_kept(module):
            terms = [(y * torch.randn(y.shape)).sum() for y in run() if y.requires_grad]
            return torch.autograd.grad(terms, learned, materialize_grads=True) if terms and learned else []

    ours = gradients(lambda: program.run([x.clone() for x in example.tensors]))
    return _agree(ours, gradients(lambda: outputs_of(module, example)))
