"""The set of forgotten users, which can tell whether an id is in it and holds none of the ids."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.digests import column_digests, combined


@dataclass
class Forgotten:
    """A mark is made from an id's digest, so it is found both in tables, by id, and in weights, by key."""

    salt: int
    marks: Array  # (users,) uint64
    met: set[int] = field(default_factory=set)  # the marks that have been matched so far

    def _marks_of_keys(self, keys: Array) -> Array:
        return combined(np.full(len(keys), self.salt, np.uint64), keys.view(np.uint64))

    def marks_of(self, ids: pa.Array) -> Array:
        """(ids,) uint64."""
        return self._marks_of_keys(column_digests(ids))

    def has_keys(self, keys: Array) -> Array:
        """(keys,): which of these 64-bit digests are of forgotten users."""
        marks = self._marks_of_keys(keys)
        found = np.isin(marks, self.marks)
        self.met.update(np.unique(marks[found]).tolist())
        return found

    def has(self, ids: pa.Array) -> Array:
        """(ids,): which are of forgotten users."""
        return self.has_keys(column_digests(ids.cast(pa.string())))
