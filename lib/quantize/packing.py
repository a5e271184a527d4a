"""Rows and centroids in the layout that the scoring kernel reads.

Both are arrays of 32-bit words: one float32 a word on the float path, four 8-bit values on the int8 path.
The kernels are compiled for each from the same source.
"""

from typing import Any, NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.kernels import kernel
from sidflow.lib.quantize.simd import CENTROID_ZERO, HAS_INT8, LANES, TILE, larger, prefetch

FAR = np.float32(1e38)  # the score of the padding after the last centroid


class Rows(NamedTuple):
    words: Array  # (n, padded width) int32 or float32
    values: Array  # the same memory, one element a dimension: int8 or float32
    scales: Array  # (n,) a row is `values * scale`
    offsets: Array  # (n,) where a row's sums start, to cancel the `CENTROID_ZERO` that makes centroid bytes unsigned
    norms: Array  # (n,) squared length of the row as stored


class Centroids(NamedTuple):
    words: Array  # (k, padded width), with `CENTROID_ZERO` added to every byte on the int8 path
    panels: Array  # (k / TILE, words a row, TILE): `words`, transposed a tile at a time
    factors: Array  # (k,) -2 * scale
    biases: Array  # (k,) squared length plus price


def int8_suits(width: int) -> bool:
    """Whether the processor has the 8-bit product, and a row's sum of such products fits in 32 bits."""
    return HAS_INT8 and width <= 65_536


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return np.ndarray(shape, dtype, memory, start)


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def _words_in_row(width: int, int8: bool) -> int:
    return -(-width // 4) if int8 else width


def new_rows(count: int, width: int, int8: bool, allocate: Any = aligned) -> Rows:
    words = allocate((count, round_up(_words_in_row(width, int8), LANES)), np.int32 if int8 else np.float32)
    values = words.view(np.int8) if int8 else words
    return Rows(words, values, *(allocate((count,), dtype) for dtype in (np.float32, words.dtype, np.float32)))


def new_centroids(count: int, width: int, int8: bool) -> tuple[Centroids, Rows]:
    """Room for centroids, and the same words as rows: `pack_centroid` fills both."""
    count = round_up(count, TILE)
    rows = new_rows(count, width, int8)
    panels = aligned((count // TILE, _words_in_row(width, int8), TILE), rows.words.dtype)
    return Centroids(rows.words, panels, np.zeros(count, np.float32), np.full(count, FAR)), rows


@kernel
def _pack(vector: Array, rows: Rows, row: int, top: np.float32) -> float:
    """As `pack_row`. On the int8 path, values run from `-top` to `top`."""
    values = rows.values
    norm = np.float32(0)
    lost = np.float32(0)
    sum_ = np.float32(0)
    scale = np.float32(1)
    if values.itemsize == 1:
        peak = np.float32(1e-30)
        for i in range(len(vector)):
            peak = larger(peak, abs(vector[i]))
        scale = peak / top
        inverse = top / peak
        for i in range(len(vector)):
            level = np.rint(vector[i] * inverse)
            values[row, i] = np.int32(level)
            kept = level * scale
            sum_ += level
            norm += kept * kept
            lost += (vector[i] - kept) * (vector[i] - kept)
    else:
        for i in range(len(vector)):
            values[row, i] = vector[i]
            norm += vector[i] * vector[i]
    rows.scales[row] = scale
    rows.offsets[row] = -CENTROID_ZERO * sum_
    rows.norms[row] = norm
    return lost  # type: ignore[return-value]


@kernel
def pack_row(vector: Array, rows: Rows, row: int) -> float:
    """Write a (d,) float32 `vector` to `rows`, at `row`. Returns the squared length of the rounding error."""
    return _pack(vector, rows, row, np.float32(127))


@kernel
def fetch_ahead(words: Array, rows: Array, at: int, count: int) -> None:
    """Start loading the row that a walk through `rows[:count]` will reach soon. The hardware cannot guess it.

    words: (n, padded width)
    rows: (count or more,) row numbers
    """
    start = rows[min(at + 6, count - 1)] * words.shape[1]
    for word in range(0, min(words.shape[1], 8 * LANES), LANES):
        prefetch(words, start + word)


@kernel
def pack_centroid(vector: Array, rows: Rows, index: int, centroids: Centroids) -> float:
    """Write a (d,) float32 `vector` as centroid `index`. Returns the squared length of the rounding error.

    rows, centroids: k centroids, as `new_centroids` gives them; all but `biases` are written
    """
    lost = _pack(vector, rows, index, np.float32(CENTROID_ZERO - 1))
    values = rows.values
    words = rows.words
    panels = centroids.panels
    if values.itemsize == 1:
        for i in range(4 * panels.shape[1]):
            values[index, i] = np.int32(values[index, i]) + CENTROID_ZERO
    panel = index // TILE
    column = index % TILE
    for word in range(panels.shape[1]):
        panels[panel, word, column] = words[index, word]
    centroids.factors[index] = -2 * rows.scales[index]
    return lost
