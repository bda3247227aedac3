"""Shapley values of a table's columns, from sampled orders in which a row's values replace those of other rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from nbnn.api.explanations.subject import Subject
from nbnn.api.text_tables import as_text
from nbnn.data.lazy_rows import parts_of
from nbnn.data.tables import intake_of, known_columns
from nbnn.errors import DataError
from nbnn.graph.node import Array
from nbnn.layers.table.encoder import TableEncoder
from nbnn.network.network import Network
from nbnn.runtime.inference import Inference

MOST_BACKGROUND_ROWS = 128
_MOST_SHOWN = 12


@dataclass(frozen=True, eq=False)
class ColumnShares:
    """For each row, `base` and its `shares` add up to its `prediction`: a probability, or else the output itself."""

    columns: list[str]
    shares: Array
    """(rows, columns): how far each column moved the prediction."""
    base: Array
    """The mean prediction for the background."""
    prediction: Array
    labels: list[Any]
    """The class, or the column of the output, that each row's prediction is for."""

    def to_frame(self) -> Any:
        """The shares, as a pandas frame."""
        import pandas as pd

        return pd.DataFrame(self.shares, columns=self.columns)

    def __repr__(self) -> str:
        if len(self.shares) == 1:
            title, sizes = f"From {self.base[0]:.4g} to {self.prediction[0]:.4g} for {self.labels[0]!r}", self.shares[0]
        else:
            title, sizes = f"The mean size of each share, over {len(self.shares):,} rows", abs(self.shares).mean(0)
        largest = np.argsort(-abs(sizes), kind="stable")[:_MOST_SHOWN]
        return f"{title}:\n" + as_text([[self.columns[place], sizes[place]] for place in largest])


def columns_in(network: Network, arrays: Sequence[Array]) -> Iterator[tuple[str, int, int | None]]:
    """The name, the input and the place in it of each. An input that is no row of columns is one whole, at None."""
    readers, known = intake_of(network).readers, known_columns(network)
    for number, (name, x) in enumerate(zip(network.input_names, network.inputs, strict=True)):
        if isinstance(encoder := readers.get(name), TableEncoder):
            used = encoder.encoded_columns[: len(encoder.columns) - len(encoder.unread_columns)]
            yield from ((column, number, place) for place, column in enumerate(used))
        elif x.ndim == 2 and (x.shape[1] or 0) > 1:
            names = known.get(name) or [f"{name}[{place}]" for place in range(arrays[number].shape[1])]
            yield from ((column, number, place) for place, column in enumerate(names))
        else:
            yield known.get(name, [name])[0] if len(known.get(name, ())) == 1 else name, number, None


def column_shares(
    subject: Subject, inference: Inference, arrays: Sequence[Array], background: Sequence[Array], label: Any
) -> ColumnShares:
    """Each row of the background starts equally many orders, and each order is also walked backwards."""
    if [each.shape[1:] for each in arrays] != [each.shape[1:] for each in background] or not len(background[0]):
        raise DataError("The background needs rows of the same shapes as those to explain.")
    columns, random = list(columns_in(subject.network, arrays)), np.random.default_rng(0)
    count, pairs = len(columns), MOST_BACKGROUND_ROWS // len(background[0]) * len(background[0])
    ranks = random.permuted(np.tile(np.arange(count), (pairs, 1)), axis=1)
    ranks, starts = np.vstack([ranks, count - 1 - ranks]), np.arange(2 * pairs) % len(background[0])
    (values,) = inference.run(subject, arrays)
    places, shares = subject.chosen(values, label), np.empty((len(values), count))
    steps = list(parts_of(np.arange(len(ranks) * (count + 1)), background))
    # Of each input: the background, and then a place for the row at hand.
    pools = [np.concatenate([each, x[:1]]) for each, x in zip(background, arrays, strict=True)]

    @lru_cache(maxsize=1)
    def picks(part: int) -> list[Array]:
        """From each pool, the rows of a whole input, or else the elements."""
        order, taken = np.divmod(steps[part], count + 1)
        sources, found = np.where(ranks[order] < taken[:, None], len(background[0]), starts[order, None]), []
        for number, pool in enumerate(pools):
            own = [(column, at) for column, (_, each, at) in enumerate(columns) if each == number]
            if own and own[0][1] is None:
                found.append(sources[:, own[0][0]])
                continue
            rows = np.repeat(starts[order, None], pool.shape[1], 1)
            rows[:, np.array([at for _, at in own], int)] = sources[:, [column for column, _ in own]]
            found.append(rows * pool.shape[1] + np.arange(pool.shape[1]))
        return found

    for row, place in enumerate(places.tolist()):
        walked = []
        for pool, x in zip(pools, arrays, strict=True):
            pool[-1] = x[row]
        for part in range(len(steps)):
            mixed = [pool.take(at, 0 if at.ndim == 1 else None) for pool, at in zip(pools, picks(part), strict=True)]
            walked.append(inference.run(subject, mixed)[0][:, place])
        gains = np.diff(np.concatenate(walked).astype(float).reshape(len(ranks), count + 1))
        shares[row] = np.take_along_axis(gains, ranks, 1).mean(0)
    base = inference.run(subject, background)[0].mean(0, dtype=float)[places]
    prediction = values[np.arange(len(values)), places].astype(float)
    return ColumnShares([name for name, *_ in columns], shares, base, prediction, subject.labels(places))
