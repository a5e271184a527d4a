"""Pages of an answer that never repeat or skip an item.

A ranker that is asked for more items considers more, and so may order its first ones otherwise. Here it is always asked
for the same few depths, and each deeper answer only adds to the end of the one before.
"""

from collections.abc import Callable

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.models.common.requests import Ranked
from sidflow.lib.ragged import Ragged

GROWTH = 4  # from one depth to the next


def without(ranked: Ranked, unwanted: Ragged) -> Ranked:
    """Each row closed up, with none of its `unwanted` items."""
    rows = np.repeat(np.arange(len(unwanted)), ranked.items.shape[1])
    kept = (ranked.items >= 0) & ~unwanted.holds(rows, ranked.items.ravel()).reshape(ranked.items.shape)
    rest = Ranked.nothing(*kept.shape)
    places = np.nonzero(kept)[0], (kept.cumsum(1) - 1)[kept]
    rest.items[places] = ranked.items[kept]
    rest.scores[places] = ranked.scores[kept]
    return rest


def paged(rank: Callable[[Array, int], Ranked], offsets: Array, k: int, first_depth: int) -> Ranked:
    """(requests, k), from each one's offset. `rank` gives some rows' best items, up to a number of them."""
    pages = Ranked.nothing(len(offsets), k)
    rows = np.arange(len(offsets))
    earlier = np.empty((len(rows), 0), np.int64)
    depth = first_depth
    ceilings = np.full((len(rows), 1), np.inf, np.float32)
    while len(rows):
        found = rank(rows, depth)
        start = earlier.shape[1]
        if start:
            found = without(found, Ragged.of_lengths(earlier.ravel(), np.full(len(rows), start)))
        items = found.items[:, : depth - start]
        scores = np.minimum(found.scores[:, : depth - start], ceilings)
        places = start + np.arange(items.shape[1]) - offsets[rows, None]
        shown = (places >= 0) & (places < k)
        cells = rows[np.nonzero(shown)[0]], places[shown]
        pages.items[cells] = items[shown]
        pages.scores[cells] = scores[shown]
        go_on = (offsets[rows] + k > depth) & ((items >= 0).sum(1) == depth - start)
        rows = rows[go_on]
        earlier = np.hstack([earlier, items])[go_on]
        ceilings = scores[go_on, -1:]
        depth *= GROWTH
    return pages
