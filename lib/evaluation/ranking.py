"""Ranking metrics. Each takes the rank of every case's target (1 is best) and gives a value for every case."""

import numpy as np

from sidflow.lib.arrays import Array


def target_ranks(ranked: Array, targets: Array) -> Array:
    """Where each target stands in its row of (n, k) ranked items; infinity if it is absent or unknown (-1)."""
    found = (ranked == targets[:, None]) & (targets[:, None] >= 0)
    return np.where(found.any(axis=1), found.argmax(axis=1) + 1, np.inf)


def recall(ranks: Array, k: int) -> Array:
    return (ranks <= k).astype(np.float64)


def ndcg(ranks: Array, k: int) -> Array:
    return np.where(ranks <= k, 1 / np.log2(ranks + 1), 0)


def mean_by(values: Array, groups: Array) -> Array:
    """One mean for each group, such as a query with several relevant items."""
    _, numbers = np.unique(groups, return_inverse=True)
    return np.asarray(np.bincount(numbers, values) / np.bincount(numbers))


def mrr(ranks: Array, k: int) -> Array:
    return np.where(ranks <= k, 1 / ranks, 0)
