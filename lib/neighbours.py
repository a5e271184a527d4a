"""Which items are chosen near which."""

from collections.abc import Iterator

import numpy as np

from sidflow.lib.arrays import Array


def near_events(owners: Array, items: Array, reach: int) -> Iterator[tuple[Array, Array, float]]:
    """Pairs of events that are at most `reach` steps apart in one history, and name different items.

    `owners` and `items` are (events,), in the order of a log. For each gap, yields the rows of the earlier events,
    those of the later ones, and the weight of such a pair.
    """
    for gap in range(1, reach + 1):
        earlier = np.flatnonzero((owners[gap:] == owners[:-gap]) & (items[gap:] != items[:-gap]))
        yield earlier, earlier + gap, 1 / gap
