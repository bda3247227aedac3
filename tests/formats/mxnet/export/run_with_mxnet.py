"""Run by the interpreter that has MXNet. For each folder named on a line of input, runs the export that lies there."""

import json
import sys
import traceback
import warnings
from pathlib import Path

import mxnet as mx
import numpy as np


def with_module(folder, arrays, labels):
    symbol, args, aux = mx.model.load_checkpoint(str(folder / "net"), 0)
    data = [name for name in arrays if name not in labels]
    sides = data, [name for name in labels if name in arrays]

    def described(name):
        # A Module cuts its inputs into batches along "N", and hands over whole those that have no such axis.
        has_rows = len(arrays[name]) == len(arrays[data[0]])
        return mx.io.DataDesc(name, arrays[name].shape, arrays[name].dtype, "N" if has_rows else "C")

    module = mx.mod.Module(symbol, data, labels)
    module.bind(*(list(map(described, side)) or None for side in sides), for_training=False)
    module.set_params(args, aux)
    module.forward(mx.io.DataBatch(*([arrays[name] for name in side] for side in sides)))
    return module.get_outputs()


def with_gluon(folder, arrays, labels):
    # Gluon takes a label for one more input. A prediction does not read it.
    symbol = mx.sym.load(str(folder / "net-symbol.json"))
    shapes = symbol.infer_shape(**{name: array.shape for name, array in arrays.items()})[0]
    by_name = dict(zip(symbol.list_arguments(), shapes))  # noqa: B905 (MXNet may need an older Python)
    arrays = {**{name: mx.nd.zeros(by_name[name]) for name in labels}, **arrays}
    block = mx.gluon.SymbolBlock.imports(str(folder / "net-symbol.json"), list(arrays), str(folder / "net-0000.params"))
    outputs = block(*arrays.values())
    return outputs if isinstance(outputs, list) else [outputs]


def run(folder):
    labels = json.loads((folder / "labels.json").read_text())
    for path in folder.glob("inputs*.npz"):
        arrays = {name: mx.nd.array(array, dtype=array.dtype) for name, array in np.load(path).items()}
        for way in (with_module, with_gluon):
            outputs = [y.asnumpy() for y in way(folder, arrays, labels)]
            np.savez(folder / f"{way.__name__}_{path.name}", *outputs)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        try:
            run(Path(line.strip()))
            failure = None
        except Exception:
            failure = traceback.format_exc()
        print(json.dumps(failure), flush=True)
