"""Networks that score an item by its product with a request's vector, and so can answer from an index."""

from abc import abstractmethod
from pathlib import Path

import numpy as np
import torch

from sidflow.lib.arrays import Array
from sidflow.lib.index.ivf import sample_rows
from sidflow.lib.index.learned import LearnedVectors
from sidflow.lib.index.search import QUERIES
from sidflow.lib.index.vectors import ItemVectors, SideBySide, Vectors
from sidflow.lib.models.common.heads import Head, IndexedHead, PopularItems, WithStrangers, spread_sample
from sidflow.lib.models.common.indexes import NetworkIndex, Space, SpaceIndex
from sidflow.lib.models.common.ranker import UNKNOWN, Ranker
from sidflow.lib.models.common.requests import Requests
from sidflow.lib.ragged import Ragged

DENSE = "dense"  # the space of the network's own scores


class ProductRanker(Ranker):
    @property
    def can_be_indexed(self) -> bool:
        return True

    @abstractmethod
    def vectors_of(self, items: Array) -> Array:
        """(items, width)."""

    @abstractmethod
    def request_vectors(self, requests: Requests) -> Array:
        """(requests, width)."""

    @abstractmethod
    def strangers(self, requests: Requests) -> Array:
        """(requests,): those that it has nothing to go by for. They get popular items."""

    def is_scored(self) -> Array:
        """(items,). The others come last."""
        return np.ones(len(self.catalog), bool)

    def repeats(self, requests: Requests) -> tuple[Ragged, float]:
        """Each request's items that get a bonus, and the bonus."""
        return Ragged.empty(len(requests)), 0

    @property
    def learned_vectors(self) -> LearnedVectors:
        assert self.index
        return self.index.vectors

    @torch.no_grad()
    def build_index(self, recall: float, rng: np.random.Generator, scores_only: bool = False) -> None:
        """It answers from the index until it is next trained."""
        self.eval()
        vectors = LearnedVectors.of(self.vectors_of, self.is_scored())
        self._forget()
        self.index = NetworkIndex(vectors, {})
        for space in self.spaces(rng):
            if space.name == DENSE or not scores_only:
                self.index.spaces[space.name] = SpaceIndex.of(space, recall, rng)

    @torch.no_grad()
    def read_index(self, folder: Path) -> None:
        self.index = NetworkIndex.read(folder, self.catalog.stamps, self.vectors_of, self.is_scored())

    def _item_side(self) -> ItemVectors:
        """The last two columns add the penalty of items that are not scored, and the product with the mean."""
        offsets = np.column_stack([UNKNOWN * ~self.is_scored(), np.ones(len(self.catalog))])
        return SideBySide(self.learned_vectors.centred, Vectors.of(offsets.astype(np.float32)))

    def _request_side(self, requests: Requests) -> Array:
        vectors = self.request_vectors(requests)
        return np.column_stack([vectors, np.ones(len(vectors), np.float32), vectors @ self.learned_vectors.mean])

    def spaces(self, rng: np.random.Generator) -> list[Space]:
        requests = self.log.requests_of(self.log.users[sample_rows(len(self.log), QUERIES, rng)])
        return [Space(DENSE, self._item_side(), self._request_side(requests), coded=self.learned_vectors.centred)]

    def _indexed_parts(self) -> tuple[ItemVectors, Vectors, PopularItems]:
        items = self._item_side()
        return items, spread_sample(items), PopularItems(self.popularity.cpu().numpy())

    def head(self, requests: Requests) -> Head:
        if not self.index:
            return super().head(requests)
        items, sample, popular = self.kept(self._indexed_parts)
        search = self.index.spaces[DENSE].search(items)
        asked = self._request_side(requests)
        head = IndexedHead(search, asked, None, *self.repeats(requests), sample)
        strangers = self.strangers(requests)
        return WithStrangers(head, strangers, popular) if strangers.any() else head
