"""Balancing: a price on each centroid, added to its distance, raised or lowered until sizes are even.

While centroids move, prices follow the sizes in each mini-batch. Then, with the centroids frozen, they are
tuned on the stored shortlists, where a step costs eight additions a row and no matrix product.
"""

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.kernels import in_parallel, kernel
from sidflow.lib.quantize.clusters import Clusters
from sidflow.lib.quantize.packing import FAR, Centroids
from sidflow.lib.quantize.scoring import RESCORED, SHORTLIST, new_scores, score_block
from sidflow.lib.quantize.shard import Batch, Frame
from sidflow.lib.quantize.simd import LANES, TILE, lanes_not_above, load, splat, store, where_less

GAPS = 8
LEEWAY = 1.25  # how far outside the band a cluster may stray while its centroid moves


@kernel
def _hold_back(old: Array, new: Array, may_lose: Array, may_gain: Array) -> None:
    """Undo the moves that would take a cluster past its allowance.

    old: (n,) labels
    new: (n,) labels, updated
    may_lose, may_gain: (k,) in rows, updated
    """
    for row in range(len(old)):
        if old[row] != new[row]:
            if may_lose[old[row]] < 1 or may_gain[new[row]] < 1:
                new[row] = old[row]
            else:
                may_lose[old[row]] -= 1
                may_gain[old[row]] += 1
                may_lose[new[row]] += 1
                may_gain[new[row]] -= 1


@kernel
def _cheapest(start: int, stop: int, near: Array, costs: Array, changes: Array, labels: Array) -> None:
    """Pick the cheapest centroid on each row's shortlist, after a change of prices.

    near, costs: (n, SHORTLIST)
    changes: (k,)
    labels: (n,), written
    """
    for row in range(start, stop):
        best = np.float32(np.inf)
        label = np.int32(0)
        for place in range(SHORTLIST):
            cost = costs[row, place] + changes[np.uint32(near[row, place])]
            label = near[row, place] if cost < best else label
            best = cost if cost < best else best
        labels[row] = label


@kernel
def _least_gaps(first: int, last: int, batch: Batch, sample: int, centroids: Centroids, gaps: Array) -> None:
    """Find the smallest amounts by which centroids lose rows whose shortlists lack them.

    first, last: in tiles of centroids
    batch: at least `sample` rows
    gaps: (GAPS, padded k) in rising order, updated
    """
    scores = new_scores(centroids)
    first = first * TILE
    last = last * TILE
    for block in range(0, sample, len(scores)):
        end = min(block + len(scores), sample)
        score_block(batch.rows, block, end, centroids, first, last, scores)
        for row in range(block, end):
            for place in range(SHORTLIST):
                scores[row - block, batch.near[row, place]] = FAR
            winning = splat(batch.costs[row, 0] - batch.rows.norms[row], LANES)
            for column in range(first, last, LANES):
                gap = load(scores, (row - block) * scores.shape[1] + column, LANES) - winning
                if lanes_not_above(gap, load(gaps, (GAPS - 1) * gaps.shape[1] + column, LANES)):
                    for rank in range(GAPS):
                        held = load(gaps, rank * gaps.shape[1] + column, LANES)
                        store(gaps, rank * gaps.shape[1] + column, where_less(gap, held, gap, held))
                        gap = where_less(gap, held, held, gap)


@kernel
def _precise_costs(
    start: int, stop: int, block: Array, frame: Frame, places: Array, means: Array, prices: Array, whole: Batch
) -> None:
    """Work out the first `RESCORED` costs of each shortlist again, from the original vectors.

    block: (n, d)
    places: (n,) the rows' places in `whole`
    means, prices: (k, d), (k,)
    whole: all the shard's rows; `costs` is written
    """
    vector = np.empty(block.shape[1], np.float32)
    origin = frame.origin
    inverse = 1 / frame.unit
    near = whole.near
    costs = whole.costs
    for row in range(start, stop):
        for i in range(len(vector)):
            vector[i] = (block[row, i] - origin[i]) * inverse
        for place in range(RESCORED):
            if costs[places[row], place] < FAR / 2:
                index = near[places[row], place]
                distance = np.float32(0)
                for i in range(len(vector)):
                    distance += (vector[i] - means[index, i]) * (vector[i] - means[index, i])
                costs[places[row], place] = distance + prices[index]


