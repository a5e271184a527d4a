"""The items nearest to some vectors, by inner product."""

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.index.vectors import ItemVectors

QUERIES_AT_ONCE = 512
ITEMS_AT_ONCE = 4096


def nearest(queries: Array, items: Array | ItemVectors, k: int, among: Array | None = None) -> tuple[Array, Array]:
    """(n, at most k) scores and rows of `items`, best first, among these distinct rows or all. The search is exact.

    `faiss.knn` would scan the items once for each query, unless there are hundreds of them.
    """
    import faiss

    count = items.shape[0] if among is None else len(among)
    k = min(k, count)
    if not k or not len(queries):
        return np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
    best = faiss.ResultHeap(len(queries), k, keep_max=True)
    for start in range(0, count, ITEMS_AT_ONCE):
        stop = min(count, start + ITEMS_AT_ONCE)
        rows = np.arange(start, stop) if among is None else among[start:stop]
        block = items[start:stop] if among is None else items[rows]
        for first in range(0, len(queries), QUERIES_AT_ONCE):
            scores = queries[first : first + QUERIES_AT_ONCE] @ block.T
            best.add_result_subset(first + np.arange(len(scores)), scores, rows)
    best.finalize()
    return best.D, best.I
