"""Beam search over the levels, in float64: better paths than the greedy one, and the runners-up."""

from collections.abc import Sequence

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.quantize.fit import Level

SCORES_AT_ONCE = 1 << 22


def _cheapest(costs: Array, count: int) -> Array:
    """The columns of each row's `count` least costs, in order; the lowest column wins a tie."""
    count = min(count, costs.shape[1])
    limit = np.partition(costs, count - 1, axis=1)[:, count - 1, None]
    below, ties = costs < limit, costs == limit
    wanted = below | (ties & (ties.cumsum(axis=1, dtype=np.int32) <= count - below.sum(axis=1, keepdims=True)))
    columns = np.nonzero(wanted)[1].reshape(len(costs), count)
    return np.take_along_axis(columns, np.take_along_axis(costs, columns, 1).argsort(axis=1, kind="stable"), 1)


def _search(x: Array, levels: Sequence[Level], width: int, keep: int) -> tuple[Array, Array]:
    rows = np.arange(len(x))[:, None]
    residuals = x.astype(np.float64)[:, None]
    paths, paid = np.empty((len(x), 1, 0), np.int32), np.zeros((len(x), 1))
    for number, level in enumerate(levels, 1):
        origin = level.centroids[0].astype(np.float64)  # a common offset would cancel the product's digits
        centroids, shifted = level.centroids - origin, residuals - origin
        costs = (shifted.reshape(-1, x.shape[1]) @ (-2 * centroids.T)).reshape(len(x), -1, len(centroids))
        costs += (centroids**2).sum(axis=1) + level.prices
        costs += ((shifted**2).sum(axis=2) + paid)[..., None]
        costs = costs.reshape(len(x), -1)
        best = _cheapest(costs, keep if number == len(levels) else width)
        parents, codes = np.divmod(best, len(centroids))
        paths = np.concatenate([paths[rows, parents], codes[..., None].astype(np.int32)], axis=2)
        paid = paid[rows, parents] + level.prices[codes]
        if number < len(levels):
            residuals = residuals[rows, parents] - level.centroids[codes]
    return paths, costs[rows, best]


def beam_search(x: Array, levels: Sequence[Level], width: int, keep: int = 1) -> tuple[Array, Array]:
    """Each row's `keep` cheapest paths, (n, keep, levels), and their costs: final squared error plus prices."""
    step = max(1, SCORES_AT_ONCE // (width * max(x.shape[1], *(len(level.prices) for level in levels))))
    paths, costs = zip(*(_search(x[at : at + step], levels, width, keep) for at in range(0, len(x), step)), strict=True)
    return np.concatenate(paths), np.concatenate(costs)
