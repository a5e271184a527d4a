"""Scores of a few items for each request. Items that are not listed have nought."""

from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.kernels import inner_kernel, kernel
from sidflow.lib.ragged import Ragged

LOW = 0xFFFFFFFF
SCATTER = 0x9E3779B1


@inner_kernel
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
    for column in range(values.shape[1]):
        values[count, column] = 0
    return count, count + 1


@kernel
def _values_at(edges: Array, items: Array, values: Array, bounds: Array, wanted: Array) -> Array:
    """(columns, pairs). A request's wanted items go in a small hash table, where its entries are looked up.

    bounds: (requests + 1,) between their (pairs,) `wanted` items
    """
    found = np.zeros((values.shape[1], len(wanted)), np.float32)
    for row in range(len(edges) - 1):
        size = 16
        while size < 8 * (bounds[row + 1] - bounds[row]):
            size *= 2
        pairs = np.full(size, -1, np.int32)
        for pair in range(bounds[row], bounds[row + 1]):
            slot = (wanted[pair] * SCATTER >> 20) & (size - 1)
            while pairs[slot] >= 0:
                slot = (slot + 1) & (size - 1)
            pairs[slot] = pair
        for entry in range(edges[row], edges[row + 1]):
            slot = (items[entry] * SCATTER >> 20) & (size - 1)
            while pairs[slot] >= 0:
                if wanted[pairs[slot]] == items[entry]:
                    for column in range(len(found)):
                        found[column, pairs[slot]] = values[entry, column]
                slot = (slot + 1) & (size - 1)
    return found


@inner_kernel
def replace_least(heap: Array, key: int) -> None:
    """In a min-heap, which it writes to."""
    place = 0
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        if child + 1 < len(heap) and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= key:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = key


@kernel
def _best(edges: Array, items: Array, bits: Array, column: int, count: int, barred: Array, mask: Array) -> Array:
    """(requests, count) items or -1, by one column of `Scores`.

    edges, items: (requests + 1,), (entries,)
    bits: (entries, columns) the values as int32, which keeps the order of positive floats
    barred: as `Ragged.keys`
    mask: (catalog,) the allowed items, or empty for all
    """
    heaps = np.zeros((len(edges) - 1, count), np.int64)
    for row in range(len(heaps)):
        heap = heaps[row]
        for entry in range(edges[row], edges[row + 1]):
            item = items[entry]
            key = np.int64(bits[entry, column]) << 32 | (LOW - item)  # a tie goes to the earlier item
            if key > heap[0] and bits[entry, column] > 0 and (not len(mask) or mask[item]):
                at = np.searchsorted(barred, (row << 32) + item) if len(barred) else 0
                if at == len(barred) or barred[at] != (row << 32) + item:
                    replace_least(heap, key)
        for place in range(count):
            heap[place] = LOW - (heap[place] & LOW) if heap[place] else -1
    return heaps


class Scores(NamedTuple):
    names: tuple[str, ...]
    edges: Array  # (requests + 1,) between their entries
    items: Array  # (entries,)
    values: Array  # (entries, names) float32

    def at(self, rows: Array, items: Array) -> dict[str, Array]:
        """Each column, for (pairs,) requests and items that are sorted by request."""
        if not len(self.items):
            return dict.fromkeys(self.names, np.zeros(len(rows), np.float32))
        bounds = rows.searchsorted(np.arange(len(self.edges)))
        return dict(zip(self.names, _values_at(self.edges, self.items, self.values, bounds, items), strict=True))

    def best(self, name: str, count: int, barred: Ragged, allowed: Allowed | None = None) -> Array:
        """(requests, at most count) items in no order, or -1."""
        if not len(self.items):
            return np.empty((len(barred), 0), np.int64)
        mask = np.empty(0, bool) if allowed is None else allowed.mask
        bits = self.values.view(np.int32)
        return _best(self.edges, self.items, bits, self.names.index(name), count, barred.keys, mask)
