"""Seeded damage to JSON documents, to the headers of files, and to bytes."""

import contextlib
import copy
import json
import struct
import warnings

from google.protobuf import json_format

NUMBERS = [0, 1, -1, 2, 3, 7, -5, 65, 10**4, 10**6, 10**9, 2**31, 2**63, 10**30, 0.5, -0.5, 1e308, float("nan"), True]
TEXTS = ["", "x", "0", "-1", "nan", "None", "()", "(0,)", "(1,-2)", "(99999,99999)", "9" * 9, "9" * 30, "\ud800", "a\0"]
OTHERS = [None, False, [], [0], [[]], [[9, 0]], [None], [-1, 2], [10**5] * 3, [1] * 70, {}, {"a": 1}]
TAGGED = [
    {"$float": "nan"},
    {"$float": "inf"},
    {"$value": 0},
    {"$value": 999},
    {"$input": 9},
    {"$op": "relu"},
    {"$slice": [0, 0, 0]},
    {"$ellipsis": True},
    {"$array": [1, 2], "dtype": "float64", "shape": [2]},
]


def places(value):
    """Each container, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutated(document, chance):
    """A copy with a change or two, and those in words. Most keep the type, so that they get past the first checks."""
    document, changes = copy.deepcopy(document), []
    for _ in range(chance.choice([1, 1, 1, 2])):
        if not (found := list(places(document))):
            break
        container, key = chance.choice(found)
        old, way = container[key], chance.random()
        if way < 0.1:
            del container[key]
            changes.append(f"{key}: {old!r:.60} is gone")
            continue
        if way < 0.2 and isinstance(old, list) and old:
            new = [*old, chance.choice(old)] if way < 0.15 else old[::-1]
        elif way < 0.4:
            new = chance.choice([each[other] for each, other in found if type(each[other]) is type(old)])
        elif way < 0.75 and isinstance(old, int | float | str):
            new = chance.choice(TEXTS if isinstance(old, str) else [*NUMBERS, old + 1, old - 1])
        else:
            new = chance.choice(NUMBERS + TEXTS + OTHERS + TAGGED)
        container[key] = copy.deepcopy(new)
        changes.append(f"{key}: {old!r:.60} -> {new!r:.60}")
    return document, "; ".join(changes)


def mutated_bytes(whole, chance):
    place = chance.randrange(min(len(whole), chance.choice([100, len(whole)])))
    word = struct.pack("<q", chance.choice([0, 1, 2, 3, 12, -1, 65, 2**31 - 1, 2**32, 2**62]))[: chance.choice([4, 8])]
    aligned = place - place % 4
    ways = {
        "cut": whole[:place],
        "flip": whole[:place] + bytes([whole[place] ^ 1 << chance.randrange(8)]) + whole[place + 1 :],
        "word": whole[:aligned] + word + whole[aligned + len(word) :],
        "insertion": whole[:place] + word + whole[place:],
    }
    way = chance.choice([*ways, "word", "word"])
    return ways[way], f"{way} at {place}"


def mutated_header(whole, chance):
    """Of a safetensors file."""
    end = 8 + int.from_bytes(whole[:8], "little")
    header, change = mutated(json.loads(whole[8:end]), chance)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + whole[end:], change


def mutated_arrays(arrays, chance):
    key = chance.choice(sorted(arrays))
    old = arrays[key]
    ways = {
        "flat": old.ravel(),
        "empty": old.ravel()[:0],
        "short": old.ravel()[1:],
        "deeper": old[None],
        "negative": -1000 - old.astype("int32"),
        **{dtype: old.astype(dtype) for dtype in ("bool", "uint8", "int64", "float16", "float64")},
        "gone": None,
    }
    way = chance.choice(list(ways))
    return {name: each for name, each in (arrays | {key: ways[way]}).items() if each is not None}, f"{key}: {way}"


def mutated_message(whole, chance):
    """Of Protocol Buffers. Only the changes that its fields can hold are tried."""
    document = json_format.MessageToDict(whole)
    while True:
        changed, change = mutated(document, chance)
        with contextlib.suppress(Exception), warnings.catch_warnings(action="error"):
            return json_format.ParseDict(changed, type(whole)()).SerializeToString(), change
