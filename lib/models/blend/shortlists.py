"""From requests to shortlists with their evidence, and from scored shortlists to answers."""

from collections.abc import Callable

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.counts.evidence import TO_RECOMMEND, TO_SEARCH, Counts, Evidence
from sidflow.lib.models.common.requests import Opinion, Requests
from sidflow.lib.ragged import Ragged

PROPOSALS = 50  # of a network, at least
DEEPEST_COUNT = 200  # of the items that one count shortlists, for a large k
PAIRS_AT_ONCE = 1 << 15
SCORES_AT_ONCE = 1 << 23
Network = Callable[[Requests, int, Ragged], Opinion]  # as `Ranker.opinion`


def chunks(requests: Requests, item_count: int, breadth: int) -> list[Array]:
    """Rows with histories of like length, few enough to hold `breadth` items' evidence for each."""
    order = np.argsort(requests.histories.lengths, kind="stable")
    size = max(1, min(256, SCORES_AT_ONCE // item_count, PAIRS_AT_ONCE // max(1, min(breadth, item_count))))
    first = [order[:1]] if len(order) > size else []  # it fills the caches, before the rest go side by side
    return first + [order[start : start + size] for start in range(len(first), len(requests), size)]


def barred_items(requests: Requests, offers_seen: bool) -> Ragged:
    return Ragged.empty(len(requests)) if offers_seen else requests.histories.distinct()


def shortlisted(
    counts: Counts,
    network: Network | None,
    requests: Requests,
    k: int,
    offers_seen: bool,
    candidates: list[Array | None] | None = None,
) -> Evidence:
    """For requests that all ask one question."""
    barred = barred_items(requests, offers_seen)
    sources = TO_SEARCH if requests.searching.any() else TO_RECOMMEND
    if k > PROPOSALS:
        sources = {name: min(DEEPEST_COUNT, most * k // PROPOSALS) for name, most in sources.items()}
    ask = (lambda hinted: network(hinted, max(PROPOSALS, k), barred)) if network else None
    return counts.evidence(requests, sources, barred, candidates, ask)
