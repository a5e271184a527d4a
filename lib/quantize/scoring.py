"""The matrix product, and the shortlist of nearest centroids that the fit takes from it."""

from typing import Any

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.kernels import ZERO, kernel
from sidflow.lib.quantize.packing import FAR, Centroids, Rows
from sidflow.lib.quantize.simd import (
    LANES,
    TILE,
    lane_numbers,
    load,
    made_distinct,
    multiply_add,
    repeat,
    splat,
    store,
    to_float,
    total,
    where_less,
)

SHORTLIST = 8
RESCORED = 4  # the places of a shortlist that most passes bring up to date
TILE_ROWS = 6


@kernel
def new_scores(centroids: Centroids) -> Array:
    """Room for one block of scores: (rows, padded k + LANES).

    Large codebooks get more rows, to share each trip to the outer caches.
    """
    rows = TILE_ROWS * (1 if centroids.panels.nbytes <= 1 << 18 else 4)
    # The extra cache line keeps rows of a power-of-two length from sharing cache sets.
    stride = len(centroids.biases) + LANES
    memory = np.empty(rows * stride + LANES, np.float32)
    start = (LANES - np.int64(memory.ctypes.data) // 4 % LANES) % LANES
    return memory[start : start + rows * stride].reshape(rows, stride)


@kernel
def score_block(rows: Rows, start: int, stop: int, centroids: Centroids, first: int, last: int, scores: Array) -> None:
    """`scores[i - start, j] = bias[j] - 2 * row[i] . centroid[j]`, for the centroids from `first` to `last`.

    rows, centroids: n rows and k centroids
    scores: from `new_scores`, with at least `stop - start` rows; written
    """
    words = rows.words
    offsets = rows.offsets
    scales = rows.scales
    panels = centroids.panels
    stride = words.shape[1]
    depth = panels.shape[1]
    across = scores.shape[1]
    for column in range(first, last, TILE):
        for r0 in range(start, stop, TILE_ROWS):
            r1 = min(r0 + 1, stop - 1)
            r2 = min(r0 + 2, stop - 1)
            r3 = min(r0 + 3, stop - 1)
            r4 = min(r0 + 4, stop - 1)
            r5 = min(r0 + 5, stop - 1)
            s0 = repeat(offsets, r0, TILE)
            s1 = repeat(offsets, r1, TILE)
            s2 = repeat(offsets, r2, TILE)
            s3 = repeat(offsets, r3, TILE)
            s4 = repeat(offsets, r4, TILE)
            s5 = repeat(offsets, r5, TILE)
            for word in range(depth):
                panel = load(panels, column * depth + word * TILE, TILE)
                s0 = multiply_add(s0, panel, repeat(words, r0 * stride + word, TILE))
                s1 = multiply_add(s1, panel, repeat(words, r1 * stride + word, TILE))
                s2 = multiply_add(s2, panel, repeat(words, r2 * stride + word, TILE))
                s3 = multiply_add(s3, panel, repeat(words, r3 * stride + word, TILE))
                s4 = multiply_add(s4, panel, repeat(words, r4 * stride + word, TILE))
                s5 = multiply_add(s5, panel, repeat(words, r5 * stride + word, TILE))
            factor = load(centroids.factors, column, TILE)
            bias = load(centroids.biases, column, TILE)
            at = (r0 - start) * across + column
            store(scores, at, to_float(s0) * repeat(scales, r0, TILE) * factor + bias)
            store(scores, at + across, to_float(s1) * repeat(scales, r1, TILE) * factor + bias)
            store(scores, at + 2 * across, to_float(s2) * repeat(scales, r2, TILE) * factor + bias)
            store(scores, at + 3 * across, to_float(s3) * repeat(scales, r3, TILE) * factor + bias)
            store(scores, at + 4 * across, to_float(s4) * repeat(scales, r4, TILE) * factor + bias)
            store(scores, at + 5 * across, to_float(s5) * repeat(scales, r5, TILE) * factor + bias)


@kernel
def lane_minima(scores: Array, row: int, first: int, last: int) -> tuple[Any, Any]:
    """The least score in each lane of a row, and the centroid that has it. `scores` is from `new_scores`."""
    best = splat(FAR, LANES)
    where = splat(np.int32(first), LANES)
    for column in range(first, last, LANES):
        score = load(scores, row * scores.shape[1] + column, LANES)
        where = where_less(score, best, lane_numbers() + splat(np.int32(column), LANES), where)
        best = where_less(score, best, score, best)
    return best, where


@kernel
def search(start: int, stop: int, rows: Rows, centroids: Centroids, count: int, near: Array, costs: Array) -> None:
    """Fill each row's shortlist from all `count` centroids, nearest first.

    It holds the best of each lane: always the nearest centroid, and most of the next few.

    rows, centroids: n rows and k centroids
    near: (n, SHORTLIST), written
    costs: (n, SHORTLIST) squared distances plus prices, written; a list that is short of centroids ends with `FAR`
    """
    scores = new_scores(centroids)
    last = (count + TILE - 1) // TILE * TILE
    keys = np.empty(LANES, np.float32)
    minima = np.empty(LANES, np.float32)
    holders = np.empty(LANES, np.int32)
    ranks = np.empty(LANES, np.int32)
    order = np.zeros(LANES, np.uint32)
    one = splat(np.int32(1), LANES)
    for block in range(start, stop, len(scores)):
        end = min(block + len(scores), stop)
        score_block(rows, block, end, centroids, ZERO, last, scores)
        for row in range(block, end):
            best, where = lane_minima(scores, row - block, ZERO, last)
            key = made_distinct(best)
            store(keys, 0, key)
            store(minima, 0, best)
            store(holders, 0, where)
            rank = one - one
            for lane in range(LANES):
                rank = where_less(repeat(keys, lane, LANES), key, rank + one, rank)
            store(ranks, 0, rank)
            for lane in range(LANES):
                order[np.uint32(ranks[lane])] = lane
            norm = rows.norms[row]
            for place in range(SHORTLIST):
                near[row, place] = holders[order[place]]
                costs[row, place] = minima[order[place]] + norm


@kernel
def rescore(start: int, stop: int, rows: Rows, centroids: Centroids, places: int, near: Array, costs: Array) -> None:
    """Bring up to date the costs of the first `places` centroids of each shortlist.

    rows, centroids: n rows and k centroids
    near: (n, SHORTLIST)
    costs: (n, SHORTLIST), written
    """
    words = rows.words
    others = centroids.words
    stride = words.shape[1]
    zero = load(np.zeros(LANES, words.dtype), 0, LANES)
    for row in range(start, stop):
        offset = rows.offsets[row]
        scale = rows.scales[row]
        norm = rows.norms[row]
        for place in range(places):
            index = np.uint32(near[row, place])
            sums = zero
            for word in range(0, stride, LANES):
                centroid = load(others, index * stride + word, LANES)
                sums = multiply_add(sums, centroid, load(words, row * stride + word, LANES))
            product = np.float32(total(sums) + offset) * scale
            costs[row, place] = product * centroids.factors[index] + centroids.biases[index] + norm
