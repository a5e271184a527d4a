"""The schedule that fits one codebook.

The codebook grows by splitting, on a sample that grows with it. Then come a few passes over all rows. Most
of them rescore only each row's shortlist, which costs the same whatever the number of centroids.
"""

from itertools import count
from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.quantize.clusters import Clusters
from sidflow.lib.quantize.group import ProcessGroup
from sidflow.lib.quantize.packing import int8_suits
from sidflow.lib.quantize.prices import Balancer
from sidflow.lib.quantize.scoring import RESCORED
from sidflow.lib.quantize.shard import Shard
from sidflow.lib.quantize.splitting import grow, relocate
from sidflow.lib.quantize.vectors import Vectors

ROWS_PER_CENTROID = 12  # while the codebook grows
EAGERNESS = 2  # twice Hartigan's correction shakes rows out of shallow minima
MOMENTUM = 0.5
ROUNDING_SHARE = 0.01  # int8 is given up when its rounding is more than this share of the error


class Level(NamedTuple):
    centroids: Array  # (k, d) float32
    prices: Array  # (k,) float64


def growth_steps(size: int) -> list[int]:
    """The sizes that a codebook grows through.

    It doubles at first, then takes ever smaller steps, so that the last centroids go where they gain most.
    """
    sizes = [size]
    ratio = 1.3
    while sizes[-1] > 1:
        sizes.append(min(sizes[-1] - 1, int(np.ceil(sizes[-1] / ratio))))
        ratio = min(2, ratio * 1.1)
    return sizes[-2::-1]


class _Fit:
    def __init__(self, clusters: Clusters, seed: int, by_count: bool, warm: bool) -> None:
        self.clusters = clusters
        self.by_count = by_count
        self.least_saving = 0.02 if warm else 0.0  # after a warm start, moving a centroid changes published IDs
        self.well_placed = False  # whether a sample showed that moving centroids would gain nothing
        self.seeds = count(seed * 1000 + 1)

    def sample(self, rows_per_centroid: int) -> float:
        return min(1, rows_per_centroid * self.clusters.active / self.clusters.shard.group_rows)

    def grow(self) -> None:
        clusters = self.clusters
        share = self.sample(ROWS_PER_CENTROID)
        clusters.sweep(share, 1)
        for size in growth_steps(clusters.size):
            share = self.sample(ROWS_PER_CENTROID)
            clusters.sweep(share, 1, eagerness=EAGERNESS)
            grow(clusters, size, share, next(self.seeds), self.by_count)
        share = self.sample(2 * ROWS_PER_CENTROID)
        if share < 0.4:
            for places in 0, RESCORED, RESCORED:
                clusters.sweep(share, 4, places, EAGERNESS)
            self.well_placed = self.relocate(share, self.by_count) < 0.002

    def relocate(self, share: float, by_count: bool) -> float:
        """Rounds of merges and splits, which cost far less than a search, while they pay. Returns the share saved."""
        savings = [np.inf]
        while savings[-1] > (0.03 if by_count else 0.002) and len(savings) <= 6:
            savings.append(relocate(self.clusters, share, next(self.seeds), by_count, self.least_saving))
        return sum(savings[1:])

    def rounding_matters(self) -> bool:
        shard = self.clusters.shard
        return bool(shard.int8 and shard.rounding_error > ROUNDING_SHARE * self.clusters.mean_error())

    def finish(self) -> None:
        clusters = self.clusters
        for _ in range(2):
            clusters.sweep(1, 4, RESCORED, EAGERNESS)
        for _ in range(2):
            if self.well_placed or self.relocate(1, False) < 0.15:
                break
            clusters.sweep(1, 8, eagerness=EAGERNESS)
        schedule = (8, 0, EAGERNESS), (4, RESCORED, EAGERNESS), (4, RESCORED, EAGERNESS), (4, RESCORED, 1)
        for steps, places, eagerness in schedule:
            clusters.coast(MOMENTUM)
            clusters.sweep(1, steps, places, eagerness)
        clusters.coast(0)

    def finish_balanced(self, slack: float) -> None:
        clusters = self.clusters
        balancer = Balancer(self.clusters, slack)
        if not self.well_placed:
            self.relocate(1, self.by_count)
        schedule = (0, RESCORED, RESCORED) * (3 if balancer.fair >= 400 else 4)
        rates = np.linspace(0.02, 0.008, len(schedule) + 1)
        steps = int(np.clip(balancer.fair / 6, 4, 16))
        eagerness = float(np.clip(balancer.fair / 100, 1, 4))
        for number, places in enumerate(schedule):
            clusters.coast(MOMENTUM if number < len(schedule) - 2 else 0)
            balancer.sweep(steps // 2 if places else steps, rates[number : number + 2], places, eagerness)
        balancer.settle()


def _fit_shard(fit: _Fit, slack: float | None, start: Array | None) -> Level | None:
    """Run the schedule. Returns None as soon as int8's rounding proves to matter."""
    clusters = fit.clusters
    origin, unit = clusters.shard.frame
    if start is None:
        fit.grow()
    else:
        clusters.start_from((start - origin) / unit)
        clusters.sweep(1, 1, eagerness=0)
    clusters.sweep(1, 8, eagerness=EAGERNESS)
    if fit.rounding_matters():
        return None
    errors = clusters.errors()
    fit.well_placed &= errors.max() < 8 * errors.mean()  # the sample may have missed an outlier
    if slack is None or clusters.size == 1:
        fit.finish()
    else:
        fit.finish_balanced(slack)
    if fit.rounding_matters():
        return None
    centroids = clusters.means.astype(np.float64) * unit + origin
    return Level(centroids.astype(np.float32), clusters.prices.astype(np.float64) * unit**2)


def fit_level(
    vectors: Vectors,
    size: int,
    slack: float | None,
    seed: int,
    int8: bool,
    group: ProcessGroup,
    start: Array | None = None,
) -> Level:
    """Fit `size` centroids, from nothing or from `start`. With `slack`, prices even out their sizes."""
    clusters = Clusters(Shard(vectors, int8 and int8_suits(vectors.shape[1]), seed, group), size, group)
    by_count = slack is not None and slack < 0.5
    level = _fit_shard(_Fit(clusters, seed, by_count, warm=start is not None), slack, start)
    del clusters
    return level or fit_level(vectors, size, slack, seed, False, group, start)
