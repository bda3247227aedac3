"""Turns texts into the numbers of their words."""

import math
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any, ClassVar, cast

import numpy as np

from nbnn.errors import DataError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.indexing import ScatterAdd
from nbnn.graph.node import Array, Node
from nbnn.graph.shapes import is_known
from nbnn.layers.table.lookups import StringLookup
from nbnn.network.arguments import one_of, positive_integer
from nbnn.network.inputs import TEXT, Input, InputLayer
from nbnn.network.tensor import Tensor

_STANDARDS = ("lower_and_strip_punctuation", "lower", "strip_punctuation", None)
_PUNCTUATION = string.punctuation.encode()


class TextVectorization(StringLookup):
    """One text for each row, as the numbers of its tokens or as a bag of them. 0 is padding, and 1 an unknown token.

    `output_mode` is "int", "multi_hot", "count" or "tf_idf". As in Keras, only ASCII is lowered and stripped.
    The vocabulary is given, or comes from `adapt`, or else from the training rows of the first `fit`.
    """

    standardize: str | None = "lower_and_strip_punctuation"
    split: str | None = "whitespace"
    ngrams: int | Sequence[int] | None = None
    output_sequence_length: int | None = None
    idf_weights: Any = None

    num_oov_indices: ClassVar[int] = 1  # type: ignore[misc]
    mask_token: ClassVar[Any] = ""  # type: ignore[misc]
    oov_token: ClassVar[Any] = "[UNK]"  # type: ignore[misc]

    data_settings: ClassVar[tuple[str, ...]] = ("vocabulary", "idf_weights")
    _modes = ("int", "multi_hot", "count", "tf_idf")

    def __post_init__(self) -> None:
        if callable(self.standardize) or callable(self.split):
            raise TypeError(
                "TextVectorization is saved with the model, and files hold no code, so it takes no function.\n"
                "Apply yours to the texts first, with spaces between the tokens, and give standardize=None."
            )
        one_of(self, "standardize", self.standardize, _STANDARDS)
        one_of(self, "split", self.split, ("whitespace", "character", None))
        super().__post_init__()
        if isinstance(self.ngrams, Sequence):
            self.ngrams = tuple(positive_integer(self, "ngrams", each) for each in self.ngrams)
        elif self.ngrams is not None:
            self.ngrams = positive_integer(self, "ngrams", self.ngrams)
        if self.output_sequence_length is not None:
            self.output_sequence_length = positive_integer(self, "output_sequence_length", self.output_sequence_length)
            if self.output_mode != "int":
                raise ValueError('TextVectorization takes output_sequence_length only with output_mode="int".')
        if (self.idf_weights is not None) != (self.output_mode == "tf_idf" and self.is_adapted):
            raise ValueError('TextVectorization takes idf_weights with a vocabulary in the mode "tf_idf", and only so.')
        if self.idf_weights is not None:
            weights = np.asarray(self.idf_weights, FLOAT32)
            if weights.shape == (len(self.vocabulary),):
                weights = np.insert(weights, 0, weights.mean() if len(weights) else 0)
            if weights.shape != (len(self.vocabulary) + 1,):
                raise ValueError(
                    f"TextVectorization has {len(self.vocabulary)} tokens, but {len(weights)} idf_weights."
                )
            self.idf_weights = tuple(weights.tolist())

    def set_vocabulary(self, vocabulary: Any, idf_weights: Any = None) -> None:
        """In a model this is an edit: new shapes flow on, and the weights that no longer fit start afresh."""
        self._set_data_settings(vocabulary=vocabulary, idf_weights=idf_weights)

    def values_in(self, given: Any, label: str) -> Array:
        texts = super().values_in(given, label)
        if texts.size != len(texts):
            raise DataError(
                f"TextVectorization takes one text for each row, but {label} has the shape {texts.shape}.\n"
                "Pass one column, or join them. For texts that are split already, use StringLookup."
            )
        return texts.ravel()

    def _tokens(self, text: str) -> list[bytes]:
        """The methods of bytes know ASCII alone, as TensorFlow's do, and are quick."""
        raw, standard = text.encode(errors="replace"), self.standardize or ""
        raw = raw.lower() if "lower" in standard else raw
        raw = raw.translate(None, _PUNCTUATION) if "strip" in standard else raw
        if self.split == "character":
            tokens = [each.encode() for each in raw.decode()]
        else:
            tokens = raw.split() if self.split else [raw] * bool(raw)
        if self.ngrams is None:
            return tokens
        widths = range(1, self.ngrams + 1) if isinstance(self.ngrams, int) else self.ngrams
        return [b" ".join(gram) for n in widths for gram in zip(*(tokens[at:] for at in range(n)), strict=False)]

    def adapt_to_parts(self, parts: Iterable[Array]) -> None:
        counts, texts_with, texts = Counter[bytes](), Counter[bytes](), 0
        for tokens in (self._tokens(text) for part in parts for text in part.tolist()):
            counts.update(tokens)
            texts_with.update(set(tokens) if self.output_mode == "tf_idf" else ())
            texts += 1
        vocabulary = self._commonest({token.decode(): count for token, count in counts.items()})
        weights = [math.log(1 + texts / (1 + texts_with[each.encode()])) for each in vocabulary]
        self.set_vocabulary(vocabulary, weights if self.output_mode == "tf_idf" else None)

    @property
    def reading(self) -> object:
        return self.settings

    def read(self, given: Any, label: str) -> Array:
        """For a bag, the padding is -1."""
        if self._numbered[0] is not self.vocabulary:
            self._numbered = (self.vocabulary, {x.encode(): n for n, x in enumerate(self.vocabulary, self._first)})
        number, unknown, most = self._numbered[1].get, repeat(self._first_unknown), self.output_sequence_length
        rows = [list(map(number, self._tokens(text)[:most], unknown)) for text in self.values_in(given, label).tolist()]
        lengths = np.fromiter(map(len, rows), int, len(rows))
        width = most or int(lengths.max(initial=1))
        if self.output_mode != "int":  # Each width is compiled anew.
            width = max(1 << (width - 1).bit_length(), 64)
        numbers = np.full((len(rows), width), self._first_unknown - 1, INT32)
        numbers[np.arange(width) < lengths[:, None]] = np.fromiter(chain.from_iterable(rows), INT32, lengths.sum())
        return numbers

    def declared_inputs(self) -> list[Tensor]:
        return [Input((None,), dtype=TEXT)]

    def connect(self, inputs: Sequence[Tensor]) -> None:
        """What the user declares as one text, the graph gets as any number of tokens."""
        super().connect(inputs)
        if inputs[0].shape[1:] in ((), (1,)):
            source = cast(InputLayer, inputs[0].layer)
            source.set_shape((None,), source.batch_size)

    def build(self, x: Node) -> Node:
        if self.output_mode != "int":
            return self._bags(x)
        if (length := self.output_sequence_length) is None or (is_known(x.shape[1]) and x.shape[1] == length):
            return x
        places = ops.arange(length)
        return ops.where(places < x.shape[1], ops.take(x, places, 1, from_end=False), 0)

    def _bags(self, x: Node) -> Node:
        """Adds each token to its count, where a sum of one-hot rows would cost a whole vocabulary for each."""
        rows, size = x.shape[0], self.vocabulary_size()
        places = ops.arange(rows)[:, None] * size + ops.clip(x, 0, size - 1)
        terms = (ops.reshape((x >= 0).astype(FLOAT32), (-1,)), ops.reshape(places, (-1,)))
        counts: Node = ops.reshape(Node(ScatterAdd(), terms, (rows * size,), FLOAT32), (rows, size))
        if self.idf_weights is not None:
            return counts * np.pad(np.array(self.idf_weights, FLOAT32), (0, size - len(self.idf_weights)))
        return ops.minimum(counts, 1) if self.output_mode == "multi_hot" else counts
