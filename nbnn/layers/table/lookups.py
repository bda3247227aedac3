"""Layers that give each token of a vocabulary a number."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np

from nbnn.data import frames
from nbnn.data.adaptive import Adaptive, Reader
from nbnn.data.arrays import are_rounded, as_rows, exact_numbers, refuse_where
from nbnn.errors import DataError, ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import INT32, is_float
from nbnn.graph.node import Array, Node
from nbnn.layers.table.categories import MODES, encoded
from nbnn.network.arguments import integer, one_of, positive_integer
from nbnn.network.inputs import TEXT, Input
from nbnn.network.tensor import Tensor


class Lookup(Adaptive):
    """Numbers run: the mask token (in "int" mode, if there is one), the unknown tokens, then the vocabulary."""

    max_tokens: int | None = None
    num_oov_indices: int = 1
    mask_token: Any = None
    oov_token: Any = None
    vocabulary: Any = None
    output_mode: str = "int"
    pad_to_max_tokens: bool = False

    needs_vocabulary = True
    data_settings: ClassVar[tuple[str, ...]] = ("vocabulary", "num_oov_indices", "mask_token")
    _modes: ClassVar[tuple[str, ...]] = ("int", *MODES)

    def __post_init__(self) -> None:
        one_of(self, "output_mode", self.output_mode, self._modes)
        self.num_oov_indices = integer(self, "num_oov_indices", self.num_oov_indices)
        if self.num_oov_indices < 0:
            raise ValueError(f"{self.title} needs 0 or more for num_oov_indices, but got {self.num_oov_indices}.")
        if self.max_tokens is not None:
            self.max_tokens = positive_integer(self, "max_tokens", self.max_tokens)
        elif self.pad_to_max_tokens:
            raise ValueError(f"{self.title} needs max_tokens for pad_to_max_tokens.")
        if self.mask_token is not None:
            (self.mask_token,) = self.values_in([self.mask_token], "mask_token").tolist()
        if self.vocabulary is not None:
            if isinstance(self.vocabulary, str):
                raise TypeError(f"{self.title} takes its vocabulary as a list, but got {self.vocabulary!r:.80}.")
            tokens, special = self.values_in(list(self.vocabulary), "the vocabulary").tolist(), self._special_tokens
            self.vocabulary = tuple(tokens[len(special) :] if tokens[: len(special)] == special else tokens)
            if repeated := [token for token, n in Counter((self.mask_token, *self.vocabulary)).items() if n > 1]:
                raise ValueError(f"{self.title} has {repeated[0]!r} twice among its vocabulary and its mask token.")
        if self.max_tokens is not None and self.max_tokens < (least := self._first + len(self.vocabulary or [None])):
            raise ValueError(f"{self.title} needs max_tokens of {least} or more, but got {self.max_tokens}.")

    def _start(self) -> None:
        super()._start()
        self._learned: Any = None
        """The vocabulary that came with its weights, from a `fit` or a file, and that goes with them."""

    @property
    def _is_given(self) -> bool:
        """Whether its vocabulary is the user's choice."""
        return self.vocabulary not in (None, self._learned)

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Around a change of its vocabulary that the user did not ask for."""
        was_given = self._is_given
        yield
        self._learned = None if was_given else self.vocabulary

    @property
    def _first_unknown(self) -> int:
        return int(self.mask_token is not None and self.output_mode == "int")

    @property
    def _first(self) -> int:
        return self._first_unknown + self.num_oov_indices

    @property
    def _special_tokens(self) -> list[Any]:
        return [self.mask_token] * self._first_unknown + [self.oov_token] * self.num_oov_indices

    @property
    def is_adapted(self) -> bool:
        return self.vocabulary is not None

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[Any]:
        """Each token stands at its number."""
        return [*self._special_tokens * include_special_tokens, *(self.vocabulary or ())]

    def vocabulary_size(self) -> int:
        """With the special tokens: the `input_dim` for an Embedding."""
        return (self.pad_to_max_tokens and self.max_tokens) or self._first + len(self.vocabulary or ())

    def set_vocabulary(self, vocabulary: Any) -> None:
        """In a model this is an edit: new shapes flow on, and the weights that no longer fit start afresh."""
        self._set_data_settings(vocabulary=vocabulary)

    def _set_data_settings(self, **settings: Any) -> None:
        if self.calls:
            self.configure(**settings)
        else:
            vars(self).update(type(self)(**self.settings | settings).settings)
        self._learned = None

    def adapt_to_parts(self, parts: Iterable[Array]) -> None:
        counts: Counter[Any] = Counter()
        for part in parts:
            counts.update(part.ravel().tolist())
        self.set_vocabulary(self._commonest(counts))

    def _commonest(self, counts: Mapping[Any, int]) -> list[Any]:
        """The most frequent token comes first. Ties fall in the order that Keras gives them."""
        ranked = sorted(counts.keys() - {self.mask_token, *self._special_tokens}, key=lambda each: (counts[each], each))
        return ranked[::-1][: self.max_tokens and self.max_tokens - self._first]

    def refuse_unknown(self, tokens: Array, label: str) -> None:
        if not self.num_oov_indices:
            known = {self.mask_token, *self.vocabulary}
            if unknown := [token for token in tokens.ravel().tolist() if token not in known]:
                raise DataError(
                    f'There is {unknown[0]!r:.80} in {label}, which is not in the vocabulary of "{self.name}".\n'
                    "Add it, or give the layer num_oov_indices=1."
                )

    def _output(self, indices: Node) -> Node:
        return indices if self.output_mode == "int" else encoded(indices, self.vocabulary_size() or 1, self.output_mode)


class StringLookup(Lookup, Reader):
    """Numbers the texts of an `Input(shape, dtype="string")`. Other modes than "int" go on as `CategoryEncoding` does.

    The vocabulary is given, or comes from `adapt`, or else from the training rows of the first `fit`.
    """

    oov_token: Any = "[UNK]"

    def values_in(self, given: Any, label: str) -> Array:
        if frames.is_table(given):
            for column in frames.whole_columns(given, label):
                self._texts(column.values, frames.title(column, label))
        return self._texts(as_rows(given, 2, label).astype(object, copy=False), label[0].upper() + label[1:])

    def _texts(self, values: Array, subject: str) -> Array:
        kinds = set(map(type, values.flat))
        if kinds == {bytes}:
            return np.strings.decode(values.astype(bytes), "utf-8", "replace").astype(object)
        if not all(issubclass(kind, str) for kind in kinds):
            wrong = next(each for each in values.ravel().tolist() if not isinstance(each, str))
            raise DataError(
                f"{subject} has {wrong!r:.80}, where {self.title} needs text.\n"
                "Fill in missing values, and convert others with .astype(str). For integers, use IntegerLookup."
            )
        return values if kinds <= {str} else values.astype(str).astype(object)

    def _start(self) -> None:
        super()._start()
        self._numbered: tuple[Any, dict[Any, int]] = (None, {})

    @property
    def reading(self) -> object:
        return self.settings | {"output_mode": self._first_unknown}  # The mode counts only as it moves the numbers.

    def read(self, given: Any, label: str) -> Array:
        tokens = self.values_in(given, label)
        self.refuse_unknown(tokens, label)
        if self._numbered[0] is not self.vocabulary:
            self._numbered = (self.vocabulary, {token: place for place, token in enumerate(self.vocabulary)})
        places, first = self._numbered[1], self._first
        numbers = (first + places[each] if each in places else self._special(each) for each in tokens.flat)
        return np.fromiter(numbers, INT32, tokens.size).reshape(tokens.shape)

    def _special(self, token: str) -> int:
        if token == self.mask_token:
            return self._first_unknown - 1
        return self._first_unknown + zlib.crc32(token.encode(errors="replace")) % self.num_oov_indices

    def declared_inputs(self) -> list[Tensor]:
        return [] if self.input_shape is None else [Input(self.input_shape, dtype=TEXT)]

    def connect(self, inputs: Sequence[Tensor]) -> None:
        if not (inputs[0].layer.is_input and inputs[0].dtype == INT32.name):
            raise ShapeError('takes text, which only an input can hold.\nCall it on nbnn.Input(shape, dtype="string").')

    def build(self, x: Node) -> Node:
        return self._output(x)


class IntegerLookup(Lookup):
    """Numbers integers that stand for categories. Other modes than "int" go on as `CategoryEncoding` does.

    The vocabulary is given, or comes from `adapt`, or else from the training rows of the first `fit`.
    """

    oov_token: Any = -1

    def values_in(self, given: Any, label: str) -> Array:
        values = frames.numbers_of(given, label) if frames.is_table(given) else as_rows(given, 2, label)
        values = values if values.dtype.kind in "fiub" else exact_numbers(values, 2, label)
        with np.errstate(invalid="ignore"):
            wrong = values.astype(INT32) != values
        problem = "but IntegerLookup needs whole numbers in the range of int32.\n"
        problem += "For others, use .astype(str) and StringLookup"
        refuse_where(wrong, values, label, problem)
        return values.astype(INT32)

    def adapt_to_parts(self, parts: Iterable[Array]) -> None:
        super().adapt_to_parts(self.values_in(part, f'the input of "{self.name}"') for part in parts)

    @property
    def encodes(self) -> bool:
        return self.is_adapted

    def encoded(self, values: Array, label: str) -> Array | None:
        """An id that float32 cannot hold goes as its number plus a half, which no id is."""
        self.refuse_unknown(tokens := self.values_in(values, label), label)
        if not (rounded := are_rounded(tokens)).any():
            return None
        encoded, large = tokens.astype(np.float64), tokens[rounded]
        if self._has_large_tokens:
            known = {self.mask_token: self._first_unknown - 1} | {
                t: n for n, t in enumerate(self.vocabulary, self._first)
            }
            unknown = self._first_unknown + large % max(self.num_oov_indices, 1)
            encoded[rounded] = np.array(list(map(known.get, large.tolist(), unknown.tolist()))) + 0.5
        return encoded

    @property
    def _has_large_tokens(self) -> bool:
        """Or else a large id is unknown, however it is rounded."""
        tokens = np.array([self.mask_token or 0, *(self.vocabulary or ())], float)
        return bool(abs(tokens).max() >= 2**24)

    def minds_rounding(self, values: Array) -> bool:
        return bool(are_rounded(values).any())

    def declared_inputs(self) -> list[Tensor]:
        return [] if self.input_shape is None else [Input(self.input_shape, dtype=INT32)]

    def build(self, x: Node) -> Node:
        given, x, buckets = x, x.astype(INT32), self.num_oov_indices
        indices: Any = self._first_unknown + x % buckets if buckets > 1 else self._first - 1 if buckets else -1
        if self.vocabulary:
            order = np.argsort(self.vocabulary)
            tokens, numbers = np.array(self.vocabulary, INT32)[order], (order + self._first).astype(INT32)
            place = _last_not_above(tokens, x)
            indices = ops.where(ops.equal(ops.take(tokens, place), x), ops.take(numbers, place), indices)
        if self.mask_token is not None:
            indices = ops.where(ops.equal(x, self.mask_token), self._first_unknown - 1, indices)
        if is_float(given.dtype) and self._has_large_tokens:
            indices = ops.where(ops.equal(given - ops.floor(given), 0.5), ops.floor(given).astype(INT32), indices)
        return self._output(ops.broadcast_to(ops.constant(indices), x.shape))


def _last_not_above(ascending: Array, x: Node) -> Node:
    """A binary search."""
    place = ops.full(x.shape, 0, INT32)
    for power in reversed(range((len(ascending) - 1).bit_length())):
        further = ops.minimum(place + 2**power, len(ascending) - 1)
        place = ops.where(ops.take(ascending, further) <= x, further, place)
    return place
