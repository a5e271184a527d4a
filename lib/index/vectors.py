"""The vectors of a catalog's items, as floats or at one byte a dimension."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.kernels import in_parallel, inner_kernel, kernel
from sidflow.lib.quantize.simd import prefetch

AHEAD = 6  # pairs whose rows are asked for before they are needed
RANDOM_READ = 8  # its cost for each dimension, in the units of `in_parallel`


class ItemVectors(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, items: Array | slice) -> Array:
        """(n, width) float32."""

    def products(self, queries: Array, rows: Array, items: Array) -> Array:
        """(pairs,): of those rows of the (n, width) queries with those items. An item of -1 gives minus infinity."""


@kernel
def compact(vectors: Array) -> tuple[Array, Array]:
    """(n, width) int8 values, and the (n,) scales that give them unit length."""
    values = np.zeros(vectors.shape, np.int8)
    scales = np.zeros(len(vectors), np.float32)
    for row in range(len(vectors)):
        step = np.abs(vectors[row]).max() / 127
        squares = 0.0
        if step > 0:
            for place in range(vectors.shape[1]):
                values[row, place] = rounded = np.rint(vectors[row, place] / step)
                squares += rounded * rounded
            scales[row] = 1 / np.sqrt(squares)
    return values, scales


@inner_kernel
def dot(left: Array, right: Array) -> float:
    total = np.float32(0)
    for place in range(len(left)):
        total += left[place] * np.float32(right[place])
    return total  # type: ignore[return-value]


@inner_kernel
def _products(
    start: int,
    stop: int,
    queries: Array,  # (n, width)
    rows: Array,  # this and the next: (pairs,)
    items: Array,
    values: Array,  # this and the next three: the fields of `Vectors`
    added: Array,
    places: Array,
    scales: Array,
    found: Array,  # (pairs,) written to
) -> None:
    width = values.shape[1]
    for pair in range(start, stop):
        found[pair] = scales[items[pair]]
    for pair in range(start, stop):
        coming = places[items[min(pair + AHEAD, stop - 1)]]  # -1 is the last item, which is then in the cache
        if coming < len(values):
            for offset in range(0, width, 64 // values.itemsize):
                prefetch(values, np.int64(coming) * width + offset)
        place = places[items[pair]]
        if items[pair] < 0:
            found[pair] = -np.inf
        elif place < len(values):
            found[pair] *= dot(queries[rows[pair]], values[place])
        else:
            found[pair] *= dot(queries[rows[pair]], added[place - len(values)])


@kernel
def _rows(items: Array, values: Array, added: Array, places: Array, scales: Array) -> Array:
    """(items, width) float32. The other arguments are the fields of `Vectors`."""
    found = np.empty((len(items), values.shape[1]), np.float32)
    for row, item in enumerate(items):
        place = places[item]
        scale = scales[item]
        own = values[place] if place < len(values) else added[place - len(values)]
        for column in range(len(own)):
            found[row, column] = scale * np.float32(own[column])
    return found


@dataclass(frozen=True, eq=False)
class Vectors:
    values: Array  # (any, width) float32 or int8, perhaps mapped from a file
    added: Array  # rows that follow those
    places: Array  # (items,) int32: each one's row
    scales: Array  # (items,) float32: what its row is multiplied by

    @classmethod
    def of(cls, values: Array, scales: Array | None = None) -> Self:
        values = np.ascontiguousarray(values)
        scales = np.ones(len(values), np.float32) if scales is None else scales
        return cls(values, values[:0], np.arange(len(values), dtype=np.int32), scales)

    @classmethod
    def rounded(cls, vectors: Array) -> Self:
        """At a byte a dimension, with the lengths that they have."""
        return cls.of(*compact(vectors)).times(np.linalg.norm(vectors, axis=1))

    def times(self, factors: Array | float) -> Self:
        return replace(self, scales=(self.scales * factors).astype(np.float32))

    def reordered(self, items: Array) -> Self:
        return replace(self, places=self.places[items], scales=self.scales[items])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.places), self.values.shape[1]

    def __getitem__(self, items: Array | slice) -> Array:
        if isinstance(items, slice):
            items = np.arange(*items.indices(len(self.places)))
        return _rows(items.astype(np.int64, copy=False), self.values, self.added, self.places, self.scales)

    def all_products(self, queries: Array) -> Array:
        """(queries, items)."""
        rows = np.arange(len(queries))
        items = np.arange(len(self.places))
        return self.products(queries, rows.repeat(len(items)), np.tile(items, len(rows))).reshape(len(rows), -1)

    def products(self, queries: Array, rows: Array, items: Array) -> Array:
        found = np.empty(len(rows), np.float32)
        queries = np.ascontiguousarray(queries, np.float32)
        work = RANDOM_READ * len(rows) * queries.shape[1]
        own = (self.values, self.added, self.places, self.scales)
        in_parallel(_products, len(rows), work, queries, rows, items, *own, found)
        return found


class SideBySide:
    """Each item's vectors, joined end to end without a copy."""

    def __init__(self, *parts: Vectors) -> None:
        self.parts = parts
        self._edges = np.cumsum([0, *(part.shape[1] for part in parts)]).tolist()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parts[0].shape[0], self._edges[-1]

    def __getitem__(self, items: Array | slice) -> Array:
        return np.hstack([part[items] for part in self.parts])

    def products(self, queries: Array, rows: Array, items: Array) -> Array:
        found = np.where(items < 0, np.float32(-np.inf), np.float32(0))
        for part, start, stop in zip(self.parts, self._edges, self._edges[1:], strict=False):
            if queries[:, start:stop].any():
                found += part.products(queries[:, start:stop], rows, items)
        return found
