"""Says what a GPU's figures were taken on and whether it computes rightly, and fails if the GPU cannot be used."""

from importlib import metadata

import nbnn
from nbnn.backends.selection import choose

if __name__ == "__main__":
    nbnn.doctor(gpu=True)
    packages = {f"{each.name} {each.version}" for each in metadata.distributions()}
    print(
        ", ".join(sorted(x for x in packages if x.startswith(("numpy ", "torch ", "jax", "triton ", "nvidia-cudnn"))))
    )
    choose("cuda")
