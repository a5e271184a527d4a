"""Events that a model is asked to predict."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch

from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.ranking import ndcg, target_ranks
from sidflow.lib.models.common.log import FEWEST_OF_A_KIND, Log, Requests
from sidflow.lib.models.common.ranker import Ranker, Validate

REPEATED_SCORES = 150_000_000  # of a case and an item


class Cases(NamedTuple):
    requests: Requests
    targets: Array

    @classmethod
    def held_out(cls, log: Log, most: int = 3000) -> Self:
        """A fixed sample. It leaves out repeats where seen items would be dropped, since no model could find them."""
        events = np.flatnonzero(log.held_out)
        of_goal = events[log.kinds[events] == log.goal()]
        events = of_goal if len(of_goal) >= 10 * FEWEST_OF_A_KIND else events
        events = np.random.default_rng(0).permutation(events)[:most]
        cases = cls(log.requests(events), log.items[events])
        rows, seen = cases.requests.histories.pairs()
        repeats = np.bincount(rows, seen == cases.targets[rows], len(events)) > 0
        return cases.take(np.flatnonzero(~repeats | cases.requests.searching))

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
