"""Scores of a few items for each request. Items that are not listed have nought."""

import heapq
from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.kernels import kernel
from sidflow.lib.ragged import Ragged


@kernel
def entry_of(item: int, first: int, count: int, places: Array, items: Array, values: Array) -> tuple[int, int]:
    """The entry of an item among a request's, which are `first` up to `count`, and the new count.

    A new item gets an entry in (entries,) `items` and (entries, columns) `values`. (catalog,) `places` is scratch
    that is written to and never cleared: a place counts only if `items` confirms it.
    """
    place = places[item]
    if first <= place < count and items[place] == item:
        return place, count
    places[item] = count
    items[count] = item
    values[count] = 0
    return count, count + 1


@kernel
def _values_at(edges: Array, items: Array, values: Array, rows: Array, wanted: Array, catalog: int) -> Array:
    found = np.zeros((len(wanted), values.shape[1]), np.float32)
    places = np.empty(catalog, np.int64)
    for pair in range(len(wanted)):
        first, stop = edges[rows[pair]], edges[rows[pair] + 1]
        if pair == 0 or rows[pair] != rows[pair - 1]:
            for entry in range(first, stop):
                places[items[entry]] = entry
        place = places[wanted[pair]]
        if first <= place < stop and items[place] == wanted[pair]:
            found[pair] = values[place]
    return found


@kernel
def _best(edges: Array, items: Array, column: Array, count: int, barred_edges: Array, barred: Array) -> Array:
    best = np.full((len(edges) - 1, count), -1)
    for row in range(len(best)):
        own = barred[barred_edges[row] : barred_edges[row + 1]]
        heap = [(np.float32(0), np.int64(1)) for _ in range(count)]
        for entry in range(edges[row], edges[row + 1]):
            if column[entry] < heap[0][0] or column[entry] <= 0:
                continue
            item = np.int64(items[entry])
            at = np.searchsorted(own, item)
            if at == len(own) or own[at] != item:
                heapq.heappushpop(heap, (column[entry], -item))
        for place in range(count):
            best[row, place] = -heap[place][1]
    return best


class Scores(NamedTuple):
    names: tuple[str, ...]
    edges: Array  # (requests + 1,) between their entries
    items: Array  # (entries,)
    values: Array  # (entries, names) float32

    def at(self, rows: Array, items: Array, catalog: int) -> dict[str, Array]:
        """Each column, for (pairs,) requests and items that are sorted by request."""
        found = _values_at(self.edges, self.items, self.values, rows, items, catalog)
        return dict(zip(self.names, found.T, strict=True))

    def best(self, name: str, count: int, barred: Ragged, allowed: Allowed | None = None) -> Array:
        """(requests, count) items in no order, or -1. `barred` has lists made by `Ragged.of_pairs`."""
        column = np.ascontiguousarray(self.values[:, self.names.index(name)])
        if allowed is not None:
            column = column * allowed.mask[self.items]
        return _best(self.edges, self.items, column, count, np.append(0, barred.stops), barred.values)
