"""Counts for requests from the past, as in judging.

What was chosen two weeks ago followed the trends of that day. Asked with today's, a model that follows them closely
would lose to any that is staler.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.counts.evidence import Counts
from sidflow.lib.counts.trends import Trends
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.requests import Requests

MOST_PERIODS = 40  # of a day each, or longer where the requests span more days


def rewound(counts: Counts, log: Log, requests: Requests, items: Array | None = None) -> Iterator[tuple[Array, Counts]]:
    """The rows of each day's requests, and the counts with the trends of `log` at that day's end.

    Searches, and requests of the counts' own last day or later, get the counts as they are. Where the log numbers
    items in another way, `items` has its number for each of theirs, or -1.
    """
    ages = np.where(requests.searching, 0, np.nan_to_num(counts.now - requests.moments).clip(min=0))
    period = max(1, ages.max(initial=0) / MOST_PERIODS)
    ages = ages // period * period
    if (ages == 0).any():
        yield np.flatnonzero(ages == 0), counts
    past = np.unique(ages[ages > 0])[::-1]
    items = np.arange(counts.item_count) if items is None else items
    size = max(items.max(initial=0), log.items.max(initial=0)) + 1
    for age, trends in zip(past, Trends.at_moments(log, int(size), counts.now - past), strict=False):
        yield np.flatnonzero(ages == age), replace(counts, trends=trends.renumbered(items))
