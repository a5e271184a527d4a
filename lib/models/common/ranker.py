"""What every trained ranking model is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from sidflow.lib.arrays import Array
from sidflow.lib.counts.evidence import scanned_items
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.kernels import on_each_core
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.heads import Head, ScannedHead
from sidflow.lib.models.common.indexes import NetworkIndex
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.requests import Opinion, Ranked, Requests
from sidflow.lib.models.common.selection import Candidates, best_of, shortlists_of
from sidflow.lib.models.common.stream import Older
from sidflow.lib.ragged import Ragged
from sidflow.lib.training.loop import History

SCORES_AT_ONCE = 1 << 25
CLOSER_LOOKS = 1 << 15
LEAST_EFFORT = 0.1  # of a warm start
UNKNOWN = -1e4  # the score of an item that a model has nothing to go by for
Validate = Callable[[], float] | None


def warm_effort(new: Array) -> float:
    """The share of the usual steps for a trained model, of whose log the (events,) `new` are new."""
    return float(np.clip(2 * new.mean(), LEAST_EFFORT, 1))


class Ranker(nn.Module, ABC):
    """Built for one catalog and one log. `load_state_dict` carries what it learned over to others."""

    popularity: Tensor
    label = "baseline"  # in the log

    def __init__(self, catalog: Catalog, log: Log) -> None:
        super().__init__()
        self.catalog = catalog
        self.log = log
        self.counts = np.bincount(log.items, minlength=len(catalog))
        self.register_buffer(
            "popularity", torch.tensor(np.log((self.counts + 1) / (len(log) + len(catalog)))).float(), False
        )
        self.index: NetworkIndex | None = None  # of a `ProductRanker`, in a large catalog
        self.older: Sequence[Older] = ()  # more of the log, newest first, for a model that can stream it
        self._kept: dict[str, Any] = {}
        self.register_load_state_dict_post_hook(Ranker._forget)

    @abstractmethod
    def fit(self, rng: np.random.Generator, validate: Validate = None, effort: float = 1) -> History:
        """Train on the log, for the share `effort` of the usual steps."""

    def refresh(self, new: Array, rng: np.random.Generator) -> None:
        """Bring a trained model up to date with the (events,) `new` ones of its log."""
        self.fit(rng, None, warm_effort(new))

    def validator(self, log: Log) -> Validate:
        """For `fit`. `log` is its own, with the held-out events."""
        return Cases.held_out(log).validator(self)

    @abstractmethod
    def scores(self, requests: Requests) -> Tensor:
        """(requests, items)."""

    def _forget(self, *_: Any) -> None:
        self._kept = {}
        self.index = None

    def train(self, mode: bool = True) -> Self:
        self._forget()
        return super().train(mode)

    def kept(self, make: Callable[[], Any]) -> Any:
        """The result of a method, such as all the items' vectors, until the model is next trained."""
        if make.__name__ not in self._kept:
            self._kept[make.__name__] = make()
        return self._kept[make.__name__]

    def tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, device=self.popularity.device)

    @property
    def scanned(self) -> int:
        """About how many items it scores for a request."""
        return scanned_items(len(self.catalog), bool(self.index))

    def chunks(self, requests: Requests, breadth: int = 1) -> list[Array]:
        """Rows with histories of like length, few enough to score at once and to rescore `breadth` items each."""
        order = np.argsort(requests.histories.lengths, kind="stable")
        size = max(1, min(256, SCORES_AT_ONCE // self.scanned, CLOSER_LOOKS // breadth))
        return [order[start : start + size] for start in range(0, len(requests), size)]

    def head(self, requests: Requests) -> Head:
        return ScannedHead(self.scores(requests).float())

    @torch.no_grad()
    def opinion(self, requests: Requests, count: int, barred: Ragged) -> Opinion:
        """What a blend needs of it: `count` proposals for each request, and its figures for any items."""
        head = self.head(requests)

        def figures(rows: Array, items: Array) -> dict[str, Array]:
            return {"network": head.at(rows, items) - head.log_totals[rows]}

        return Opinion(head.best(count, requests.allowed, barred), figures)

    def best(self, requests: Requests, k: int, barred: Ragged, candidates: Candidates, **options: Any) -> Ranked:
        head = self.head(requests)
        shortlists = shortlists_of(head.best(k, requests.allowed, barred), requests.allowed, barred, candidates)
        return best_of(shortlists, head.at(*shortlists.pairs()), k)

    def rank(
        self,
        requests: Requests,
        k: int,
        exclude_seen: bool | Array | None = None,
        candidates: Candidates | None = None,
        **options: Any,
    ) -> Ranked:
        """Unless told, seen items are dropped when recommending and kept when searching."""
        k = min(k, len(self.catalog))
        ranked = Ranked.nothing(len(requests), k)
        drop_seen = ~requests.searching if exclude_seen is None else np.full(len(requests), exclude_seen)
        barred = requests.histories.only(drop_seen)
        breadth = max(2 * k, options.get("beam") or 0, *(len(each) for each in candidates or () if each is not None), 1)

        @torch.no_grad()
        def answer(rows: Array) -> None:
            given = [candidates[row] for row in rows] if candidates else []
            found = self.best(requests.take(rows), k, barred.take(rows).distinct(), given, **options)
            ranked.items[rows], ranked.scores[rows] = found

        on_each_core(answer, self.chunks(requests, min(breadth, len(self.catalog))))
        return ranked


def seen_pairs(histories: Ragged, device: torch.device) -> tuple[Tensor, Tensor]:
    rows, items = histories.pairs()
    return torch.from_numpy(rows).to(device), torch.from_numpy(items).to(device)
