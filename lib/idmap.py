"""The map between users' ids and row numbers."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array


def positions(values: pa.Array, within: pa.Array) -> Array:
    """The first row of `within` that holds each value, or -1."""
    return np.asarray(pc.index_in(values, value_set=within.cast(values.type)).fill_null(-1), np.int64)


def sorted_positions(keys: Array, within: Array) -> Array:
    """As `positions`, for numbers that `within` holds in order."""
    rows = within.searchsorted(keys)
    return np.where(within[rows % len(within)] == keys, rows, -1) if len(within) else rows - 1


class IdMap:
    """For many small look-ups. For one large one, `positions` is faster and keeps nothing."""

    def __init__(self, ids: pa.Array) -> None:
        self.ids = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return dict(zip(self.ids.to_pylist(), range(len(self.ids)), strict=True))

    def rows(self, ids: Iterable[str | None]) -> Array:
        """Each id's row, or -1."""
        return np.fromiter((-1 if value is None else self._rows.get(value, -1) for value in ids), np.int64)

    def known_rows(self, ids: Iterable[str | None]) -> Array:
        rows = self.rows(ids)
        return rows[rows >= 0]
