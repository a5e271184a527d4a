"""What every trained ranking model is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from sidflow.lib.arrays import Array
from sidflow.lib.ragged import Ragged
from sidflow.lib.ranking.catalog import Catalog
from sidflow.lib.ranking.log import Asks, Log
from sidflow.lib.training import History

SCORES_AT_ONCE, CLOSER_LOOKS = 1 << 25, 1 << 15
BLOCK = 64
NEVER = float("-inf")
UNKNOWN = -1e4  # the score of an item that a model has nothing to go by for
Validate = Callable[[], float] | None


class Ranked(NamedTuple):
    items: Array  # (n, k) rows of the catalog, best first; -1 once there are no more
    scores: Array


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

    @abstractmethod
    def scores(self, asks: Asks) -> Tensor:
        """(asks, items)."""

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

    def chunks(self, asks: Asks, breadth: int = 1) -> Iterator[Array]:
        """Rows with histories of like length, few enough to score at once and to rescore `breadth` items each."""
        order = np.argsort(asks.histories.lengths, kind="stable")
        size = max(1, min(256, SCORES_AT_ONCE // len(self.catalog), CLOSER_LOOKS // breadth))
        return (order[start : start + size] for start in range(0, len(asks), size))

    def barred(self, asks: Asks, drop_seen: Array, candidates: list[Array | None]) -> Tensor:
        """(asks, items): the items that may not be offered."""
        barred = np.zeros((len(asks), len(self.catalog)), bool)
        for row, allowed in enumerate(candidates):
            if allowed is not None:
                barred[row] = True
                barred[row, allowed] = False
        rows, seen = asks.histories.pairs()
        barred[rows[drop_seen[rows]], seen[drop_seen[rows]]] = True
        return torch.from_numpy(barred).to(self.popularity.device)

    def best(self, asks: Asks, k: int, barred: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
        """(asks, k) scores and items."""
        return top(self.scores(asks).masked_fill(barred, NEVER), k)

    @torch.no_grad()
    def rank(
        self,
        asks: Asks,
        k: int,
        exclude_seen: bool | None = None,
        candidates: list[Array | None] | None = None,
        **options: Any,
    ) -> Ranked:
        """Unless told, seen items are dropped when recommending and kept when searching."""
        k = min(k, len(self.catalog))
        ranked = Ranked(np.full((len(asks), k), -1), np.full((len(asks), k), NEVER, np.float32))
        drop_seen = ~asks.searching if exclude_seen is None else np.full(len(asks), exclude_seen)
        breadth = max(2 * k, options.get("beam") or 0, *(len(each) for each in candidates or () if each is not None), 1)
        for rows in self.chunks(asks, min(breadth, len(self.catalog))):
            some = asks.take(rows)
            barred = self.barred(some, drop_seen[rows], [candidates[row] for row in rows] if candidates else [])
            scores, items = self.best(some, k, barred, **options)
            ranked.scores[rows], ranked.items[rows] = scores.cpu(), items.masked_fill(scores == NEVER, -1).cpu()
        return ranked


class Popularity(Ranker):
    def fit(self, rng: np.random.Generator, validate: Validate = None, effort: float = 1) -> History:
        return History()

    def scores(self, asks: Asks) -> Tensor:
        return self.popularity.expand(len(asks), -1)


def seen_pairs(histories: Ragged, device: torch.device) -> tuple[Tensor, Tensor]:
    rows, items = histories.pairs()
    return torch.from_numpy(rows).to(device), torch.from_numpy(items).to(device)
