"""The items nearest to some vectors, by inner product."""

import numpy as np

from sidflow.lib.arrays import Array

COPIED_AT_ONCE = 1 << 13  # items


def nearest(queries: Array, items: Array, k: int, allowed: Array | None = None) -> tuple[Array, Array]:
    """(n, at most k) scores and rows of `items`, best first, among the (items,) `allowed`. The search is exact."""
    import faiss

    if allowed is not None:
        return nearest_among(queries, items, k, np.flatnonzero(allowed))
    k = min(k, len(items))
    if not k or not len(queries):
        return np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
    scores, rows = faiss.knn(queries, items, k, faiss.METRIC_INNER_PRODUCT)
    return scores, rows


def nearest_among(queries: Array, items: Array, k: int, among: Array) -> tuple[Array, Array]:
    """As `nearest`, among these distinct rows."""
    scores, rows = nearest(queries, items[:0], k)
    for start in range(0, len(among), COPIED_AT_ONCE):
        block = among[start : start + COPIED_AT_ONCE]
        found, places = nearest(queries, items[block], k)
        scores, rows = np.hstack([scores, found]), np.hstack([rows, block[places]])
        best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
        scores, rows = np.take_along_axis(scores, best, 1), np.take_along_axis(rows, best, 1)
    return scores, rows
