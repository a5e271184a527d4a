"""The items with the highest products with some queries: by an exact scan, or proposed by an index and then scored."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.index import exact
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.index.ivf import Effort, Ivf
from sidflow.lib.index.vectors import ItemVectors

PAIRS_AT_ONCE = 1 << 18
FEW_QUERIES = 4  # for which it is quicker to score the stored rows in place than to copy them for a matrix product
DEPTH = 10  # at which recall is measured
DEEP = 200  # items asked for, past which the scan grows in step with them
FILTERED = 2  # times the effort: a filter may leave only distant items, which the index sorts less well
MOST_RESCORED = 4096
QUERIES = 1000  # that an index is given to be tuned on
TUNING_SHARE = 0.6  # of the queries; the rest measure the result
TIE = 1e-6
UTMOST = Effort(1 << 40, MOST_RESCORED)


class Found(NamedTuple):
    scores: Array  # (queries, any), best first
    items: Array


def _best(vectors: ItemVectors, queries: Array, proposed: Array, k: int) -> Found:
    """Of (queries, any) `proposed` items."""
    rows = np.repeat(np.arange(len(queries)), proposed.shape[1])
    losses = -vectors.products(queries, rows, proposed.ravel()).reshape(proposed.shape)
    each = np.arange(len(queries))[:, None]
    if 2 * k < proposed.shape[1]:
        places = losses.argpartition(k, 1)[:, :k]
        losses = losses[each, places]
        proposed = proposed[each, places]
    places = losses.argsort(1)[:, :k]
    return Found(-losses[each, places], proposed[each, places])


@dataclass(frozen=True, eq=False)
class VectorSearch:
    vectors: ItemVectors
    ivf: Ivf | None = None
    effort: Effort = UTMOST

    def among(self, queries: Array, k: int, items: Array | None) -> Found:
        """Exactly, among these distinct items or all."""
        if len(queries) > FEW_QUERIES:
            return Found(*exact.nearest(queries, self.vectors, k, items))
        items = np.arange(self.vectors.shape[0]) if items is None else items
        return _best(self.vectors, queries, np.tile(items, (len(queries), 1)), k)

    def nearest(self, queries: Array, k: int, allowed: Allowed | None = None, hints: Array | None = None) -> Found:
        """(queries, k), or as many as are allowed. `hints` are (queries, any) allowed items or -1, to score as well.

        The items that share a query's words make good hints. They are often in lists that say nothing of those words.
        """
        times = 1 if allowed is None else FILTERED
        count = times * self.effort.rescored + max(0, k - DEPTH)
        scanned = times * self.effort.scanned * max(1, k // DEEP)
        if allowed is None:
            if self.ivf is None or count >= self.vectors.shape[0] or not len(queries):
                return self.among(queries, k, None)
        elif self.ivf is None or count >= allowed.count or not len(queries) or allowed.is_few:
            return self.among(queries, k, allowed.rows)
        parts = []
        step = max(1, PAIRS_AT_ONCE // count)
        for start in range(0, len(queries), step):
            some = np.ascontiguousarray(queries[start : start + step], np.float32)
            proposed = self.ivf.propose(some, count, scanned, allowed)
            if hints is not None:
                proposed = np.sort(np.hstack([proposed, hints[start : start + step]]), 1)
                proposed[:, 1:][proposed[:, 1:] == proposed[:, :-1]] = -1
            parts.append(_best(self.vectors, some, proposed, k))
        return parts[0] if len(parts) == 1 else Found(*map(np.concatenate, zip(*parts, strict=True)))


class Tuning(BaseModel):
    effort: Effort
    recall: float  # on queries that did not choose the effort


def recall(found: Array, best: Array) -> float:
    """From (queries, DEPTH) scores of a search and of the exact scan. An item that ties with the last one counts."""
    bar = best[:, -1:]
    return float((found >= bar - TIE * np.maximum(1, np.abs(bar))).mean())


def tune(vectors: ItemVectors, ivf: Ivf, queries: Array, target: float, hints: Array | None = None) -> Tuning:
    """The least effort that reaches the target, for a new index. Half the misses may be in lists not scanned."""
    best = VectorSearch(vectors).nearest(queries, DEPTH)
    cut = max(1, int(TUNING_SHARE * len(queries)))
    hinted = np.full((len(queries), 1), -1) if hints is None else hints
    depths = ivf.depths(queries, best.items) * (best.items[..., None] != hinted[:, None]).all(2)
    effort = Effort(int(np.quantile(depths[:cut], (1 + target) / 2, method="higher")), 4 * DEPTH)

    def measured(rows: slice) -> float:
        found = VectorSearch(vectors, ivf, effort).nearest(queries[rows], DEPTH, None, hinted[rows])
        return recall(found.scores, best.scores[rows])

    while effort.rescored < MOST_RESCORED and measured(slice(cut)) < target:
        effort = effort._replace(rescored=min(MOST_RESCORED, effort.rescored * 3 // 2))
    return Tuning(effort=effort, recall=measured(slice(min(cut, len(queries) - 1), None)))
