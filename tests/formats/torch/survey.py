"""Imports 60 architectures that a seed draws from timm and transformers, and prints docs/import-survey.md's table.

    python -m tests.formats.torch.survey [seed] [name ...]

It ends with an error if one of them imports and is wrong, or fewer than 90% match.
"""

import random
import sys
import time
import warnings
from functools import partial
from itertools import islice

import timm
import torch
import transformers
from torch.utils._pytree import tree_map
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

import nbnn
from tests.formats.torch.architectures import from_timm, from_transformers
from tests.formats.torch.comparing import prediction_errors, shaken, training_errors

RECURRENT = ["falcon_mamba", "mamba", "mamba2", "recurrent_gemma", "rwkv", "xlstm", "sequencer"]


def drawn(seed, only):
    """One that has no small form, or that PyTorch itself cannot run, makes way for the next."""
    makers = {name: partial(from_transformers, name) for name in MODEL_MAPPING_NAMES}
    families = {name: partial(from_timm, name) for name in timm.list_modules()}
    recurrent = {name: families.pop(name, None) or makers.pop(name) for name in RECURRENT}
    for group, count in ((makers, 29), (recurrent, 3), (families, 28)):
        names = random.Random(seed).sample(sorted(group), len(group))
        yield from islice(built(group, [name for name in names if name in only or not only]), count)


def built(makers, names):
    for name in names:
        try:
            case = makers[name]()
        except Exception:
            continue
        yield getattr(case[0], "name", name), "timm" if makers[name].func is from_timm else "transformers", *case


def with_more_rows(x):
    """Pictures differ, since batch norm over two values magnifies rounding until nothing can be compared."""
    return torch.cat([x.roll(shift, -1) if x.is_floating_point() else x for shift in range(3)])


def tried(module, example, other):
    """The verdict, and the cells of the table."""
    try:
        model = nbnn.from_torch(shaken(module), example)
    except nbnn.FormatError as error:
        return "refused", ["", "", "", " ".join(str(error).split())[:400]]
    more_rows, notes = tree_map(with_more_rows, example), []
    other = other if None in model.inputs[0].shape[1:] else more_rows
    try:
        outputs = max(prediction_errors(model, module, other))
    except nbnn.ShapeError as error:
        if "was imported for" not in str(error):
            raise
        notes.append("Refuses the sizes at which the module takes another path.")
        outputs = max(prediction_errors(model, module, other := more_rows))
    if (training := max(training_errors(model, module, other).values())) > 1e-4:
        # Rounding can put an input of a ReLU on the other side of 0, and with few rows that shows.
        notes.append(f"Training is compared in float64. In float32: {training:.0e}.")
        training = max(training_errors(model, module, other, in_float64=True).values())
    shapes = ", ".join(dict.fromkeys(str(x.shape).replace("None", "·") for x in model.inputs))
    cells = [shapes, f"{outputs:.0e}", f"{training:.0e}", " ".join(notes)]
    return "matches" if max(outputs, training) < 1e-4 else "WRONG", cells


def main(seed="0", *only):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    print("| architecture | from | result | inputs | outputs | training | note |\n|---|---|---|---|---|---|---|")
    verdicts = []
    for name, library, *case in drawn(int(seed), only):
        start = time.process_time()
        try:
            verdict, cells = tried(*case)
        except Exception as error:
            verdict, cells = "FAILS", ["", "", "", " ".join(repr(error).split())[:400]]
        print("|", " | ".join([name, library, verdict, *cells]), "|", flush=True)
        print(f"{time.process_time() - start:.0f} s", file=sys.stderr)
        verdicts.append(verdict)
    print(f"\n{verdicts.count('matches')} of {len(verdicts)} match.")
    return {"WRONG", "FAILS"} & set(verdicts) or verdicts.count("matches") < 0.9 * len(verdicts)


if __name__ == "__main__":
    sys.exit(bool(main(*sys.argv[1:])))