class Balancer:
    """Brings every cluster's size to within `slack` (a share) of the mean."""

    def __init__(self, clusters: Clusters, slack: float) -> None:
        self.clusters = clusters
        self.slack = slack
        self.fair = clusters.shard.group_rows / clusters.size

    def _excess(self, sizes: Array, prices: Array) -> Array:
        """Rows too many or too few, as a share of the mean. A priced cluster belongs on the edge of the band."""
        relative = sizes / sizes.mean() - 1 if sizes.any() else np.zeros(len(sizes))
        allowed = np.where(prices == 0, np.clip(relative, -self.slack, self.slack), np.sign(prices) * self.slack)
        return np.asarray(relative - allowed)

    def _imbalance(self, excess: Array) -> float:
        """The typical excess. Within a band it is the root mean square, as a mean would hide the few with any."""
        return float(np.sqrt(np.mean(excess**2)) if self.slack else np.abs(excess).mean())

    def _moved(self, prices: Array, changes: Array) -> Array:
        moved = (prices + changes).astype(np.float32)
        return np.where((moved * prices < 0) & (self.slack > 0), np.float32(0), moved)

    def _usual_error(self) -> float:
        errors = self.clusters.errors() / np.maximum(self.clusters.counts, 1)
        return float(np.median(errors[errors > 0])) if errors.any() else 0.0

    def sweep(self, steps: int, rates: Array, places: int, eagerness: float) -> None:
        """A pass over all rows, with a price rate that goes from `rates[0]` to `rates[1]`.

        Sizes are held near the band: a centroid with few rows jumps about, and its price then means nothing.
        """
        clusters = self.clusters
        scale = self._usual_error()
        members = self.clusters.group.size
        least = self.fair * max(1 - self.slack, 0) / LEEWAY
        most = self.fair * (1 + self.slack) * LEEWAY + members
        clusters.local.errors[:] = 0
        for step, batch in enumerate(clusters.shard.batches(1, steps)):
            labels = clusters.choose(batch, places, eagerness)
            wishes = clusters.group.total(np.bincount(labels, minlength=clusters.size))
            _hold_back(batch.labels, labels, (clusters.counts - least) / members, (most - clusters.counts) / members)
            excess = np.clip(self._excess(wishes, clusters.prices), -1, 3)
            clusters.prices[:] = self._moved(clusters.prices, np.interp(step, (0, steps), rates) * scale * excess)
            clusters.relabel(batch, labels)
            clusters.refresh()

    def _sizes(self, changes: Array) -> Array:
        sizes = np.zeros(self.clusters.size)
        for batch in self.clusters.shard.batches():
            labels = np.empty_like(batch.labels)
            in_parallel(_cheapest, len(labels), 2000 * len(labels), batch.near, batch.costs, changes, labels)
            sizes += np.bincount(labels, minlength=len(sizes))
        return self.clusters.group.total(sizes)

    def _mean_by_cluster(self, clusters: Array, values: Array) -> Array:
        """Each cluster's mean absolute value, over the group. A cluster with no value gets the usual error."""
        size = self.clusters.size
        group = self.clusters.group
        usable = values < FAR / 2
        sums = group.total(np.bincount(clusters[usable], np.abs(values[usable]), size).astype(np.float64))
        counts = group.total(np.bincount(clusters[usable], minlength=size))
        return np.where(counts > 0, sums / np.maximum(counts, 1), self._usual_error())

    def _reach(self, excess: Array) -> tuple[Array, Array]:
        """How far each price may fall and rise while the shortlists still tell what would happen.

        A fall may win unseen rows for half of the cluster's lack. Beyond that, an outlying centroid that is on
        no shortlist could take every row at once.
        """
        clusters = self.clusters
        everyone = np.arange(self.clusters.size)
        batch = next(clusters.shard.batches())
        sample = min(len(batch.labels), 4 * GAPS * clusters.size)
        gaps = np.full((GAPS, len(clusters.packed.biases)), FAR)
        work = sample * clusters.packed.panels.nbytes
        in_parallel(_least_gaps, len(clusters.packed.panels), work, batch, sample, clusters.packed, gaps)
        ranks = np.clip(-excess / 2 * sample / clusters.size - 1, 0, GAPS - 1).astype(int)
        near = batch.near[:sample]
        costs = batch.costs[:sample]
        leads = costs[:, 1] - costs[:, 0]
        return self._mean_by_cluster(everyone, gaps[ranks, everyone]), self._mean_by_cluster(near[:, 0], leads)

    def _search(self, precise: bool) -> Array:
        """Make new shortlists, and return each cluster's excess. `precise` uses the original vectors for costs."""
        clusters = self.clusters
        shard = self.clusters.shard
        for batch in shard.batches():
            clusters.score(batch)
        if precise:
            for _, block, places in shard.source():
                arguments = block, shard.frame, places, clusters.means, clusters.prices, shard.whole
                in_parallel(_precise_costs, len(block), 400 * block.size, *arguments)
        return self._excess(self._sizes(np.zeros_like(clusters.prices)), clusters.prices)

    def _tune(self, excess: Array, steps: int, tolerance: float, trust: float) -> None:
        """Adjust the prices on the stored shortlists.

        Each price has its own rate, which grows while its cluster errs to one side and halves on overshoot.
        """
        fall, rise = self._reach(excess)
        rise *= trust
        start = prices = best = self.clusters.prices.copy()
        rates = np.where(excess < 0, np.minimum(fall, 4 * rise), rise) / 2
        least = self._imbalance(excess)
        for _ in range(steps):
            prices = self._moved(prices, rates * np.clip(excess, -1, 1))
            prices = np.clip(prices, start - fall, start + rise).astype(np.float32)
            previous = excess
            excess = self._excess(self._sizes(prices - start), prices)
            if self._imbalance(excess) <= 1.02 * least:
                best = prices
                least = min(least, self._imbalance(excess))
            if least <= tolerance:
                break
            rates *= np.where(excess * previous < 0, 0.5, np.where(excess * previous > 0, 1.5, 1))
        self.clusters.set_prices(best)

    def settle(self, rounds: int = 12) -> None:
        """With the centroids frozen, tune and search in turn, until sizes are even or nothing more helps."""
        clusters = self.clusters
        tolerance = max(0.008, 0.5 / self.fair)
        precise = clusters.shard.int8 and self.fair < 256  # in small clusters, every misjudged row shows
        best = clusters.prices.copy()
        least = np.inf
        failures = 0
        for _ in range(rounds):
            # The original vectors cost more to read, and help only once the rest of the imbalance is gone.
            excess = self._search(precise and least < 0.08)
            imbalance = self._imbalance(excess)
            failures = 0 if imbalance < 0.95 * least else failures + 1
            if imbalance < least:
                best = clusters.prices.copy()
                least = imbalance
            if imbalance <= tolerance or failures == 3:
                break
            self._tune(excess, 12, tolerance, 0.5**failures)
            if imbalance <= 2 * tolerance:  # the step was short, so the shortlists told the truth
                return
        clusters.set_prices(best)
