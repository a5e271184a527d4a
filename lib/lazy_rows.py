"""A matrix whose rows are worked out when they are first read."""

import threading
from collections.abc import Callable

import numpy as np

from sidflow.lib.arrays import Array

ROWS_AT_ONCE = 1 << 13
KEPT_BYTES = 1 << 29


class LazyRows:
    """It keeps the first that are read, up to KEPT_BYTES. Memory is taken only as they come."""

    def __init__(self, count: int, width: int, rows_of: Callable[[Array], Array]) -> None:
        """`rows_of` gives (n, width) float32 for (n,) distinct rows."""
        self.width = width
        self._rows_of = rows_of
        self._lock = threading.Lock()
        self._kept = np.empty((min(count, KEPT_BYTES // max(1, 4 * width)), width), np.float32)
        self._places = np.full(count, -1, np.int32)
        self._used = 0

    @classmethod
    def nothing(cls, count: int) -> LazyRows:
        return cls(count, 0, lambda rows: np.empty((len(rows), 0), np.float32))

    def _worked_out(self, rows: Array) -> Array:
        parts = np.array_split(rows, -(-len(rows) // ROWS_AT_ONCE))
        return np.concatenate([self._rows_of(part) for part in parts])

    def __getitem__(self, rows: Array) -> Array:
        places = self._places[rows]
        missing = np.flatnonzero(places < 0)
        found = self._kept[places.clip(min=0)]
        if len(missing):
            new, inverse = np.unique(rows[missing], return_inverse=True)
            values = self._worked_out(new)
            found[missing] = values[inverse]
            with self._lock:
                free = np.arange(self._used, min(len(self._kept), self._used + len(new)))
                self._kept[free] = values[: len(free)]
                self._places[new[: len(free)]] = free
                self._used += len(free)
        return np.asarray(found)
