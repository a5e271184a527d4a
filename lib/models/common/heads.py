"""A network's scores of all the items, for some requests: worked out in full, or as they are needed, by an index."""

from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sidflow.lib.arrays import Array
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.index.search import VectorSearch
from sidflow.lib.index.vectors import ItemVectors, Vectors
from sidflow.lib.models.common.requests import NEVER, Ranked
from sidflow.lib.models.common.selection import best_of, shortlists_of
from sidflow.lib.ragged import Ragged

BLOCK = 64
SUMMED_ITEMS = 50_000
SUMMED_BEST = 100
TRUSTED_DEPTH = 4  # times the items that are wanted. Further down an unfiltered search, its recall is lower.
SAMPLED_ITEMS = 2048  # that stand for the rest of a softmax's denominator, with an index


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


def _estimated_total(best: Array, sample: Array, count: int) -> Array:
    """(n,) logs of a softmax's denominator over `count` items. The best count exactly, and the rest by a sample."""
    highest = best[:, :1]
    bar = best[:, -1:]
    rest = np.exp(np.minimum(sample, bar) - highest).mean(1) * count
    return np.asarray(highest[:, 0] + np.log(rest + (np.exp(best - highest) - np.exp(bar - highest)).sum(1)))


class Head(Protocol):
    @property
    def log_totals(self) -> Array:
        """(requests,): of the softmax's denominator."""

    def at(self, rows: Array, items: Array) -> Array:
        """(pairs,) scores."""

    def best(self, count: int, allowed: Allowed | None, barred: Ragged) -> Array:
        """(requests, at most count) items or -1, without each request's `barred`."""


class ScannedHead:
    def __init__(self, scores: Tensor) -> None:
        self.scores = scores

    def _top(self, scores: Tensor, count: int) -> tuple[Array, Array]:
        values, items = top(scores, min(count, scores.shape[1]))
        return values.cpu().numpy(), items.cpu().numpy()

    @cached_property
    def log_totals(self) -> Array:
        count = self.scores.shape[1]
        stride = -(-count // SUMMED_ITEMS)
        if stride == 1:
            return self.scores.logsumexp(1).cpu().numpy()
        return _estimated_total(self._top(self.scores, SUMMED_BEST)[0], self.scores[:, ::stride].cpu().numpy(), count)

    def at(self, rows: Array, items: Array) -> Array:
        return np.asarray(self.scores.cpu().numpy()[rows, items])

    def bar(self, rank: int) -> Array:
        """(requests,): the score of the item with that rank, or of the last."""
        return self._top(self.scores, rank)[0][:, -1]

    def best(self, count: int, allowed: Allowed | None, barred: Ragged) -> Array:
        scores = self.scores
        if allowed is not None:
            scores = torch.where(torch.from_numpy(allowed.mask).to(scores.device), scores, NEVER)
        if len(barred.values):
            scores = scores.clone()
            scores[barred.pairs()] = NEVER
        values, items = self._top(scores, count)
        return np.where(values == NEVER, -1, items)


class IndexedHead:
    """A score is a product, plus `bonus` for each time that the item is among the request's `recent` ones."""

    def __init__(
        self, search: VectorSearch, queries: Array, hints: Array | None, recent: Ragged, bonus: float, sample: Vectors
    ) -> None:
        """`sample` has the vectors of evenly spread items."""
        self.search = search
        self.queries = queries
        self.hints = hints
        self.recent = recent
        self.bonus = bonus
        count = search.vectors.shape[0]
        nearest = search.nearest(queries, 2 * SUMMED_BEST, None, hints)
        self._nearest_scores = nearest.scores
        self._shortlists, self._scores = self._scored(nearest.items)
        self._best = best_of(self._shortlists, self._scores, min(SUMMED_BEST, count))
        self.log_totals = _estimated_total(self._best.scores, sample.all_products(queries), count)

    def at(self, rows: Array, items: Array) -> Array:
        scores = self.search.vectors.products(self.queries, rows, items)
        scores += self.bonus * self.recent.counts(rows, items)
        return scores

    def _scored(self, nearest: Array) -> tuple[Ragged, Array]:
        shortlists = shortlists_of(np.hstack([nearest, self.recent.padded()]), None, Ragged.empty(len(nearest)))
        return shortlists, self.at(*shortlists.pairs())

    def bar(self, rank: int) -> Array:
        """As `ScannedHead.bar`, up to SUMMED_BEST."""
        return self._best.scores[:, :rank][:, -1]

    def best(self, count: int, allowed: Allowed | None, barred: Ragged) -> Array:
        def offered(shortlists: Ragged, scores: Array) -> Ranked:
            rows, items = shortlists.pairs()
            is_out = barred.holds(rows, items)
            if allowed is not None:
                is_out |= ~allowed.mask[items]
            return best_of(shortlists, np.where(is_out, NEVER, scores), count)

        if allowed is None and not len(barred.values) and count <= SUMMED_BEST:
            return self._best.items[:, :count]
        found = offered(self._shortlists, self._scores)
        floors = self._nearest_scores[:, : TRUSTED_DEPTH * count][:, -1]
        short = np.flatnonzero(found.scores[:, -1] < floors)  # too few of the nearest may be offered
        if len(short):
            hints = None if self.hints is None else self.hints[short]
            depth = count + int(barred.lengths[short].max())
            further = self.search.nearest(self.queries[short], depth, allowed, hints).items
            nearest = np.full((len(self.queries), further.shape[1]), -1)
            nearest[short] = further
            found.items[short], found.scores[short] = (each[short] for each in offered(*self._scored(nearest)))
        return np.where(found.scores == NEVER, -1, found.items)


def spread_sample(items: ItemVectors) -> Vectors:
    """For an `IndexedHead`."""
    return Vectors.rounded(items[:: -(-items.shape[0] // SAMPLED_ITEMS)])


class PopularItems:
    def __init__(self, log_shares: Array) -> None:
        self.log_shares = log_shares
        self._order = np.argsort(-log_shares, kind="stable").astype(np.int32)

    def _among(self, mask: Array) -> Array:
        return np.asarray(self._order[mask[self._order]])

    def best(self, count: int, allowed: Allowed | None, barred: Ragged) -> Array:
        order = self._order if allowed is None else allowed.kept(self._among)
        offered = np.tile(order[: count + int(barred.lengths.max())], (len(barred), 1))
        shortlists = shortlists_of(offered, None, barred)
        return best_of(shortlists, self.log_shares[shortlists.values], count).items


class WithStrangers:
    """A head whose (requests,) `strangers` get popular items."""

    def __init__(self, head: Head, strangers: Array, popular: PopularItems) -> None:
        self.head = head
        self.strangers = strangers
        self.popular = popular
        self.log_totals = np.where(strangers, 0, head.log_totals)

    def at(self, rows: Array, items: Array) -> Array:
        return np.where(self.strangers[rows], self.popular.log_shares[items], self.head.at(rows, items))

    def best(self, count: int, allowed: Allowed | None, barred: Ragged) -> Array:
        popular = self.popular.best(count, allowed, barred)
        return np.where(self.strangers[:, None], popular, self.head.best(count, allowed, barred))
