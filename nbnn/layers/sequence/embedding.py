"""Learned vectors for ids, and for the places in a sequence."""

from dataclasses import KW_ONLY

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Node
from nbnn.graph.sizes import at_most, may_hold
from nbnn.network.arguments import integer, positive_integer
from nbnn.network.initializers import Initializer
from nbnn.network.inputs import Input
from nbnn.network.layer import Layer
from nbnn.network.real_steps import ranks
from nbnn.network.regularizers import RegularizerSpec
from nbnn.network.tensor import Tensor


class Embedding(Layer):
    """Ids from 0 up to `input_dim`: (batch, ...) -> (batch, ..., output_dim). With `mask_zero`, id 0 is padding.

    An id out of range is an error, whether the data holds it or the model computes it.
    As in PyTorch, the vector of `padding_idx` gets no gradient. That id is not masked.
    """

    input_dim: int
    output_dim: int
    embeddings_initializer: str | Initializer = "random_uniform"
    mask_zero: bool = False
    input_length: int | None = None
    _: KW_ONLY
    embeddings_regularizer: RegularizerSpec = None
    padding_idx: int | None = None

    family = "embedding"

    def __post_init__(self) -> None:
        self.input_dim = positive_integer(self, "input_dim", self.input_dim)
        self.output_dim = positive_integer(self, "output_dim", self.output_dim)
        if self.padding_idx is not None and not 0 <= integer(self, "padding_idx", self.padding_idx) < self.input_dim:
            raise ValueError(f"Embedding needs a padding_idx from 0 to below input_dim, but got {self.padding_idx}.")
        if self.input_length is not None:
            self.input_length = positive_integer(self, "input_length", self.input_length)

    def declared_inputs(self) -> list[Tensor]:
        shape = self.input_length or self.input_shape
        return [] if shape is None else [Input(shape, dtype="int32")]  # type: ignore[arg-type]

    @property
    def _id_limit(self) -> tuple[str, int] | None:
        return ("input_dim", self.input_dim) if type(self).build is Embedding.build else None

    def build(self, ids: Node) -> Node:
        shape = (self.input_dim, self.output_dim)
        table = self.param("weight", shape, self.embeddings_initializer, regularizer=self.embeddings_regularizer)
        ids = ids.astype(INT32)
        y = looked_up(table, ids, self.padding_idx)
        if not self.mask_zero or ids.ndim < 2:
            return y
        return self.with_mask(y, ops.not_equal(ids, 0).sum(range(2, ids.ndim)))


def looked_up(table: Node, ids: Node, padding_idx: int | None) -> Node:
    y: Node = ops.take(table, ops.where(ids < 0, table.shape[0], ids))  # No id counts from the end.
    return y if padding_idx is None else ops.where(ops.equal(ids, padding_idx)[..., None], ops.stop_gradient(y), y)


class PositionEmbedding(Layer):
    """A vector for each step's place, in the shape of its input, to be added to that input.

    The input may have any length up to `sequence_length`. Padded steps are not counted.
    """

    sequence_length: int
    initializer: str | Initializer = "glorot_uniform"

    family = "embedding"

    def __post_init__(self) -> None:
        self.sequence_length = positive_integer(self, "sequence_length", self.sequence_length)

    def build(self, x: Node) -> Node:
        require_sequence(x)
        steps = x.shape[1]
        if not may_hold(at_most(steps, self.sequence_length)):
            raise ShapeError(
                f"knows {self.sequence_length} places, but got {steps} steps.\n"
                "Cut the sequences, or give it a larger sequence_length.",
                axis=1,
            )
        table = self.param("weight", (self.sequence_length, x.shape[2]), self.initializer)
        x, mask = self._apart(x)
        y = ops.broadcast_to(table[:steps], x.shape) if mask is None else ops.take(table, ranks(mask), from_end=False)
        return self.with_mask(y, mask)


def require_sequence(x: Node) -> None:
    if x.ndim != 3:
        remedy = "Put an Embedding before ids. After a recurrent layer, give that one return_sequences=True."
        raise ShapeError("needs (batch, steps, features).\n" + (remedy if x.ndim < 3 else "Add a Reshape."))
