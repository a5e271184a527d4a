"""What was chosen after each query. Queries are kept as hashes, and not by user."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array, numbered, order_by
from sidflow.lib.counts.scores import Scores
from sidflow.lib.digests import digests
from sidflow.lib.kernels import kernel
from sidflow.lib.models.common.log import Log
from sidflow.lib.text import squashed

HALF_LIVES = 1, 4, 15, 60, np.inf  # days
CLICKS = tuple(f"clicks {days}" for days in HALF_LIVES)
MOST_ITEMS = 256  # that are kept for one query
SHARES = tuple(f"click share {days}" for days in HALF_LIVES)


def query_keys(queries: pa.Array) -> Array:
    """One for queries that differ only in their spaces."""
    return digests(squashed(queries.fill_null("") if queries.null_count else queries))


@dataclass(frozen=True)
class Clicks:
    keys: Array  # (pairs,) of the queries, sorted; within one, its most chosen items come first
    items: Array  # (pairs,) places in `rows`
    values: Array  # (pairs, CLICKS)
    rows: Array  # of the catalog, or -1

    @classmethod
    def of(cls, log: Log, count: int) -> Self:
        """For a catalog of `count` items."""
        events = np.flatnonzero(log.queries >= 0)
        keys, numbers = np.unique(query_keys(log.texts), return_inverse=True)
        pairs, groups = numbered(numbers[log.queries[events]] * count + log.items[events])
        ages = (log.end - log.times[events]).astype(np.float32)
        columns = [np.bincount(groups, np.exp2(-np.minimum(ages / days, 100)), len(pairs)) for days in HALF_LIVES]
        values = np.column_stack(columns).astype(np.float32)
        queries = pairs // count
        order = order_by(-np.log(values.sum(1), dtype=np.float64))
        order = order[order_by(queries[order])]
        order = order[np.arange(len(order)) - np.searchsorted(queries, queries) < MOST_ITEMS]
        items = (pairs[order] % count).astype(np.int32)
        return cls(keys[queries[order]], items, values[order], np.arange(count))

    def scores(self, queries: pa.Array) -> tuple[Scores, dict[str, Array]]:
        """And (queries,) figures of each query as a whole."""
        asked = query_keys(queries)
        starts = self.keys.searchsorted(asked)
        stops = self.keys.searchsorted(asked, "right")
        edges, items, values, totals = _scores(starts, stops, self.items, self.values, self.rows)
        scores = Scores((*CLICKS, *SHARES, "log clicks"), edges, items, values)
        return scores, {"asked lately": totals[:, 1], "asked": totals[:, -1]}


@kernel
def _scores(starts: Array, stops: Array, items: Array, clicks: Array, rows: Array) -> tuple[Array, Array, Array, Array]:
    """The edges, items and values of `Scores`, and (queries, CLICKS) totals.

    starts, stops: (queries,) ranges of the pairs. The other arguments are as in `Clicks`.
    """
    kinds = clicks.shape[1]
    room = (stops - starts).sum()
    count = 0
    found = np.empty(room, np.int64)
    values = np.empty((room, 2 * kinds + 1), np.float32)
    edges = np.zeros(len(starts) + 1, np.int64)
    totals = np.zeros((len(starts), kinds))
    for query in range(len(starts)):
        for pair in range(starts[query], stops[query]):
            found[count] = rows[items[pair]]
            if found[count] >= 0:
                for kind in range(kinds):
                    values[count, kind] = clicks[pair, kind]
                    totals[query, kind] += clicks[pair, kind]
                count += 1
        edges[query + 1] = count
        for entry in range(edges[query], count):
            for kind in range(kinds):
                values[entry, kinds + kind] = values[entry, kind] / (totals[query, kind] + 0.1)
            values[entry, -1] = np.log1p(values[entry, kinds - 1])
    return edges, found[:count], values[:count], totals
