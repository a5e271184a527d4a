"""The update rule: rows move between clusters a mini-batch at a time, and centroids are their exact means."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.kernels import in_parallel, kernel
from sidflow.lib.quantize.group import ProcessGroup
from sidflow.lib.quantize.packing import FAR, Centroids, Rows, fetch_ahead, new_centroids, pack_centroid
from sidflow.lib.quantize.scoring import SHORTLIST, rescore, search
from sidflow.lib.quantize.shard import Batch, Shard


class Totals(NamedTuple):
    """What one process's rows add to each cluster."""

    sums: Array  # (k, d) float64
    counts: Array  # (k,) float64
    errors: Array  # (k,) squared error, as the last sweep met it
    stale: Array  # (k,) 1 where the sum has changed since the centroid was set


@kernel
def _choose(start: int, stop: int, batch: Batch, places: int, weights: Array, prices: Array, labels: Array) -> None:
    """Pick for each row the cheapest of the first `places` clusters on its shortlist.

    batch: n rows; `errors` is written
    weights: (k, 2) what a distance is multiplied by, to join a cluster and to stay in it
    prices: (k,)
    labels: (n,), written
    """
    near = batch.near
    costs = batch.costs
    for row in range(start, stop):
        best = np.float32(np.inf)
        label = np.uint32(0)
        error = np.float32(0)
        own = batch.labels[row]
        for place in range(places):
            index = np.uint32(near[row, place])
            distance = max(costs[row, place] - prices[index], np.float32(0))
            cost = distance * weights[index, np.uint32(index == own)] + prices[index]
            better = (cost < best) & (distance < FAR / np.float32(2))
            best = cost if better else best
            label = index if better else label
            error = distance if better else error
        labels[row] = label
        batch.errors[row] = error


@kernel
def _move(first: int, last: int, batch: Batch, labels: Array, totals: Totals) -> None:
    """Move rows from the sums of their old clusters to those of their new ones.

    Each thread owns a range of clusters, so sums need no locks and do not depend on the thread count.

    batch: n rows, with their old labels
    labels: (n,) the new ones
    totals: k clusters; `sums`, `counts` and `stale` are written
    """
    values = batch.rows.values
    words = batch.rows.words
    scales = batch.rows.scales
    sums = totals.sums
    olds = batch.labels
    movers = np.empty(len(labels) + 1, np.int32)
    count = 0
    for row in range(len(labels)):
        old = olds[row]
        new = labels[row]
        movers[count] = row
        count += (old != new) & (((first <= old) & (old < last)) | ((first <= new) & (new < last)))
    for at in range(count):
        fetch_ahead(words, movers, at, count)
        row = movers[at]
        for cluster, sign in ((olds[row], -1.0), (labels[row], 1.0)):
            if first <= cluster < last:
                totals.counts[cluster] += sign
                totals.stale[cluster] = 1
                scale = sign * scales[row]
                for i in range(sums.shape[1]):
                    sums[cluster, i] += scale * values[row, i]


@kernel
def _add_errors(labels: Array, errors: Array, totals: Array) -> None:
    """Add each row's error to its cluster's.

    labels, errors: (n,)
    totals: (k,), added to
    """
    for row in range(len(labels)):
        totals[np.uint32(labels[row])] += errors[row]


@kernel
def _refresh(
    start: int,
    stop: int,
    stale: Array,
    sums: Array,
    counts: Array,
    lead: Array,
    means: Array,
    rows: Rows,
    packed: Centroids,
) -> None:
    """Set the centroids of the `stale` clusters to their means plus their lead, and pack them.

    stale: (m,)
    sums: (m, d) for the stale clusters, or (k, d) for all
    counts, lead: (k,), (k, d)
    means: (k, d), written
    rows, packed: k centroids, as `new_centroids` gives them; written
    """
    for at in range(start, stop):
        cluster = stale[at]
        if counts[cluster] > 0:
            source = at if len(sums) == len(stale) else cluster
            inverse = 1 / counts[cluster]
            for i in range(means.shape[1]):
                means[cluster, i] = sums[source, i] * inverse + lead[cluster, i]
        pack_centroid(means[cluster], rows, cluster, packed)


@kernel
def _lead(first: int, last: int, means: Array, passed: Array, lead: Array, momentum: float) -> None:
    """Set each centroid ahead of its mean, by `momentum` times the mean's last move.

    means: (k, d) the centroids, lead included; updated
    passed: (k, d) the means at the last call; updated
    lead: (k, d), updated
    """
    for cluster in range(first, last):
        for i in range(means.shape[1]):
            mean = means[cluster, i] - lead[cluster, i]
            lead[cluster, i] = np.float32(momentum) * (mean - passed[cluster, i])
            passed[cluster, i] = mean
            means[cluster, i] = mean + lead[cluster, i]


