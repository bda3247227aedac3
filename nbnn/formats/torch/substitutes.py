"""Steps in during an export where PyTorch would fix a size, or ask for data, without need."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules import transformer
from torch.overrides import TorchFunctionMode

from nbnn.formats.torch.recurrent import CELLS, layer_by_layer, swept

OWN_FOLDERS = tuple(f"{each}/" for each in (Path(torch.__file__).parent, Path(__file__).parent))
"""Code in these is not the module's."""
_IS_ABOVE = {"lt": False, "le": False, "gt": True, "ge": True}
_LONGEST_FORMULA = 100


class IntricateSizes(BaseException):
    """With TensorFlow's "same" padding, each stride triples the formula of a free size, and PyTorch would take hours.

    It is no `Exception`, so that it gets past whatever catches those.
    """


def _max_pool1d(
    x: Tensor, kernel_size: list[int], stride: list[int], padding: list[int], dilation: list[int], ceil_mode: bool
) -> Tensor:
    sizes = [1, *kernel_size], [1, *stride], [0, *padding], [1, *dilation]
    return torch.max_pool2d(x.unsqueeze(-2), *sizes, ceil_mode).squeeze(-2)


_free_max_pool1d = torch.library.custom_op("nbnn::max_pool1d", _max_pool1d, mutates_args=())
_free_max_pool1d.register_fake(_max_pool1d)

DIFFERENTIABLE: dict[str, Callable[..., Any]] = {
    "nbnn.recurrent.default": swept,
    "nbnn.max_pool1d.default": _max_pool1d,
}
"""What the custom operators compute, in a form that autograd follows."""


def _listed(sizes: Any) -> list[Any]:
    return list(sizes) if isinstance(sizes, Sequence) else [sizes]


def _pooled(
    name: str, input: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, *rest: Any, **settings: Any
) -> Tensor | None:
    """A window that is as large as the map would fix its size, and so would any max pooling along one axis."""
    if settings.get("return_indices"):
        return None
    rank, kernel = int(name[-2]), _listed(kernel_size)
    is_whole = [str(size) for size in kernel] == [str(size) for size in input.shape[-rank:]]
    if is_whole and torch.SymInt in map(type, kernel) and not any(_listed(padding)):
        return getattr(functional, f"adaptive_{name}")(input, 1)  # type: ignore[no-any-return]
    if name != "max_pool1d" or torch.SymInt in map(type, kernel):
        return None
    given = {"dilation": 1, "ceil_mode": False} | dict(zip(("dilation", "ceil_mode"), rest, strict=False)) | settings
    sizes = map(_listed, (kernel, stride or kernel, padding, given["dilation"]))
    return _free_max_pool1d(input, *sizes, given["ceil_mode"])  # type: ignore[no-any-return]


def _taken_along(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return input.flatten()[indices.flatten()]
    x, places = input.movedim(dim, -1), indices.movedim(dim, -1)
    others = torch.broadcast_shapes(x.shape[:-1], places.shape[:-1])  # type: ignore[no-untyped-call]
    return x.expand(*others, -1).gather(-1, places.expand(*others, -1)).movedim(-1, dim)


def _unshuffled(input: Tensor, downscale_factor: int) -> Tensor:
    blocks = torch.unflatten(torch.unflatten(input, -1, (-1, downscale_factor)), -3, (-1, downscale_factor))
    return blocks.movedim((-3, -1), (-4, -3)).flatten(-5, -3)


_RESPELT: dict[str, Callable[..., Tensor]] = {"take_along_dim": _taken_along, "pixel_unshuffle": _unshuffled}


class Substitutes(TorchFunctionMode):
    def __init__(self, watches_sizes: bool) -> None:
        super().__init__()
        self._watches_sizes = watches_sizes
        self._made: dict[Tensor, Any] = {}
        self._short: set[Any] = set()
        self.has_hooks = False

    def _is_from(self, maker: Any, x: Any) -> bool:
        return isinstance(x, Tensor) and self._made.get(x) is maker and not x._version

    def _refuse_long_formulas(self, y: Tensor) -> None:
        sizes: tuple[int | torch.SymInt, ...] = y.shape
        for formula in {size.node.expr for size in sizes if isinstance(size, torch.SymInt)} - self._short:
            if len(list(sympy.preorder_traversal(formula))) > _LONGEST_FORMULA:
                raise IntricateSizes
            self._short.add(formula)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", "").strip("_"), kwargs or {}
        self.has_hooks |= name == "register_hook"
        if func in CELLS and isinstance(args[3], bool):
            initial = [None if self._is_from(torch.zeros, each) else each for each in _listed(args[1])]
            return layer_by_layer(CELLS[func], args[0], initial, *args[2:])
        if name == "get" and func.__self__ is Tensor.data:  # Export loses track of what `.data` gives.
            return args[0].detach()
        if name == "set" and func.__self__ is Tensor.data and str(args[0].shape) == str(args[1].shape):
            if args[1].untyped_storage()._cdata != args[0].untyped_storage()._cdata:
                args[0].detach().copy_(args[1])
            return None
        if name in _RESPELT:
            return _RESPELT[name](*args, **kwargs)
        if name[:-2] in ("max_pool", "avg_pool") and (y := _pooled(name, *args, **kwargs)) is not None:
            return y
        # Layer drop at a rate of 0, as in `if torch.rand([]) < self.layerdrop`.
        is_draw = name in _IS_ABOVE and self._is_from(torch.rand, args[0]) and args[0].ndim == 0
        if is_draw and type(args[1]) in (int, float) and args[1] <= 0:
            return _IS_ABOVE[name]
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and result.ndim > 2 and self._watches_sizes:
            self._refuse_long_formulas(result)
        if func in (torch.zeros, torch.rand):
            self._made[result] = func
        return result


def _length(x: Any) -> Any:
    return x.shape[0] if isinstance(x, Tensor) and x.ndim else len(x)


def _enter_as_no_grad(self: Any) -> None:
    """Export sees where `no_grad` ends gradients, but not where `inference_mode` does."""
    self._context = torch.no_grad() if self.mode else torch._C._InferenceMode(False)
    self._context.__enter__()


@contextmanager
def python_substitutes(module: torch.nn.Module) -> Iterator[None]:
    """Python's `len` would make a plain int of the batch, and a transformer would look at the values of its mask."""
    with ExitStack() as stack:
        stack.enter_context(patch.object(transformer, "_detect_is_causal_mask", lambda mask, hint, size: hint is True))
        stack.enter_context(patch.object(torch.inference_mode, "__enter__", _enter_as_no_grad))
        stack.enter_context(
            patch.object(torch.inference_mode, "__exit__", lambda self, *error: self._context.__exit__(*error))
        )
        for function in (each for part in module.modules() for each in (part.forward, *vars(part).values())):
            space = (
                getattr(inspect.unwrap(function), "__globals__", {})
                if isinstance(function, FunctionType | MethodType)
                else {}
            )
            if "len" not in space and not str(space.get("__file__")).startswith(OWN_FOLDERS):
                space["len"] = _length
                stack.callback(space.pop, "len")
        yield
