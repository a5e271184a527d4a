"""How like an item's vector is to a query's, or to those of a history."""

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.index.vectors import ItemVectors, dot
from sidflow.lib.kernels import kernel
from sidflow.lib.ragged import Ragged

LATEST = 20
NAMES = "like last", "like latest", "like one", "like all"


@kernel
def _likeness(vectors: Array, starts: Array, stops: Array, history: Array, rows: Array, items: Array) -> Array:
    """(NAMES, pairs) cosines.

    vectors: (any, width), of which `history` and `items` hold rows
    starts, stops: (requests,) in `history`
    rows, items: (pairs,)
    """
    found = np.zeros((len(NAMES), len(rows)), np.float32)
    for pair in range(len(rows)):
        stop = stops[rows[pair]]
        length = min(LATEST, stop - starts[rows[pair]])
        for back in range(length):
            cosine = dot(vectors[history[stop - 1 - back]], vectors[items[pair]])
            found[0, pair] += cosine * (back == 0)
            found[1, pair] += 0.4 * 0.6**back * cosine
            found[2, pair] = max(found[2, pair], cosine)
            found[3, pair] += cosine / length
    return found


def likeness(vectors: ItemVectors, histories: Ragged, rows: Array, items: Array) -> dict[str, Array]:
    """Cosines of (pairs,) items with the histories of those rows. `vectors` are of unit length."""
    latest = histories.last(LATEST)
    history = latest.pairs()[1]
    stops = latest.lengths.cumsum()
    needed, places = np.unique(np.append(items, history), return_inverse=True)
    found = _likeness(vectors[needed], stops - latest.lengths, stops, places[len(items) :], rows, places[: len(items)])
    return dict(zip(NAMES, found, strict=True))
