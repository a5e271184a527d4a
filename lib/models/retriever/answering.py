"""How a trained retriever answers: by the beam, by the dense head, or by both."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from sidflow.lib.arrays import Array, unit_rows
from sidflow.lib.counts.likeness import likeness
from sidflow.lib.index.ivf import sample_rows
from sidflow.lib.index.search import QUERIES, VectorSearch
from sidflow.lib.index.vectors import ItemVectors, SideBySide, Vectors
from sidflow.lib.models.common.frozen import as_array
from sidflow.lib.models.common.heads import IndexedHead, ScannedHead, spread_sample
from sidflow.lib.models.common.indexes import Space
from sidflow.lib.models.common.layers import products
from sidflow.lib.models.common.products import DENSE
from sidflow.lib.models.common.requests import Opinion, Ranked, Requests
from sidflow.lib.models.common.selection import Candidates, best_of, shortlists_of
from sidflow.lib.models.retriever.config import Mode
from sidflow.lib.models.retriever.decoding import Decoder
from sidflow.lib.models.retriever.reader import Reader, Reading
from sidflow.lib.ragged import Ragged

if TYPE_CHECKING:
    from sidflow.lib.models.retriever.model import Retriever

SPELT_ITEMS = 40  # of the dense head's best, in a blend: the generator costs more than all the counts
ALIKE = "alike"  # the space of similar items


class Answering:
    """It holds what is derived from the weights, so it lasts only until they change."""

    def __init__(self, model: Retriever) -> None:
        self.model = model
        self.catalog = model.catalog
        self.read = Reader(model)
        self.decoder = Decoder(model.generator)
        self._is_learned = as_array(model.ids.learned)
        # Where items with no events are many, they share the part of the events that such items have had.
        new = ~model.ids.learned
        self._prior = new * (model.new_bonus + (model.new_share / new.float().mean()).clamp(max=1).log())

    @property
    def _vectors(self) -> Tensor:
        return self.model.kept(self.model.all_item_vectors)  # type: ignore[no-any-return]

    @cached_property
    def _content(self) -> Tensor:
        return torch.from_numpy(self.catalog.directions).to(self._vectors.device)

    def logits(self, requests: Requests, reading: Reading) -> Tensor:
        """(requests, items)."""
        model = self.model
        logits = products(model.tensor(reading.states), self._vectors)
        logits.addcmul_(model.tensor(~requests.searching)[:, None].float(), self._prior)
        if reading.content is not None:
            logits += products(10 * model.match * model.tensor(reading.content), self._content)
        return model.with_repeats(logits, requests)

    @cached_property
    def _item_side(self) -> ItemVectors:
        """With `_request_side`, the products of `logits`, less a constant for each request.

        A request's parts have about unit length, so that the distances by which an index groups items are in logits.
        """
        learned = self.model.learned_vectors.centred.times(self.model.config.width**0.5)
        parts = [learned, Vectors.of(as_array(self._prior)[:, None])]
        if self.catalog.encoder:
            parts.append(self.catalog.content.times(10 * self.model.match.item()))
        return SideBySide(*parts)

    def _request_side(self, requests: Requests, reading: Reading) -> Array:
        width = self.model.config.width
        side = np.zeros((len(requests), self._item_side.shape[1]), np.float32)
        side[:, :width] = reading.states / width**0.5
        side[:, width] = ~requests.searching
        if reading.content is not None:
            side[:, width + 1 :] = reading.content
        return side

    def _hints(self, requests: Requests) -> Array | None:
        if requests.hints is None and requests.searching.any():
            return self.catalog.texts.hints(requests.queries, requests.allowed)
        return requests.hints

    @cached_property
    def _sample(self) -> Vectors:
        return spread_sample(self._item_side)

    def _dense_head(self, requests: Requests, reading: Reading) -> ScannedHead | IndexedHead:
        model = self.model
        if not model.index:
            return ScannedHead(self.logits(requests, reading))
        search = model.index.spaces[DENSE].search(self._item_side)
        asked = self._request_side(requests, reading)
        return IndexedHead(search, asked, self._hints(requests), *model.repeats(requests), self._sample)

    @cached_property
    def _likeness(self) -> ItemVectors:
        """Their products are the mean of the cosines of content and of learned vectors."""
        if self.model.index:
            directions = self.model.index.vectors.directions
        else:
            directions = Vectors.of(unit_rows(as_array(self._vectors - self._vectors.mean(0))))
        return SideBySide(self.catalog.content.times(0.5**0.5), directions.times(0.5**0.5))

    def similar_items(self) -> VectorSearch:
        index = self.model.index
        return index.spaces[ALIKE].search(self._likeness) if index else VectorSearch(self._likeness)

    def spaces(self, rng: np.random.Generator) -> list[Space]:
        """Half the requests that tune the dense head's index have no query."""
        requests = self.model.log.requests(sample_rows(len(self.model.log), QUERIES, rng))
        requests = replace(requests, queries=pc.if_else(np.arange(len(requests)) % 2 == 0, requests.queries, None))
        return [
            Space(DENSE, self._item_side, self._request_side(requests, self.read(requests)), self._hints(requests)),
            Space(ALIKE, self._likeness, self._likeness[sample_rows(len(self.catalog), QUERIES, rng)]),
        ]

    def opinion(self, requests: Requests, count: int, barred: Ragged) -> Opinion:
        reading = self.read(requests)
        allowed = requests.allowed
        catalog = self.catalog
        head = self._dense_head(requests, reading)
        generated = self.decoder.search(reading.states, min(len(catalog), self.model.config.beam), None, allowed).items
        proposals = [head.best(count, allowed, barred), generated]
        asked = reading.content
        if asked is not None:
            proposals.append(catalog.by_query.nearest(asked, count, allowed, self._hints(requests)).items)

        def figures(rows: Array, items: Array) -> dict[str, Array]:
            logits = head.at(rows, items)
            own = logits - head.log_totals[rows]
            spelt = own.copy()
            pairs = self._is_learned[items] & (logits >= head.bar(SPELT_ITEMS)[rows])
            spelt[pairs] = self.decoder.score(reading.states, rows[pairs], items[pairs])
            found = {"network": own, "generator": spelt}
            if asked is not None:
                found["encoder"] = catalog.content.products(asked, rows, items)
            return found | likeness(catalog.content, requests.histories, rows, items)

        return Opinion(np.hstack(proposals), figures)

    def best(
        self,
        requests: Requests,
        k: int,
        barred: Ragged,
        candidates: Candidates,
        mode: Mode = "hybrid",
        beam: int | None = None,
        first: Array | None = None,
        **_: Any,
    ) -> Ranked:
        """The hybrid mode rescores the beam's items and the dense head's best. `first` is as in `Decoder.search`."""
        reading = self.read(requests)
        allowed = requests.allowed
        width = min(len(self.catalog), max(beam or self.model.config.beam, 2 * k))
        if mode == "generative":
            # Barred items take places in the beam that they then lose.
            for spare in sorted({self.model.config.history, max(self.model.config.history, int(barred.lengths.max()))}):
                offered = self.decoder.search(reading.states, width + spare, first, allowed).items
                shortlists = shortlists_of(offered, allowed, barred, candidates)
                if (shortlists.lengths >= k).all():
                    break
        else:
            head = self._dense_head(requests, reading)
            offered = head.best(k if mode == "dense" else width, allowed, barred)
            if mode == "hybrid":
                offered = np.hstack([offered, self.decoder.search(reading.states, width, first, allowed).items])
            shortlists = shortlists_of(offered, allowed, barred, candidates)
        rows, items = shortlists.pairs()
        if mode == "dense":
            return best_of(shortlists, head.at(rows, items) - head.log_totals[rows], k)
        scores = self.decoder.score(reading.states, rows, items)
        scores += requests.histories.holds(rows, items) * self.model.repeat_odds.item()
        if mode == "hybrid":
            dense = head.at(rows, items) - head.log_totals[rows]
            share = self.model.generator_share.item()
            scores = np.where(self._is_learned[items], share * scores + (1 - share) * dense, dense)
        return best_of(shortlists, scores, k)
