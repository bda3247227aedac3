"""Takes PyTorch's tensors without importing PyTorch."""

from typing import Any

from nbnn.graph.gpu_arrays import is_on_gpu


def detached(given: Any) -> Any:
    """NumPy takes no tensor that wants a gradient, is on a GPU, or holds bfloat16. All else stays as it is."""
    if not hasattr(given, "detach"):
        return given.get() if is_on_gpu(given) else given
    tensor = given.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


def is_from_torch(given: Any) -> bool:
    """Whether it is a tensor, or an array that views one."""
    while given is not None and not hasattr(given, "detach"):
        given = getattr(given, "base", None)
    return given is not None
