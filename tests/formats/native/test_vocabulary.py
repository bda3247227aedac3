"""Files leave defaults out and call ops by name and position, so what a release has written into this list stays.

`python -m tests.formats.native.test_vocabulary` adds what is new to the list, and changes nothing in it.
"""

import inspect
import json
from dataclasses import is_dataclass

from nbnn import layers
from nbnn.graph import ops
from nbnn.graph.sizes import FUNCTIONS
from nbnn.layers.activation import ACTIVATIONS
from nbnn.layers.mxnet.table import OPERATORS
from nbnn.network import initializers
from nbnn.network.op import Op
from tests.support import DATA

PINNED = DATA / "nbnn" / "vocabulary.json"
REQUIRED = "required"


def described(arguments):
    return {each.name: REQUIRED if each.default is each.empty else repr(each.default) for each in arguments}


def vocabulary():
    exported = {name: getattr(layers, name) for name in layers.__all__} | {"Op": Op}
    functions = {f"layer {name}": each for name, each in exported.items() if name[0].isupper()}
    functions |= {f"op {name}": each for name, each in ops.BY_NAME.items()}
    functions |= {f"initializer {name}": each for name, each in initializers._CLASSES.items() if is_dataclass(each)}
    words = {name: described(inspect.signature(each).parameters.values()) for name, each in functions.items()}
    words |= {f"operator {name}": described(entry.attributes.values()) for name, entry in OPERATORS.items()}
    words |= {f"onnx {name}": described(entry.attributes.values()) for name, entry in layers.OnnxOperator.table.items()}
    words |= {f"initializer {name}": initializers.describe(each) for name, each in initializers._BY_NAME.items()}
    return words | {f"activation {name}": {} for name in ACTIVATIONS} | {f"number {name}": {} for name in FUNCTIONS}


def test_no_name_default_or_order_of_arguments_has_changed():
    present = vocabulary()

    for word, pinned in json.loads(PINNED.read_text()).items():
        assert {name: present[word].get(name) for name in pinned} == pinned, word
        assert REQUIRED not in [default for name, default in present[word].items() if name not in pinned], word
        if word.startswith("op "):
            assert list(present[word])[: len(pinned)] == list(pinned), word


def test_all_that_a_file_can_name_is_pinned():
    pinned = json.loads(PINNED.read_text())

    new = [word for word, arguments in vocabulary().items() if word not in pinned or arguments.keys() - pinned[word]]

    assert not new, "Run: python -m tests.formats.native.test_vocabulary"


if __name__ == "__main__":
    words = json.loads(PINNED.read_text())
    for word, arguments in vocabulary().items():
        known = words.setdefault(word, {})
        known |= {name: default for name, default in arguments.items() if name not in known}
    lines = (f"  {json.dumps(word)}: {json.dumps(words[word])}" for word in sorted(words))
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
