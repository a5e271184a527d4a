"""What was chosen after each query. Queries are kept as hashes, and not by user."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array
from sidflow.lib.counts.scores import Scores
from sidflow.lib.counts.trends import decayed
from sidflow.lib.digests import digests
from sidflow.lib.models.common.log import Log
from sidflow.lib.ragged import Ragged
from sidflow.lib.text import squashed

HALF_LIVES = 1, 4, 15, 60, np.inf  # days
CLICKS = tuple(f"clicks {days}" for days in HALF_LIVES)
SHARES = tuple(f"click share {days}" for days in HALF_LIVES)


def query_keys(queries: pa.Array) -> Array:
    """One for queries that differ only in their spaces."""
    return digests(squashed(pc.fill_null(queries, "")))


@dataclass(frozen=True)
class Clicks:
    keys: Array  # (pairs,) of the queries, sorted
    items: Array
    values: Array  # (pairs, CLICKS)

    @classmethod
    def of(cls, log: Log) -> Self:
        events = np.flatnonzero(log.queries >= 0)
        keys, numbers = np.unique(query_keys(log.texts), return_inverse=True)
        pairs, groups = np.unique(numbers[log.queries[events]] << 32 | log.items[events], return_inverse=True)
        columns = [decayed(groups, log.end - log.times[events], days, len(pairs)) for days in HALF_LIVES]
        return cls(keys[pairs >> 32], pairs & 0xFFFFFFFF, np.column_stack(columns).astype(np.float32))

    def scores(self, queries: pa.Array) -> tuple[Scores, dict[str, Array]]:
        """And (queries,) figures of each query as a whole."""
        keys = query_keys(queries)
        found = Ragged(self.items, *(np.searchsorted(self.keys, keys, side) for side in ("left", "right")))
        rows, places = found.places()
        clicks = self.values[places]
        totals = np.column_stack([np.bincount(rows, column, len(keys)) for column in clicks.T])
        values = np.column_stack([clicks, clicks / (totals[rows] + 0.1), np.log1p(clicks[:, -1])])
        edges = np.append(0, found.lengths.cumsum())
        scores = Scores((*CLICKS, *SHARES, "log clicks"), edges, self.items[places], values.astype(np.float32))
        return scores, {"asked lately": totals[:, 1], "asked": totals[:, -1]}
