"""The same most chosen items for everyone."""

import numpy as np
from torch import Tensor

from sidflow.lib.arrays import Array
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.ranker import Ranker, Validate
from sidflow.lib.models.common.requests import Requests
from sidflow.lib.training.loop import History

BEST_SELLERS = 50


class Popularity(Ranker):
    def fit(self, rng: np.random.Generator, validate: Validate = None, effort: float = 1) -> History:
        return History()

    def scores(self, requests: Requests) -> Tensor:
        return self.popularity.expand(len(requests), -1)


def _chosen_by_most(log: Log) -> Array:
    """Where a log has users, all its anonymous events count as one: they may be one bot's."""
    named = np.asarray(log.user_ids.is_valid())[log.users]
    first = log.earlier_same < 0
    counts: Array
    if named.any():
        counts = np.bincount(log.items, first & named) + (np.bincount(log.items, ~named) > 0)
    else:
        counts = np.bincount(log.items[first])
    best = np.argsort(-counts, kind="stable")[:BEST_SELLERS]
    return best[counts[best] > 1]


def best_sellers(log: Log) -> Array:
    """The items that the most people have chosen: in the whole log, and in its validation events, the newest."""
    return np.union1d(_chosen_by_most(log), _chosen_by_most(log.where(log.held_out)))
