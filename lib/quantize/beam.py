"""Beam search over the levels, in float64: better paths than the greedy one, and the runners-up."""

from collections.abc import Sequence

import numpy as np

from sidflow.lib.arrays import Array

SCORES_AT_ONCE = 1 << 22


def _cheapest(costs: Array, count: int) -> Array:
    """The columns of each row's `count` least costs, in order; the lowest column wins a tie."""
    count = min(count, costs.shape[1])
    limit = np.partition(costs, count - 1, axis=1)[:, count - 1, None]
    below = costs < limit
    ties = costs == limit
    wanted = below | (ties & (ties.cumsum(axis=1, dtype=np.int32) <= count - below.sum(axis=1, keepdims=True)))
    columns = np.nonzero(wanted)[1].reshape(len(costs), count)
    return np.take_along_axis(columns, np.take_along_axis(costs, columns, 1).argsort(axis=1, kind="stable"), 1)


def _search(x: Array, codebooks: Sequence[Array], width: int, keep: int) -> tuple[Array, Array]:
    rows = np.arange(len(x))[:, None]
    residuals = x.astype(np.float64)[:, None]
    paths = np.empty((len(x), 1, 0), np.int32)
    for level, codebook in enumerate(codebooks, 1):
        origin = codebook[0].astype(np.float64)  # a common offset would cancel the product's digits
        centroids = codebook - origin
        shifted = residuals - origin
        errors = (shifted.reshape(-1, x.shape[1]) @ (-2 * centroids.T)).reshape(len(x), -1, len(centroids))
        errors += (centroids**2).sum(axis=1)
        errors += (shifted**2).sum(axis=2, keepdims=True)
        errors = errors.reshape(len(x), -1)
        best = _cheapest(errors, keep if level == len(codebooks) else width)
        parents, codes = np.divmod(best, len(centroids))
        paths = np.concatenate([paths[rows, parents], codes[..., None].astype(np.int32)], axis=2)
        if level < len(codebooks):
            residuals = residuals[rows, parents] - codebook[codes]
    return paths, errors[rows, best]


def beam_search(x: Array, codebooks: Sequence[Array], width: int, keep: int = 1) -> tuple[Array, Array]:
    """Each row's `keep` nearest paths, (n, keep, levels), and their squared errors."""
    step = max(1, SCORES_AT_ONCE // (width * max(x.shape[1], *map(len, codebooks))))
    found = [_search(x[at : at + step], codebooks, width, keep) for at in range(0, len(x), step)]
    return np.concatenate([paths for paths, _ in found]), np.concatenate([errors for _, errors in found])
