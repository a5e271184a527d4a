"""Lists of different lengths, held in one array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.idmap import sorted_positions
from sidflow.lib.kernels import kernel


@kernel
def _padded(values: Array, starts: Array, stops: Array, width: int) -> Array:
    """(lists, width), from the fields of `Ragged`."""
    matrix = np.full((len(starts), width), -1)
    for row in range(len(starts)):
        for place in range(min(width, stops[row] - starts[row])):
            matrix[row, place] = values[starts[row] + place]
    return matrix


@dataclass(frozen=True)
class Ragged:
    """List `i` is `values[starts[i] : stops[i]]`. Lists may overlap, so the prefixes of a history cost no copy."""

    values: Array
    starts: Array
    stops: Array

    @classmethod
    def of_lengths(cls, values: Array, lengths: Array) -> Self:
        stops = np.add.accumulate(lengths, dtype=np.int64)
        return cls(values, stops - lengths, stops)

    @classmethod
    def of_lists(cls, lists: Sequence[Array]) -> Self:
        return cls.of_lengths(np.concatenate([np.empty(0, np.int64), *lists]), np.fromiter(map(len, lists), np.int64))

    @classmethod
    def of_pairs(cls, rows: Array, values: Array, count: int) -> Self:
        """`count` lists with the distinct values of each row, in rising order. Values below nought are left out."""
        pairs = np.sort((rows.astype(np.int64) << 32 | values)[values >= 0])
        is_first = np.ones(len(pairs), bool)
        is_first[1:] = pairs[1:] != pairs[:-1]
        pairs = pairs[is_first]
        return cls.of_lengths(pairs & 0xFFFFFFFF, np.bincount(pairs >> 32, minlength=count))

    @classmethod
    def side_by_side(cls, parts: Sequence[Self]) -> Self:
        """Each list of the first part, followed by that of the others. No part's values have gaps."""
        if len(parts) == 1:
            return parts[0]
        lengths = np.array([part.lengths for part in parts])
        rows = np.repeat(np.arange(lengths.size) % lengths.shape[1], lengths.ravel())
        values = np.concatenate([part.values for part in parts])
        return cls.of_lengths(values[np.argsort(rows, kind="stable")], lengths.sum(0))

    @classmethod
    def empty(cls, count: int) -> Self:
        return cls.of_lengths(np.empty(0, np.int64), np.zeros(count, np.int64))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> Array:
        return self.values[self.starts[row] : self.stops[row]]

    @property
    def lengths(self) -> Array:
        return np.asarray(self.stops - self.starts)

    def take(self, rows: Array | slice) -> Self:
        return type(self)(self.values, self.starts[rows], self.stops[rows])

    def only(self, kept: Array) -> Self:
        """With all but the (lists,) `kept` emptied."""
        return type(self)(self.values, self.starts, np.where(kept, self.stops, self.starts))

    def last(self, count: int) -> Self:
        return type(self)(self.values, np.maximum(self.starts, self.stops - count), self.stops)

    def places(self) -> tuple[Array, Array]:
        """For every member of every list: its list, and its index in `values`."""
        lengths = self.lengths
        rows = np.arange(len(lengths)).repeat(lengths)
        return rows, np.arange(len(rows)) + (self.stops - lengths.cumsum())[rows]

    def pairs(self) -> tuple[Array, Array]:
        """For every member of every list: its list, and its value."""
        rows, places = self.places()
        return rows, self.values[places]

    def padded(self, width: int | None = None) -> Array:
        """(lists, width), with -1 after each list. A longer one is cut."""
        width = int(self.lengths.max(initial=0)) if width is None else width
        return _padded(self.values, self.starts, self.stops, width)

    def distinct(self) -> Self:
        """Each list's values once, in rising order, and without those below nought."""
        rows, values = self.pairs()
        return self.of_pairs(rows, values, len(self))

    @property
    def keys(self) -> Array:
        """Every member's list times 2^32, plus its value; sorted."""
        if "_keys" not in vars(self):  # cached_property would make all threads take turns
            rows, values = self.pairs()
            vars(self)["_keys"] = np.sort((rows << 32) + values)
        return vars(self)["_keys"]  # type: ignore[no-any-return]

    def holds(self, rows: Array, values: Array) -> Array:
        """Whether each of these lists has the value beside it."""
        return np.asarray(sorted_positions((rows.astype(np.int64) << 32) + values, self.keys) >= 0)

    def counts(self, rows: Array, values: Array) -> Array:
        """How often it has."""
        keys = self.keys
        wanted = (rows.astype(np.int64) << 32) + values
        return np.asarray(keys.searchsorted(wanted, "right") - keys.searchsorted(wanted))
