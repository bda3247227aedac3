"""Run by the interpreter that has MXNet: records each case of a folder, in the form of the corpus."""

import json
import sys
import zlib
from pathlib import Path

import mxnet as mx
import numpy as np


def values(name, shape, random):
    """The end of a variable's name says what it holds."""
    if name.endswith(("label", "index", "length")):
        return random.randint(name.endswith("length"), 3, shape)
    if name.endswith("ties"):
        return random.randint(-4, 5, shape) / 2
    if name.endswith("scores"):
        return random.uniform(0, 1, shape)
    if name.endswith(("boxes", "objects")):
        # Rows end with a box. Those that are wider start with a class, and then a score.
        rows = np.round(random.uniform(0, 1, shape), 2)
        rows[..., 0] = random.randint(0, 3, shape[:-1])
        rows[..., -4:-2] = random.uniform(-0.05, 0.5, (*shape[:-1], 2))
        rows[..., -2:] = rows[..., -4:-2] + random.uniform(0.2, 0.5, (*shape[:-1], 2))
        if name.endswith("objects"):
            for index, each in enumerate(rows):
                each[len(each) * index // max(len(rows) - 1, 1) :] = -1
        return rows
    return random.uniform(0.3 if name.endswith(("positive", "_var")) else -2, 2, shape)


def record(folder):
    spec = json.loads((folder / "spec.json").read_text())
    random = np.random.RandomState(zlib.crc32(folder.name.encode()))
    graph = mx.sym.load(str(folder / "model-symbol.json"))
    shapes = {name: tuple(shape) for name, shape in spec["shapes"].items()}
    bound = graph.simple_bind(mx.cpu(), grad_req="write" if spec["train"] else "null", **shapes)
    recorded, stored = {}, {}
    for prefix, arrays in (("arg", bound.arg_dict), ("aux", bound.aux_dict)):
        for name, array in arrays.items():
            array[:] = values(name, array.shape, random)
            if not name.startswith("node_"):
                recorded[f"in:{name}"] = array.asnumpy()
            else:
                stored[f"{prefix}:{name}"] = array
    mx.nd.save(str(folder / "model-0000.params"), stored)
    recorded.update({f"out:{index}": y.asnumpy() for index, y in enumerate(bound.forward())})
    if spec["train"]:
        outputs = bound.forward(is_train=True)
        recorded.update({f"train_out:{index}": y.asnumpy() for index, y in enumerate(outputs)})
        out_grads = [random.standard_normal(y.shape).astype(np.float32) for y in outputs]
        bound.backward([mx.nd.array(each) for each in out_grads])
        recorded.update({f"outgrad:{index}": each for index, each in enumerate(out_grads)})
        grads = {
            name: grad for name, grad in bound.grad_dict.items() if not name.endswith(("label", "index", "length"))
        }
        recorded.update({f"grad:{name}": grad.asnumpy() for name, grad in grads.items()})
        recorded.update({f"aux_after:{name}": state.asnumpy() for name, state in bound.aux_dict.items()})
    np.savez(folder / "case.npz", **recorded)


if __name__ == "__main__":
    for case in sorted(Path(sys.argv[1]).iterdir()):
        record(case)