class Clusters:
    """Room for `size` clusters, of which the first `active` are in use."""

    def __init__(self, shard: Shard, size: int, group: ProcessGroup) -> None:
        self.shard = shard
        self.size = size
        self.group = group
        self.active = 1
        self.local = Totals(np.zeros((size, shard.width)), *np.zeros((3, size)))
        self.means = np.zeros((size, shard.width), np.float32)
        self._lead, self._passed = np.zeros((2, size, shard.width), np.float32)
        self._leading = self._passed_once = False
        self.prices = np.zeros(size, np.float32)
        self.packed, self._packed_rows = new_centroids(size, shard.width, shard.int8)
        self.refresh(everything=True)

    def refresh(self, everything: bool = False) -> None:
        """Move the centroids whose rows have changed to their means, over the whole group."""
        local = self.local
        active = self.active
        self.counts, marks = self.group.total(np.stack([local.counts[:active], local.stale[:active]]))
        stale = np.arange(active) if everything else np.flatnonzero(marks)
        local.stale[:] = 0
        sums = local.sums[:active] if self.group.size == 1 else self.group.total(local.sums[stale])
        arguments = stale, sums, self.counts, self._lead, self.means, self._packed_rows, self.packed
        in_parallel(_refresh, len(stale), 200 * len(stale) * self.shard.width, *arguments)
        self.set_prices(self.prices)

    def start_from(self, centroids: Array) -> None:
        self.active = self.size
        self.means[:] = centroids
        self.refresh(everything=True)

    def coast(self, momentum: float) -> None:
        """Set centroids ahead of their means, by a share of the way that the means have come since the last call.

        Large clusters creep in one direction for many passes, and this about doubles their pace.
        """
        if momentum or self._leading:
            pace = float(momentum) if self._passed_once else 0.0
            in_parallel(_lead, self.size, 200 * self.means.size, self.means, self._passed, self._lead, pace)
            self._passed_once = True
            self._leading = bool(momentum)
            self.refresh(everything=True)

    def set_prices(self, prices: Array) -> None:
        self.prices[:] = prices
        self.packed.biases[: self.active] = self._packed_rows.norms[: self.active] + self.prices[: self.active]

    def errors(self) -> Array:
        return self.group.total(self.local.errors[: self.active])

    def mean_error(self) -> float:
        return float(self.errors().sum() / self.counts.sum())

    def score(self, batch: Batch, places: int = 0, then: Callable[[int, int], None] | None = None) -> None:
        """Search all centroids for new shortlists, or with `places`, rescore that many of the old ones.

        `then` goes on with each thread's rows, while they are in its cache.
        """
        count = len(batch.labels)
        row_bytes = 4 * batch.rows.words.shape[1]

        def score(start: int, stop: int) -> None:
            if places:
                rescore(start, stop, batch.rows, self.packed, places, batch.near, batch.costs)
            else:
                search(start, stop, batch.rows, self.packed, self.active, batch.near, batch.costs)
            if then:
                then(start, stop)

        in_parallel(score, count, count * (16 * places or self.active + 64) * (row_bytes + 64))

    def choose(self, batch: Batch, places: int, eagerness: float) -> Array:
        """Score the batch, and pick for each row the cluster on its shortlist where it adds least to the error.

        A row pulls its own centroid towards itself, which makes plain k-means stall early. Hartigan's factors,
        n / (n - 1) to stay and n / (n + 1) to join, undo that. `eagerness` 0 is Lloyd's rule, 1 is Hartigan's,
        and more overdoes it, though never by so much that a small cluster would draw in rows from afar.
        """
        counts = np.maximum(self.counts, 1)
        power = np.minimum(eagerness, 1 + counts / 10)
        weights = np.empty((self.active, 2), np.float32)
        weights[:, 0] = (counts / (counts + 1)) ** power
        weights[:, 1] = (counts / np.maximum(counts - 1, 1)) ** power
        labels = np.empty_like(batch.labels)
        listed = min(places or SHORTLIST, self.active)
        self.score(
            batch, min(places, self.active), lambda a, b: _choose(a, b, batch, listed, weights, self.prices, labels)
        )
        _add_errors(labels, batch.errors, self.local.errors)
        return labels

    def relabel(self, batch: Batch, labels: Array) -> None:
        """Move rows between the sums. `refresh` then moves the centroids."""
        moved = int(np.count_nonzero(labels != batch.labels))
        in_parallel(_move, self.active, 100 * moved * (self.shard.width + 32), batch, labels, self.local)
        batch.labels[:] = labels

    def sweep(self, share: float, steps: int, places: int = 0, eagerness: float = 1) -> None:
        """One pass over a share of the rows, in `steps` mini-batches."""
        self.local.errors[:] = 0
        for batch in self.shard.batches(share, steps):
            self.relabel(batch, self.choose(batch, places, eagerness))
            self.refresh()
