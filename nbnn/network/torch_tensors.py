"""Takes PyTorch's tensors without importing PyTorch."""

from typing import Any


def detached(given: Any) -> Any:
    """NumPy takes no tensor that wants a gradient, is on a GPU, or holds bfloat16. All else stays as it is."""
    if not hasattr(given, "detach"):
        return given
    tensor = given.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
