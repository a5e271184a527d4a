"""Where a catalog's items are in an index that was built on an earlier one."""

from typing import NamedTuple, Self

import numpy as np

from sidflow.lib.arrays import Array


class Layout(NamedTuple):
    """The index has an entry for each item that it was built on, then for each that was added or changed since."""

    items: Array  # (entries,) int32: each one's row of the catalog, or -1
    entries: Array  # (catalog,) int32

    @classmethod
    def of(cls, entries: int, dropped: Array | None = None) -> Self:
        is_current = np.ones(entries, bool)
        if dropped is not None:
            is_current[dropped] = False
        items = np.where(is_current, is_current.cumsum(dtype=np.int32) - 1, -1)
        return cls(items, np.flatnonzero(is_current).astype(np.int32))

    def reordered(self, rows: Array) -> Self:
        """For a catalog of these rows of this one."""
        items = np.full(len(self.items), -1, np.int32)
        entries = self.entries[rows]
        items[entries] = np.arange(len(rows))
        return type(self)(items, entries)
