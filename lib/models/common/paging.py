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
    rest.items[places], rest.scores[places] = ranked.items[kept], ranked.scores[kept]
    return rest


def paged(rank: Callable[[Array, int], Ranked], offsets: Array, k: int, first_depth: int) -> Ranked:
    """(requests, k), from each one's offset. `rank` gives some rows' best items, up to a number of them."""
    pages, rows = Ranked.nothing(len(offsets), k), np.arange(len(offsets))
    earlier, depth = np.empty((len(rows), 0), np.int64), first_depth
    ceilings = np.full((len(rows), 1), np.inf, np.float32)
    while len(rows):
        found, start = rank(rows, depth), earlier.shape[1]
        if start:
            found = without(found, Ragged.of_lengths(earlier.ravel(), np.full(len(rows), start)))
        items, scores = found.items[:, : depth - start], np.minimum(found.scores[:, : depth - start], ceilings)
        places = start + np.arange(items.shape[1]) - offsets[rows, None]
        shown = (places >= 0) & (places < k)
        cells = rows[np.nonzero(shown)[0]], places[shown]
        pages.items[cells], pages.scores[cells] = items[shown], scores[shown]
        go_on = (offsets[rows] + k > depth) & ((items >= 0).sum(1) == depth - start)
        rows, earlier, ceilings = rows[go_on], np.hstack([earlier, items])[go_on], scores[go_on, -1:]
        depth *= GROWTH
    return pages
