"""How like an item's vector is to a query's, or to those of a history."""

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.kernels import kernel
from sidflow.lib.ragged import Ragged

LATEST = 20
NAMES = "like last", "like latest", "like one", "like all"


@kernel
def _dot(left: Array, right: Array) -> float:
    total = np.float32(0)
    for place in range(len(left)):
        total += left[place] * right[place]
    return total  # type: ignore[return-value]


@kernel
def pair_products(left: Array, right: Array, left_rows: Array, right_rows: Array) -> Array:
    """(pairs,) products of those rows of two matrices."""
    found = np.empty(len(left_rows), np.float32)
    for pair in range(len(found)):
        found[pair] = _dot(left[left_rows[pair]], right[right_rows[pair]])
    return found


@kernel
def _likeness(vectors: Array, starts: Array, stops: Array, history: Array, rows: Array, items: Array) -> Array:
    found = np.zeros((len(NAMES), len(rows)), np.float32)
    for pair in range(len(rows)):
        stop = stops[rows[pair]]
        length = min(LATEST, stop - starts[rows[pair]])
        for back in range(length):
            cosine = _dot(vectors[history[stop - 1 - back]], vectors[items[pair]])
            found[0, pair] += cosine * (back == 0)
            found[1, pair] += 0.4 * 0.6**back * cosine
            found[2, pair] = max(found[2, pair], cosine)
            found[3, pair] += cosine / length
    return found


def likeness(vectors: Array, histories: Ragged, rows: Array, items: Array) -> dict[str, Array]:
    """Cosines of (pairs,) items with the histories of those rows. `vectors` are (catalog, width), of unit length."""
    found = _likeness(vectors, histories.starts, histories.stops, histories.values, rows, items)
    return dict(zip(NAMES, found, strict=True))
