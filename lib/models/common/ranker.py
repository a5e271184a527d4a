"""What every trained ranking model is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from sidflow.lib.arrays import Array
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.requests import NEVER, Opinion, Ranked, Requests
from sidflow.lib.ragged import Ragged
from sidflow.lib.training.loop import History

SCORES_AT_ONCE, CLOSER_LOOKS = 1 << 25, 1 << 15
BLOCK = 64
SUMMED_ITEMS, SUMMED_BEST = 50_000, 100
LEAST_EFFORT = 0.1  # of a warm start
UNKNOWN = -1e4  # the score of an item that a model has nothing to go by for
Validate = Callable[[], float] | None


def top(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)`. In long rows it looks only at the blocks with the highest maxima, which is far quicker."""
    rows, count = scores.shape
    whole = count // BLOCK * BLOCK
    if whole < 8 * k * BLOCK:
        values, places = scores.topk(k)
        return values, places
    blocks = scores[:, :whole].unflatten(1, (-1, BLOCK)).amax(2).topk(k)[1]
    numbers = torch.arange(BLOCK, device=scores.device)
    rest = (whole + numbers[: count - whole]).expand(rows, -1)
    columns = torch.cat([(blocks[..., None] * BLOCK + numbers).flatten(1), rest], 1)
    values, places = scores.gather(1, columns).topk(k)
    return values, columns.gather(1, places)


def log_total(logits: Tensor) -> Tensor:
    """(n, 1): the softmax's denominator. In a large catalog, the best items count exactly, and the rest by a sample."""
    stride = -(-logits.shape[1] // SUMMED_ITEMS)
    if stride == 1:
        return logits.logsumexp(1, keepdim=True)
    best = top(logits, SUMMED_BEST)[0]
    highest, bar = best[:, :1], best[:, -1:]
    rest = (logits[:, ::stride].clamp(max=bar) - highest).exp_().mean(1, keepdim=True) * logits.shape[1]
    return highest + (rest + ((best - highest).exp() - (bar - highest).exp()).sum(1, keepdim=True)).log()


def warm_effort(new: Array) -> float:
    """The share of the usual steps for a trained model, of whose log the (events,) `new` are new."""
    return float(np.clip(2 * new.mean(), LEAST_EFFORT, 1))


class Ranker(nn.Module, ABC):
    """Built for one catalog and one log. `load_state_dict` carries what it learned over to others."""

    popularity: Tensor
    label = "baseline"  # in the log

    def __init__(self, catalog: Catalog, log: Log) -> None:
        super().__init__()
        self.catalog, self.log = catalog, log
        self.counts = np.bincount(log.items, minlength=len(catalog))
        self.register_buffer(
            "popularity", torch.tensor(np.log((self.counts + 1) / (len(log) + len(catalog)))).float(), False
        )
        self._kept: dict[str, Any] = {}
        self.register_load_state_dict_post_hook(Ranker._forget)

    @abstractmethod
    def fit(self, rng: np.random.Generator, validate: Validate = None, effort: float = 1) -> History:
        """Train on the log, for the share `effort` of the usual steps."""

    def refresh(self, new: Array, rng: np.random.Generator) -> None:
        """Bring a trained model up to date with the (events,) `new` ones of its log."""
        self.fit(rng, None, warm_effort(new))

    @abstractmethod
    def scores(self, requests: Requests) -> Tensor:
        """(requests, items)."""

    def _forget(self, *_: Any) -> None:
        self._kept = {}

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

    def chunks(self, requests: Requests, breadth: int = 1) -> Iterator[Array]:
        """Rows with histories of like length, few enough to score at once and to rescore `breadth` items each."""
        order = np.argsort(requests.histories.lengths, kind="stable")
        size = max(1, min(256, SCORES_AT_ONCE // len(self.catalog), CLOSER_LOOKS // breadth))
        return (order[start : start + size] for start in range(0, len(requests), size))

    def mask(self, requests: Requests, drop_seen: Array, candidates: list[Array | None]) -> Tensor:
        """(requests, items): the items that may not be offered."""
        mask = np.zeros((len(requests), len(self.catalog)), bool)
        for row, allowed in enumerate(candidates):
            if allowed is not None:
                mask[row] = True
                mask[row, allowed] = False
        if requests.allowed is not None:
            mask |= ~requests.allowed
        rows, seen = requests.histories.pairs()
        mask[rows[drop_seen[rows]], seen[drop_seen[rows]]] = True
        return torch.from_numpy(mask).to(self.popularity.device)

    def best(self, requests: Requests, k: int, mask: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
        """(requests, k) scores and items."""
        return top(self.scores(requests).masked_fill(mask, NEVER), k)

    def proposals(self, scores: Tensor, allowed: Array | None, barred: Ragged, count: int) -> Array:
        """(requests, count): the best `allowed` items by (requests, items) `scores`, or -1, without rows' `barred`."""
        if allowed is not None:
            scores = scores.masked_fill(self.tensor(~allowed), NEVER)
        pairs = seen_pairs(barred, scores.device)
        kept = scores[pairs]
        scores[pairs] = NEVER
        best, items = top(scores, min(count, len(self.catalog)))
        scores[pairs] = kept
        return items.masked_fill(best == NEVER, -1).cpu().numpy()

    @torch.no_grad()
    def opinion(self, requests: Requests, count: int, barred: Ragged) -> Opinion:
        """What a blend needs of it: `count` proposals for each request, and its figures for any items."""
        scores = self.scores(requests).float()
        totals = log_total(scores)[:, 0]

        def figures(rows: Array, items: Array) -> dict[str, Array]:
            return {"network": (scores[rows, items] - totals[rows]).cpu().numpy()}

        return Opinion(self.proposals(scores, requests.allowed, barred, count), figures)

    @torch.no_grad()
    def rank(
        self,
        requests: Requests,
        k: int,
        exclude_seen: bool | Array | None = None,
        candidates: list[Array | None] | None = None,
        **options: Any,
    ) -> Ranked:
        """Unless told, seen items are dropped when recommending and kept when searching."""
        k = min(k, len(self.catalog))
        ranked = Ranked.nothing(len(requests), k)
        drop_seen = ~requests.searching if exclude_seen is None else np.full(len(requests), exclude_seen)
        breadth = max(2 * k, options.get("beam") or 0, *(len(each) for each in candidates or () if each is not None), 1)
        for rows in self.chunks(requests, min(breadth, len(self.catalog))):
            some = requests.take(rows)
            mask = self.mask(some, drop_seen[rows], [candidates[row] for row in rows] if candidates else [])
            scores, items = self.best(some, k, mask, **options)
            ranked.scores[rows], ranked.items[rows] = scores.cpu(), items.masked_fill(scores == NEVER, -1).cpu()
        return ranked


def seen_pairs(histories: Ragged, device: torch.device) -> tuple[Tensor, Tensor]:
    rows, items = histories.pairs()
    return torch.from_numpy(rows).to(device), torch.from_numpy(items).to(device)
