"""The items nearest to some vectors, by inner product."""

import numpy as np

from sidflow.lib.arrays import Array


def nearest(queries: Array, items: Array, k: int) -> tuple[Array, Array]:
    """(n, k) scores and rows of `items`, best first. The search is exact."""
    import faiss

    k = min(k, len(items))
    if not k or not len(queries):
        return np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
    scores, rows = faiss.knn(queries, items, k, faiss.METRIC_INNER_PRODUCT)
    return scores, rows
