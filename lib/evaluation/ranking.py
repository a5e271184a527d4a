"""Ranking metrics. Most take the rank of every case's target (1 is best) and give a value for every case."""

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


def ndcg_of_hits(hits: Array, targets: Array, k: int) -> Array:
    """`ndcg` for cases with several targets. `hits` (n, m) marks them in each ranking; `targets` (n,) counts them."""
    gains = ndcg(np.arange(1, k + 1), k)
    ideal = gains.cumsum()[np.minimum(k, targets) - 1]
    return np.asarray(hits[:, :k] @ gains[: hits.shape[1]] / ideal)


def mrr(ranks: Array, k: int) -> Array:
    return np.where(ranks <= k, 1 / ranks, 0)


def figures_of_hits(hits: Array, targets: Array, k: int) -> dict[str, Array]:
    """`ndcg`, `recall` and `mrr` at `k`, each (n,). The arguments are those of `ndcg_of_hits`."""
    first = np.where(hits.any(1), hits.argmax(1) + 1, np.inf) if hits.size else np.full(len(hits), np.inf)
    return {"ndcg": ndcg_of_hits(hits, targets, k), "recall": hits[:, :k].sum(1) / targets, "mrr": mrr(first, k)}
