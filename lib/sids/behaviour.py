"""What the log says of each item when a generation is fitted. It stays the same for that generation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from safetensors.numpy import load, save

from sidflow.lib.arrays import Array, unit_rows
from sidflow.lib.columns import Columns
from sidflow.lib.digests import digests
from sidflow.lib.errors import InputError
from sidflow.lib.idmap import positions, sorted_positions
from sidflow.lib.neighbours import near_events
from sidflow.lib.quantize.vectors import Vectors, as_block, check_width, spans
from sidflow.lib.sids.config import IdConfig
from sidflow.lib.subspace import leading_subspace

WIDTH = 64
REACH = 3
SAMPLE = 50_000  # of the items, to learn behaviour from vectors


def _cooccurrence(owners: Array, items: Array, count: int, seed: int) -> Array:
    """(count, WIDTH) unit vectors, from the leading eigenvectors of who is chosen near whom; zeros where none is."""
    from scipy import sparse

    graph = sparse.csr_array((count, count), dtype=np.float32)
    for earlier, later, weight in near_events(owners, items, REACH):
        weights = np.full(len(later), weight, np.float32)
        graph += sparse.csr_array((weights, (items[earlier], items[later])), graph.shape)
    graph += graph.T
    degrees = graph.sum(1)
    # Adding to the degrees keeps tiny cliques from taking an axis each.
    scale = sparse.diags_array((degrees + degrees.mean() / 2 + 1e-9) ** -0.5)
    graph = scale @ graph @ scale
    start = np.random.default_rng(seed).standard_normal((count, WIDTH), np.float32)
    basis = leading_subspace(lambda x: graph @ (graph @ x + x), start, steps=8)
    return np.pad(unit_rows(graph @ basis), ((0, 0), (0, WIDTH - basis.shape[1]))).astype(np.float32)


def _buckets(values: Array, count: int) -> Array:
    """About equal numbers of items in each, from the lowest value up. Equal values share one."""
    return np.asarray(np.searchsorted(np.sort(values), values) * count // len(values), np.int32)


@dataclass
class Behaviour:
    keys: Array  # of the items of the fit, sorted
    vectors: Array  # (items, WIDTH or 0); zeros where an item was never seen with another
    guess: Array  # (dimensions + 1, WIDTH or 0): from an item's own vector to its behaviour, for all other items
    buckets: Array  # (items, tags)

    @classmethod
    def fit(
        cls, item_ids: pa.Array, sample: tuple[pa.Array, Array], events: pa.Table, config: IdConfig, seed: int
    ) -> Self:
        """Learn from `events`, which are in the order of a log and have an `owner`.

        `sample` has some items' ids and vectors.
        """
        keys = digests(item_ids)
        item_ids = item_ids.take(np.argsort(keys))
        keys = np.sort(keys)
        items = positions(events[Columns.ITEM], item_ids)
        events = events.filter(items >= 0)
        items = items[items >= 0]
        if not len(items):
            raise InputError(
                "`ids.behaviour`, `ids.popularity` and `ids.recency` need events, and none names one of the items."
            )
        vectors = np.empty((len(keys), 0), np.float32)
        guess = np.empty((sample[1].shape[1] + 1, 0), np.float32)
        if config.behaviour:
            vectors = _cooccurrence(events["owner"].to_numpy(), items, len(keys), seed)
            x = sample[1].astype(np.float64)
            if not vectors.any():
                raise InputError("`ids.behaviour` needs users who chose several items. Is there a user_id column?")
            mean = x.mean(0)
            variance = x.var(0).sum() or 1
            vectors *= np.sqrt(variance * config.behaviour / (1 - config.behaviour))
            y = vectors[positions(sample[0], item_ids)]
            x = x[y.any(1)] - mean
            y = y[y.any(1)]
            slopes = np.linalg.solve(x.T @ x + variance * np.eye(x.shape[1]), x.T @ y)
            guess = np.vstack([slopes, y.sum(0) / max(1, len(y)) - mean @ slopes]).astype(np.float32)
        values = {"pop": np.bincount(items, minlength=len(keys)), "rec": np.zeros(len(keys), np.int64)}
        if config.recency:
            if events[Columns.TIME].null_count == len(events):
                raise InputError("`ids.recency` needs the times of events. Is there a timestamp column?")
            np.minimum.at(values["rec"], items, -pc.fill_null(events[Columns.TIME].cast(pa.int64()), 0).to_numpy())
        buckets = [_buckets(values[name], count) for name, count in config.tags().items()]
        return cls(keys, vectors, guess, np.column_stack([np.empty((len(keys), 0), np.int32), *buckets]))

    def _rows(self, item_ids: pa.Array) -> Array:
        return sorted_positions(digests(item_ids.fill_null("")), self.keys)

    def joined(self, item_ids: pa.Array, vectors: Array) -> Array:
        check_width(vectors.shape[1], len(self.guess) - 1)
        rows = self._rows(item_ids)
        own = self.vectors[rows] * (rows >= 0)[:, None]
        unknown = ~own.any(1)
        own[unknown] = vectors[unknown].astype(np.float64) @ self.guess[:-1] + self.guess[-1]
        return np.hstack([vectors, own], dtype=np.float32)

    def tags(self, item_ids: pa.Array) -> Array:
        """(n, tags) buckets. An item that is new since the fit has 0 in both: the least popular, the most recent."""
        rows = self._rows(item_ids)
        return np.asarray(self.buckets[rows] * (rows >= 0)[:, None])

    def to_bytes(self) -> bytes:
        return save({name: np.ascontiguousarray(value) for name, value in vars(self).items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**load(data))


class JoinedVectors:
    """Vectors with their behaviour, worked out as they are read."""

    def __init__(self, vectors: Vectors, item_ids: pa.Array, behaviour: Behaviour) -> None:
        self.vectors = vectors
        self.item_ids = item_ids
        self.behaviour = behaviour
        self.shape = vectors.shape[0], vectors.shape[1] + behaviour.vectors.shape[1]
        check_width(vectors.shape[1], len(behaviour.guess) - 1)

    def blocks(self) -> Iterator[Array]:
        return (as_block(self.behaviour.joined(self.item_ids[span], block)) for span, block in spans(self.vectors))
