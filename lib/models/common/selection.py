"""From the items that are proposed for each request to a shortlist, and from its scores to an answer."""

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.kernels import kernel
from sidflow.lib.models.common.requests import Ranked
from sidflow.lib.ragged import Ragged

Candidates = list[Array | None]  # for each request, the only items that it may be offered


def shortlists_of(
    offered: Array, allowed: Allowed | None, barred: Ragged, candidates: Candidates | None = None
) -> Ragged:
    """Of (requests, any) items or -1, each one once. A request's `candidates` take their place."""
    count = len(offered)
    rows = np.repeat(np.arange(count), offered.shape[1])
    items = offered.ravel()
    if given := {row: each for row, each in enumerate(candidates or ()) if each is not None}:
        items = np.concatenate([np.where(np.isin(rows, list(given)), -1, items), *given.values()])
        rows = np.append(rows, np.repeat(list(given), [len(each) for each in given.values()]))
    if allowed is not None:
        items = np.where(allowed.mask[items], items, -1)
    if len(barred.values):
        items = np.where(barred.holds(rows, items), -1, items)
    return Ragged.of_pairs(rows, items, count)


@kernel
def highest_first(values: Array) -> Array:
    """The order of (n,) float32 values, with ties as they come. Kernels share it, since a sort is slow to compile."""
    return np.argsort(-values, kind="mergesort")


@kernel
def _best_pairs(starts: Array, stops: Array, items: Array, scores: Array, best: Array, highest: Array) -> None:
    """Writes to the (requests, k) `best` and `highest`."""
    for row in range(len(starts)):
        order = highest_first(scores[starts[row] : stops[row]])
        for place, pair in enumerate(order[: best.shape[1]]):
            best[row, place] = items[starts[row] + pair]
            highest[row, place] = scores[starts[row] + pair]


def best_of(shortlists: Ragged, scores: Array, k: int) -> Ranked:
    """By (pairs,) scores. Ties go to the item that comes first in the catalog."""
    ranked = Ranked.nothing(len(shortlists), k)
    _best_pairs(shortlists.starts, shortlists.stops, shortlists.values, scores.astype(np.float32), *ranked)
    return ranked
