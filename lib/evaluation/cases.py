"""Requests, and the items that were really chosen after them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.ranking import figures_of_hits, ndcg, ndcg_of_hits, target_ranks
from sidflow.lib.models.common.log import FEWEST_OF_A_KIND, Log
from sidflow.lib.models.common.requests import Ranks, Requests
from sidflow.lib.ragged import Ragged

if TYPE_CHECKING:
    from sidflow.lib.models.common.ranker import Ranker, Validate

REPEATED_SCORES = 150_000_000  # of a case and an item


@dataclass(frozen=True)
class Cases:
    requests: Requests
    wanted: Ragged  # for each, a set of items; -1 stands for one that the catalog lacks

    @classmethod
    def of_targets(cls, requests: Requests, targets: Array) -> Self:
        return cls(requests, Ragged.of_lengths(targets, np.ones(len(targets), np.int64)))

    @classmethod
    def of_events(cls, log: Log, events: Array) -> Self:
        """Each event, after all that came before it."""
        return cls.of_targets(log.requests(events), log.items[events])

    @classmethod
    def of_visits(cls, log: Log, events: Array, firsts: Array) -> Self:
        """The `events` that have the same event in `firsts` are one case, whose history ends before that one."""
        starts, rows = np.unique(firsts, return_inverse=True)
        requests = replace(log.requests(starts).without_queries(), returning=np.ones(len(starts), bool))
        return cls(requests, Ragged.of_pairs(rows, log.items[events], len(starts)))

    @classmethod
    def held_out(cls, log: Log, most: int = 3000) -> Self:
        """A fixed sample of the validation events, for a network alone: so without repeats, which it would drop."""
        events = np.flatnonzero(log.held_out)
        of_goal = events[log.kinds[events] == log.goal()]
        events = of_goal if len(of_goal) >= 10 * FEWEST_OF_A_KIND else events
        return cls.of_events(log, np.random.default_rng(0).permutation(events)[:most]).without_repeats()

    def __len__(self) -> int:
        return len(self.requests)

    @property
    def targets(self) -> Array:
        """(cases,): one wanted item of each."""
        return np.asarray(self.wanted.values[self.wanted.starts])

    @property
    def groups(self) -> Array:
        """(cases,): those that rise and fall together have one number. One day's guests all get the same answer."""
        requests = self.requests
        is_guest = (requests.histories.lengths == 0) & ~requests.searching & ~np.isnan(requests.moments)
        days = np.floor(np.nan_to_num(requests.moments)).astype(np.int64)
        return np.where(is_guest, (1 << 40) + days, requests.users)

    def repeats(self) -> Array:
        """For every wanted item, whether its history has it."""
        return self.requests.histories.holds(*self.wanted.pairs())

    def without_repeats(self) -> Self:
        """Only the items that are new to their users, but for searches. Cases left with none are dropped."""
        rows, items = self.wanted.pairs()
        kept = ~self.repeats() | self.requests.searching[rows]
        wanted = Ragged.of_lengths(items[kept], np.bincount(rows[kept], minlength=len(self)))
        return replace(self, wanted=wanted).take(np.flatnonzero(wanted.lengths))

    def for_users_of(self, own: Log, log: Log) -> Self:
        """Cases from `log`, for a model whose `own` log numbers users in another way, and may not have them all."""
        users = np.append(log.users_in(own), -1)
        return replace(self, requests=replace(self.requests, users=users[self.requests.users]))

    def renumbered(self, rows: Array) -> Self:
        """The same cases, where item `i` is `rows[i]`."""
        histories = replace(self.requests.histories, values=rows[self.requests.histories.values])
        wanted = replace(self.wanted, values=np.append(rows, -1)[self.wanted.values])
        return type(self)(replace(self.requests, histories=histories), wanted)

    def take(self, rows: Array) -> Self:
        return type(self)(self.requests.take(rows), self.wanted.take(rows))

    def first(self, most: int) -> Self:
        return self.take(np.arange(min(most, len(self))))

    def shuffled(self) -> Self:
        return self.take(np.random.default_rng(0).permutation(len(self)))

    def hits(self, offered: Array) -> Array:
        """Which of the (cases, depth) items were wanted. -1 is no item."""
        rows = np.repeat(np.arange(len(self)), offered.shape[1])
        return self.wanted.holds(rows, offered.ravel()).reshape(offered.shape) & (offered >= 0)

    def ndcg(self, offered: Array, k: int = 10) -> Array:
        """(cases,), for (cases, depth) items."""
        return ndcg_of_hits(self.hits(offered), self.wanted.lengths, k)

    def figures(self, offered: Array, k: int = 10) -> dict[str, Array]:
        """`ndcg`, `recall` and `mrr`, likewise."""
        return figures_of_hits(self.hits(offered), self.wanted.lengths, k)

    def for_repeated_use(self, model: Ranker) -> Self:
        """Fewer where the catalog is large, since every case scores all of it."""
        return self.first(max(500, REPEATED_SCORES // len(model.catalog)))

    def ranks(self, model: Ranks, k: int = 10, **options: Any) -> Array:
        """Of the `targets`."""
        return target_ranks(model.rank(self.requests, k, **options).items, self.targets)

    def auc(self, model: Ranker) -> Array:
        """For each case, the share of the items that its user has not seen which score below its target."""
        import torch

        shares = np.empty(len(self))
        for rows in model.chunks(self.requests):
            requests = self.requests.take(rows)
            targets = model.tensor(self.targets[rows, None])
            with torch.no_grad():
                scores = model.scores(requests)
            rivals = torch.ones_like(scores, dtype=torch.bool).scatter_(1, targets, False)
            rivals[requests.histories.pairs()] = False
            signs = (scores.gather(1, targets) - scores).sign_().mul_(rivals)
            shares[rows] = 0.5 + 0.5 * (signs.sum(1) / rivals.sum(1).clamp(min=1)).cpu().numpy()
        return shares

    def validator(self, model: Ranker, **options: Any) -> Validate:
        """NDCG@100, which is less noisy than @10. With too few cases there is none."""
        enough = len(self) >= 2 * FEWEST_OF_A_KIND
        some = self.for_repeated_use(model)
        return (lambda: float(ndcg(some.ranks(model, 100, **options), 100).mean())) if enough else None
