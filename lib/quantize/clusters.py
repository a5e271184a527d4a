"""The update rule: rows move between clusters a mini-batch at a time, and centroids are their exact means."""

from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.quantize.packing import FAR, Centroids, Rows, finish_centroid, new_centroids, pack_row
from sidflow.lib.quantize.scoring import SHORTLIST, rescore, search
from sidflow.lib.quantize.shard import Batch, Shard
from sidflow.lib.quantize.team import Team
from sidflow.lib.quantize.threads import in_parallel, kernel


class Totals(NamedTuple):
    """What one process's rows add to each cluster."""

    sums: Array  # (k, d) float64
    counts: Array  # (k,) float64
    errors: Array  # (k,) squared error, as the last sweep met it


@kernel
def _choose(start: int, stop: int, batch: Batch, places: int, weights: Array, prices: Array, labels: Array) -> None:
    near, costs = batch.near, batch.costs
    for row in range(start, stop):
        best, label, error, own = np.float32(np.inf), np.uint32(0), np.float32(0), batch.labels[row]
        for place in range(places):
            index = np.uint32(near[row, place])
            distance = max(costs[row, place] - prices[index], np.float32(0))
            cost = distance * weights[index, np.uint32(index == own)] + prices[index]
            better = (cost < best) & (distance < FAR / np.float32(2))
            best = cost if better else best
            label = index if better else label
            error = distance if better else error
        labels[row], batch.errors[row] = label, error


@kernel
def _move(first: int, last: int, batch: Batch, labels: Array, totals: Totals) -> None:
    """Each thread owns a range of clusters, so sums need no locks and do not depend on the thread count."""
    values, sums = batch.rows.values, totals.sums
    for row in range(len(labels)):
        old, new = batch.labels[row], labels[row]
        if first <= new < last:
            totals.errors[new] += batch.errors[row]
        if old != new:
            for cluster, sign in ((old, -1.0), (new, 1.0)):
                if first <= cluster < last:
                    totals.counts[cluster] += sign
                    scale = sign * batch.rows.scales[row]
                    for i in range(sums.shape[1]):
                        sums[cluster, i] += scale * values[row, i]


@kernel
def _refresh(
    first: int, last: int, sums: Array, counts: Array, lead: Array, means: Array, rows: Rows, packed: Centroids
) -> None:
    for cluster in range(first, last):
        if counts[cluster] > 0:
            inverse = 1 / counts[cluster]
            for i in range(means.shape[1]):
                means[cluster, i] = sums[cluster, i] * inverse + lead[cluster, i]
        pack_row(means[cluster], rows, cluster)
        finish_centroid(rows, cluster, packed)


class Clusters:
    """Room for `size` clusters, of which the first `active` are in use."""

    def __init__(self, shard: Shard, size: int, team: Team) -> None:
        self.shard, self.size, self.team = shard, size, team
        self.active = 1
        self.local = Totals(np.zeros((size, shard.width)), np.zeros(size), np.zeros(size))
        self.sums, self.counts = self.local.sums, self.local.counts
        self.means = np.zeros((size, shard.width), np.float32)
        self._lead = np.zeros_like(self.means)
        self._passed: Array | None = None
        self.prices = np.zeros(size, np.float32)
        self.packed, self._packed_rows = new_centroids(size, shard.width, shard.int8)
        self.refresh()

    def refresh(self) -> None:
        """Move every centroid to the mean of its rows, over the whole team."""
        active = self.active
        self.sums, self.counts = self.team.total(self.local.sums[:active]), self.team.total(self.local.counts[:active])
        arguments = self.sums, self.counts, self._lead, self.means, self._packed_rows, self.packed
        in_parallel(_refresh, active, 400 * self.sums.size, *arguments)
        self.set_prices(self.prices)

    def coast(self, momentum: float) -> None:
        """Set centroids ahead of their means, by a share of the way that the means have come since the last call.

        Large clusters creep in one direction for many passes, and this about doubles their pace.
        """
        means = self.means - self._lead
        self._lead[:] = 0 if self._passed is None else momentum * (means - self._passed)
        self._passed, self.means[:] = means, means + self._lead
        self.refresh()

    def set_prices(self, prices: Array) -> None:
        self.prices[:] = prices
        self.packed.biases[: self.active] = self._packed_rows.norms[: self.active] + self.prices[: self.active]

    def errors(self) -> Array:
        return self.team.total(self.local.errors[: self.active])

    def mean_error(self) -> float:
        return float(self.errors().sum() / self.counts.sum())

    def score(self, batch: Batch, places: int = 0) -> None:
        """Search all centroids for new shortlists, or with `places`, rescore that many of the old ones."""
        count, row_bytes = len(batch.labels), 4 * batch.rows.words.shape[1]
        if places:
            work = count * places * 16 * row_bytes
            in_parallel(rescore, count, work, batch.rows, self.packed, places, batch.near, batch.costs)
        else:
            work = count * (self.active + 64) * (row_bytes + 32)
            in_parallel(search, count, work, batch.rows, self.packed, self.active, batch.near, batch.costs)

    def choose(self, batch: Batch, places: int, eagerness: float) -> Array:
        """Score the batch, and pick for each row the cluster on its shortlist where it adds least to the error.

        A row pulls its own centroid towards itself, which makes plain k-means stall early. Hartigan's factors,
        n / (n - 1) to stay and n / (n + 1) to join, undo that; `eagerness` scales them, and 0 is Lloyd's rule.
        """
        self.score(batch, min(places, self.active))
        counts = np.maximum(self.counts, 1)
        weights = np.empty((self.active, 2), np.float32)
        weights[:, 0] = (counts / (counts + 1)) ** eagerness
        weights[:, 1] = (counts / np.maximum(counts - 1, 1)) ** eagerness
        labels = np.empty_like(batch.labels)
        places = min(places or SHORTLIST, self.active)
        in_parallel(_choose, len(labels), 4000 * len(labels), batch, places, weights, self.prices, labels)
        return labels

    def move(self, batch: Batch, labels: Array) -> None:
        moved = int(np.count_nonzero(labels != batch.labels))
        in_parallel(_move, self.active, 60 * moved * self.shard.width, batch, labels, self.local)
        batch.labels[:] = labels
        self.refresh()

    def sweep(self, share: float, steps: int, places: int = 0, eagerness: float = 1) -> None:
        """One pass over a share of the rows, in `steps` mini-batches."""
        self.local.errors[:] = 0
        for batch in self.shard.batches(share, steps):
            self.move(batch, self.choose(batch, places, eagerness))
