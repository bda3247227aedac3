import logging

# pytest gives a handler to each logger that does not propagate. With one, PyTorch logs a stack for each size.
import torch._logging  # noqa: F401

logging.getLogger("torch.__trace").propagate = True
