"""Exact codes at low-precision speed.

A code is the arg-min, in float64, of squared distance plus price; the lowest index wins a tie. The fast product
scores every centroid, a proven bound on its rounding rules most of them out, and float64 judges the rest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from sidflow.lib.arrays import Array
from sidflow.lib.kernels import ZERO, in_parallel, kernel
from sidflow.lib.quantize.fit import Level
from sidflow.lib.quantize.packing import (
    Centroids,
    Rows,
    int8_suits,
    new_centroids,
    new_rows,
    pack_centroid,
    pack_row,
    round_up,
)
from sidflow.lib.quantize.scoring import lane_minima, new_scores, score_block
from sidflow.lib.quantize.simd import LANES, TILE, lanes_not_above, load, smallest, splat, store

EPSILON = 2.0**-23


class Codebooks(NamedTuple):
    """All levels end to end, each padded to whole tiles. Packed values are `(centroid - origin) / unit`."""

    starts: Array  # (levels,)
    sizes: Array  # (levels,)
    origins: Array  # (levels, d)
    units: Array  # (levels,)
    centroids: Array  # (total, d)
    prices: Array  # (total,)
    packed: Centroids  # biases are lowered by `allowances`
    lengths: Array  # (total,) twice the length: the score's error for each unit of a row's rounding
    roundings: Array  # (total,) twice the rounding: the score's error for each unit of a row's length
    allowances: Array  # (total,) the error of the bias itself
    normalise: bool


@kernel
def _pack_centroids(start: int, stop: int, book: Codebooks, level: int, rows: Rows) -> None:
    """Pack a level's centroids, and bound the rounding of their scores.

    book: `packed`, `lengths`, `roundings` and `allowances` are written
    rows: the words of `book.packed`, as `new_centroids` gives them; written
    """
    width = book.centroids.shape[1]
    unit = book.units[level]
    vector = np.empty(width, np.float32)
    # float32 rounding in packing and in the last steps of a score, and on the float path, in every addition
    relative = EPSILON * (8 + (width if rows.values.itemsize == 4 else 0))
    for index in range(book.starts[level] + start, book.starts[level] + stop):
        norm = 0.0
        for i in range(width):
            value = (book.centroids[index, i] - book.origins[level, i]) / unit
            vector[i] = value
            norm += value * value
        lost = pack_centroid(vector, rows, index, book.packed)
        rounding = np.sqrt(lost) * (1 + width * EPSILON) + relative * np.sqrt(norm)
        price = book.prices[index] / unit**2
        book.lengths[index] = 2 * np.sqrt(norm)
        book.roundings[index] = 2 * rounding
        book.allowances[index] = 8 * EPSILON * (norm + abs(price)) + 1e-30
        book.packed.biases[index] = norm + price - book.allowances[index]


def pack_codebooks(levels: Sequence[Level], int8: bool, normalise: bool) -> Codebooks:
    width = levels[0].centroids.shape[1]
    sizes = np.array([len(level.centroids) for level in levels])
    *starts, total = np.cumsum([0] + [round_up(size, TILE) for size in sizes]).tolist()
    packed, rows = new_centroids(total, width, int8 and int8_suits(width))
    book = Codebooks(
        np.array(starts),
        sizes,
        np.zeros((len(levels), width)),
        np.ones(len(levels)),
        np.zeros((total, width), np.float32),
        np.zeros(total),
        packed,
        np.zeros(total, np.float32),
        np.zeros(total, np.float32),
        np.zeros(total, np.float32),
        normalise,
    )
    for number, (level, start, size) in enumerate(zip(levels, starts, sizes, strict=True)):
        book.centroids[start : start + size], book.prices[start : start + size] = level
        sample = np.sort(level.centroids[:: max(1, size // 64)], axis=0)
        book.origins[number] = sample[len(sample) // 2]
        extent = max(float(level.centroids.max()) - float(level.centroids.min()), np.abs(level.prices).max() ** 0.5)
        book.units[number] = 2.0 ** np.round(np.log2(extent or 1))
        in_parallel(_pack_centroids, size, 400 * level.centroids.size, book, number, rows)
    return book


@kernel
def _cost(residuals: Array, row: int, centroids: Array, prices: Array, index: int) -> float:
    """A row's squared distance from a centroid, plus its price, in float64.

    residuals: (n, d)
    centroids, prices: (total, d), (total,)
    """
    distance = 0.0
    for i in range(residuals.shape[1]):
        gap = residuals[row, i] - centroids[index, i]
        distance += gap * gap
    return distance + prices[index]  # type: ignore[no-any-return]


@kernel
def _encode(
    start: int, stop: int, x: Array, book: Codebooks, spare: Rows, known: int, codes: Array, errors: Array, out: Array
) -> None:
    """Find the exact codes of some rows, from level `known` on.

    x: (n, d)
    spare: only lends its types to the rows packed here
    codes: (n, levels), read before `known` and written from there on
    errors: (n, levels) squared, after each level; written
    out: (n, d) the last residuals, written unless it is empty
    """
    width = x.shape[1]
    centroids = book.centroids
    prices = book.prices
    lengths = book.lengths
    roundings = book.roundings
    origins = book.origins
    scores = new_scores(book.packed)
    size, across = scores.shape
    words = np.zeros((size, spare.words.shape[1]), spare.words.dtype)
    empty = np.zeros(size, np.float32)
    rows = Rows(words, words.view(spare.values.dtype), empty, np.zeros(size, words.dtype), empty.copy())
    residuals = np.empty((size, width))
    vector = np.empty(width, np.float32)
    lost = np.empty(size, np.float32)
    holders = np.empty(LANES, np.int32)
    candidates = np.empty(across, np.int64)
    for block in range(start, stop, size):
        count = min(size, stop - block)
        for row in range(count):
            for i in range(width):
                residuals[row, i] = x[block + row, i]
        for level in range(len(book.sizes)):
            first = book.starts[level]
            end = book.starts[level] + book.sizes[level]
            inverse = 1 / book.units[level]
            last = (end + TILE - 1) // TILE * TILE
            if level >= known:
                for row in range(count):
                    for i in range(width):
                        vector[i] = (residuals[row, i] - origins[level, i]) * inverse
                    lost[row] = pack_row(vector, rows, row)
                score_block(rows, ZERO, count, book.packed, first, last, scores)
            for row in range(count):
                if level >= known:
                    length = np.float32(np.sqrt(rows.norms[row]) * (1 + width * EPSILON) + 1e-15)
                    rounding = np.float32(np.sqrt(lost[row]) * (1 + width * EPSILON) + 8 * EPSILON * length)
                    best, where = lane_minima(scores, row, first, last)
                    store(holders, 0, where)
                    leader = holders[trailing_zeros(lanes_not_above(best, splat(smallest(best), LANES))) % LANES]
                    slack = rounding * lengths[leader] + length * roundings[leader] + 2 * book.allowances[leader]
                    # Far from every centroid, float64 itself cannot tell them apart, and its ties decide.
                    ceiling = np.float32(scores[row, leader] + slack + width * 1e-15 * length * length)
                    ceilings = splat(ceiling if length < 1e15 else np.float32(np.inf), LANES)
                    found = 0
                    for column in range(first, last, LANES):
                        floor = load(scores, row * across + column, LANES)
                        floor = floor - splat(rounding, LANES) * load(lengths, column, LANES)
                        floor = floor - splat(length, LANES) * load(roundings, column, LANES)
                        lanes = lanes_not_above(floor, ceilings)
                        while lanes:
                            candidates[found] = column + trailing_zeros(lanes)
                            found += candidates[found] < end
                            lanes &= lanes - 1
                    winner = candidates[0] if found else first
                    least = np.inf
                    for place in range(found if found > 1 else 0):
                        cost = _cost(residuals, row, centroids, prices, candidates[place])
                        if cost < least:
                            winner = candidates[place]
                            least = cost
                    codes[block + row, level] = winner - first
                index = first + codes[block + row, level]
                error = 0.0
                for i in range(width):
                    residuals[row, i] -= centroids[index, i]
                    error += residuals[row, i] * residuals[row, i]
                errors[block + row, level] = error
                if book.normalise and error > 0:
                    for i in range(width):
                        residuals[row, i] /= np.sqrt(error)
        for row in range(count if len(out) else 0):
            for i in range(width):
                out[block + row, i] = residuals[row, i]


def encode_block(x: Array, book: Codebooks, codes: Array, known: int = 0, residuals: Array | None = None) -> Array:
    """Fill the columns of `codes` from `known` on. Returns the (n, levels) squared errors."""
    errors = np.empty((len(x), len(book.sizes)))
    spare = new_rows(1, x.shape[1], book.packed.words.dtype == np.int32)
    out = np.empty((0, 0), np.float32) if residuals is None else residuals
    work = x.size * (book.sizes[known:].sum() + 200 * len(book.sizes))
    in_parallel(_encode, len(x), work, x, book, spare, known, codes, errors, out)
    return errors
