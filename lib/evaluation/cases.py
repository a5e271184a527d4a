"""Events that a model is asked to predict."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.ranking import ndcg, target_ranks
from sidflow.lib.features.roles import later_in_group
from sidflow.lib.idmap import positions
from sidflow.lib.models.common.log import FEWEST_OF_A_KIND, Log, Requests
from sidflow.lib.models.common.ranker import Ranker, Validate

CASES_A_USER = 50
REPEATED_SCORES = 150_000_000  # of a case and an item


class Cases(NamedTuple):
    requests: Requests
    targets: Array

    @classmethod
    def held_out(cls, log: Log, most: int = 3000) -> Self:
        """A fixed sample of the validation events."""
        events = np.flatnonzero(log.held_out)
        of_goal = events[log.kinds[events] == log.goal()]
        events = of_goal if len(of_goal) >= 10 * FEWEST_OF_A_KIND else events
        return cls.of(log, np.random.default_rng(0).permutation(events)[:most])

    @classmethod
    def of(cls, log: Log, events: Array) -> Self:
        """These events, less the repeats where seen items would be dropped, since no model could find them."""
        cases = cls(log.requests(events), log.items[events])
        rows, seen = cases.requests.histories.pairs()
        repeats = np.bincount(rows, seen == cases.targets[rows], len(events)) > 0
        return cases.take(np.flatnonzero(~repeats | cases.requests.searching))

    @classmethod
    def sampled(cls, log: Log, chosen: Array, most: int) -> Self:
        """A fixed sample of the (events,) `chosen`, in which no user has much of a say."""
        events = np.random.default_rng(0).permutation(np.flatnonzero(chosen))
        events = events[later_in_group(log.users[events]) < CASES_A_USER]
        return cls.of(log, events[:most])

    def for_users_of(self, model: Ranker, log: Log) -> Self:
        """Cases from `log`, for a model that numbers its users in its own way, and may not know them all."""
        users = positions(log.user_ids, model.log.user_ids)[self.requests.users]
        return type(self)(replace(self.requests, users=users), self.targets)

    def renumbered(self, rows: Array) -> Self:
        """The same cases, where item `i` is `rows[i]`."""
        histories = replace(self.requests.histories, values=rows[self.requests.histories.values])
        return type(self)(replace(self.requests, histories=histories), rows[self.targets])

    def take(self, rows: Array) -> Self:
        return type(self)(self.requests.take(rows), self.targets[rows])

    def first(self, most: int) -> Self:
        return self.take(np.arange(min(most, len(self.targets))))

    def for_repeated_use(self, model: Ranker) -> Self:
        """Fewer where the catalog is large, since every case scores all of it."""
        return self.first(max(500, REPEATED_SCORES // len(model.catalog)))

    def ranks(self, model: Ranker, k: int = 10, **options: Any) -> Array:
        return target_ranks(model.rank(self.requests, k, **options).items, self.targets)

    @torch.no_grad()
    def auc(self, model: Ranker) -> Array:
        """For each case, the share of the items that its user has not seen which score below its target."""
        shares = np.empty(len(self.targets))
        for rows in model.chunks(self.requests):
            requests, targets = self.requests.take(rows), model.tensor(self.targets[rows, None])
            scores = model.scores(requests)
            rivals = ~model.mask(requests, np.ones(len(rows), bool), []).scatter_(1, targets, True)
            signs = (scores.gather(1, targets) - scores).sign_().mul_(rivals)
            shares[rows] = 0.5 + 0.5 * (signs.sum(1) / rivals.sum(1).clamp(min=1)).cpu().numpy()
        return shares

    def validator(self, model: Ranker, **options: Any) -> Validate:
        """NDCG@100, which is less noisy than @10. With too few cases there is none."""
        enough, some = len(self.targets) >= 2 * FEWEST_OF_A_KIND, self.for_repeated_use(model)
        return (lambda: float(ndcg(some.ranks(model, 100, **options), 100).mean())) if enough else None
