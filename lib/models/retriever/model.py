"""The retriever: one state for a profile, a history and a query, read by a generator of IDs and by a dense head."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy.optimize import brentq
from scipy.special import expit, logit
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array, unit_rows
from sidflow.lib.counts.likeness import likeness
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.dssm import sketch
from sidflow.lib.index.ivf import sample_rows
from sidflow.lib.index.search import QUERIES, VectorSearch
from sidflow.lib.index.vectors import ItemVectors, SideBySide, Vectors, compact
from sidflow.lib.models.common import profiles
from sidflow.lib.models.common.catalog import SKETCH_WIDTH, Catalog
from sidflow.lib.models.common.heads import SAMPLED_ITEMS, Head, IndexedHead, ScannedHead
from sidflow.lib.models.common.indexes import Space
from sidflow.lib.models.common.layers import FeedForward, Table, products, transformer
from sidflow.lib.models.common.log import KINDS, Log
from sidflow.lib.models.common.ranker import UNKNOWN
from sidflow.lib.models.common.requests import Opinion, Ranked, Requests
from sidflow.lib.models.common.selection import Candidates, best_of, shortlists_of
from sidflow.lib.models.common.sequential import Sequential
from sidflow.lib.models.common.windows import Windows
from sidflow.lib.models.retriever.config import Mode, RetrieverConfig
from sidflow.lib.models.retriever.decoding import Decoder
from sidflow.lib.models.retriever.generator import Generator
from sidflow.lib.models.retriever.reader import Reader, Reading
from sidflow.lib.models.retriever.trie import Trie
from sidflow.lib.ragged import Ragged

HIDDEN_IDS = 0.5  # share of items that a step treats as new, so that new items are scored well
HIDDEN_INPUTS = 0.15  # share of queries, and of profiles, that a step leaves out
GENERATOR_SHARE = 0.3  # of a hybrid score
SPELT_ITEMS = 40  # of the dense head's best, in a blend: the generator costs more than all the counts
CACHED_QUERIES = 100_000
DENSE, ALIKE = "dense", "alike"  # its indexes


class Retriever(Sequential):
    label = "Retriever"
    config: RetrieverConfig
    goal: Tensor
    repeat_odds: Tensor
    generator_share: Tensor
    new_share: Tensor
    new_bonus: Tensor

    def __init__(self, catalog: Catalog, log: Log, config: RetrieverConfig) -> None:
        super().__init__(catalog, log, config)
        width, dimensions, self.trie = config.width, catalog.content.shape[1], Trie(catalog.tokens)
        self.register_buffer("goal", torch.tensor(0))  # the kind of event that is asked for
        self.register_buffer("repeat_odds", torch.zeros(()))  # the generator's correction for items already seen
        # Stored with the weights, so that a later change of these constants moves no stored model's scores.
        self.register_buffer("generator_share", torch.tensor(GENERATOR_SHARE))
        self.register_buffer("new_share", torch.ones(()))
        self.register_buffer("new_bonus", torch.zeros(()))  # only models from before format 3 have one
        self.project, self.tokens = nn.Linear(dimensions, width), Table(self.trie.keys, width)
        self.reader = transformer(width, config.layers, config.history, self.rate)
        self.query = nn.Linear(SKETCH_WIDTH + dimensions * bool(catalog.encoder), width)
        self.profile = nn.Linear(profiles.WIDTH, width, bias=False)
        self.kinds = nn.Parameter(torch.randn(len(KINDS), width))
        self.fuse = nn.Sequential(FeedForward(width, 2 * width, self.rate), nn.LayerNorm(width))
        self.match = nn.Parameter(torch.tensor(0.5))  # a tenth of the weight of the encoder's own score
        self.generator = Generator(self.trie, width, self.rate * 0.5)

    def _content(self, items: Tensor) -> Tensor:
        return torch.from_numpy(self.catalog.content[items.cpu().numpy()]).to(items.device)

    def item_vectors(self, items: Tensor) -> Tensor:
        own = self.ids.learned[items]
        if self.training:
            own = own & (torch.rand(len(items), device=items.device) >= HIDDEN_IDS)
        spelling = self.tensor(self.trie.spelling[items.cpu().numpy()])
        tokens = functional.embedding_bag(
            spelling.clamp(min=0), self.tokens.weight, mode="sum", per_sample_weights=(spelling >= 0).float()
        )
        content: Tensor = self.project(self.dropout(self._content(items)))
        return 2 * content + tokens + self.ids.forward(items) * own[:, None]

    def states(self, inputs: Tensor) -> Tensor:
        return self.reader(inputs)  # type: ignore[no-any-return]

    def encoded(self, texts: pa.Array) -> Array:
        """(n, any): a sketch of each query, and then its vector if there is an encoder."""
        documents, encoder = Documents.of_queries(texts), self.catalog.encoder
        parts = [sketch(documents, SKETCH_WIDTH)]
        if encoder:
            parts.append(encoder.tower.encode(documents))
        return np.hstack(parts)

    def _log_queries(self) -> Tensor:
        return self.tensor(self.encoded(self.log.texts))

    def _fused(self, states: Tensor, queries: Tensor | None, profile: Tensor, kinds: Tensor) -> Tensor:
        states = states + self.profile(profile) + functional.embedding(kinds, self.kinds)
        if queries is not None:
            states = states + self.query(self.dropout(queries) * SKETCH_WIDTH**0.5) * queries.any(-1, keepdim=True)
        return self.fuse(states)  # type: ignore[no-any-return]

    def rivals(self) -> Array:
        """For a search, items with no events too. Else one whose title is the query could outrank what all choose."""
        return np.arange(len(self.catalog)) if len(self.log.texts) else super().rivals()

    def forward(self, batch: Windows) -> Tensor:
        log, events, items = self.log, batch.events, self.tensor(batch.items)
        vectors, queries, asked = self.item_vectors(items), None, log.queries[events]
        if len(log.texts):
            rows = np.maximum(asked, 0).ravel()
            queries = (
                self.kept(self._log_queries)[rows]
                if len(log.texts) <= CACHED_QUERIES
                else self.tensor(self.encoded(log.texts.take(rows)))
            )
            shown = self.tensor(asked >= 0) & (torch.rand(asked.shape, device=items.device) >= HIDDEN_INPUTS)
            queries = queries.view(*asked.shape, -1) * shown[..., None]
        profile = self.tensor(log.profile_vectors[log.users[events[:, :1]]])
        profile = profile * (torch.rand(len(events), 1, 1, device=items.device) >= HIDDEN_INPUTS)
        states = self.states(self.embedded(vectors, self.tensor(batch.inputs)))
        states = self._fused(states, queries, profile, self.tensor(log.kinds[events]).long())
        logits = functional.linear(states, vectors, -self.tensor(batch.log_chances))
        if queries is not None and self.catalog.encoder:
            logits = logits + 10 * self.match * queries[..., SKETCH_WIDTH:] @ self._content(items).T
        if queries is not None:
            logits = logits.masked_fill(~shown[..., None] & self.tensor(self.counts[batch.items] == 0), UNKNOWN)
        targets, weights = batch.items[batch.targets].ravel(), self.tensor(batch.weights).flatten()
        return self.softmax_loss(logits, batch) + self.generator.loss(
            states.flatten(0, 1), targets, weights, self.config
        )

    @torch.no_grad()
    def calibrate(self, rng: np.random.Generator) -> None:
        """Choose the kind of event to ask for, and shift the generator's odds of seen items to the log's own rate.

        The generator needs that shift because no token can express "an item from this history".
        """
        self.goal.fill_(self.log.goal())
        self.new_share.fill_(self.log.new_item_share())
        self.new_bonus.zero_()
        self._forget()
        events = rng.permutation(len(self.log))[:2000]
        requests = self.log.requests(events)
        rows, seen = requests.histories.last(self.config.history).pairs()
        rows, seen = np.divmod(np.unique(rows << 32 | seen), 1 << 32)
        chances = np.exp(self.decoder.score(self.read(requests).states, rows, seen))
        odds = logit(np.clip(np.bincount(rows, chances, len(events)), 1e-9, 1 - 1e-6))
        repeats = (seen == self.log.items[events][rows]).sum()
        # One more repeat on each side keeps the shift near nought when there is little to go by.
        self.repeat_odds.fill_(brentq(lambda shift: expit(odds + shift).sum() + np.exp(shift) - repeats - 1, -30, 30))

    def _reader(self) -> Reader:
        return Reader(self)

    def _decoder(self) -> Decoder:
        return Decoder(self.generator)

    def read(self, requests: Requests) -> Reading:
        return self.kept(self._reader)(requests)  # type: ignore[no-any-return]

    @property
    def decoder(self) -> Decoder:
        return self.kept(self._decoder)  # type: ignore[no-any-return]

    def _new_item_prior(self) -> Tensor:
        """Where items with no events are many, they share the part of the events that such items have had."""
        new = ~self.ids.learned
        return new * (self.new_bonus + (self.new_share / new.float().mean()).clamp(max=1).log())

    def _all_content(self) -> Tensor:
        return torch.from_numpy(self.catalog.directions).to(self.start.device)

    def _logits(self, requests: Requests, reading: Reading) -> Tensor:
        logits = products(self.tensor(reading.states), self.kept(self.all_item_vectors))
        logits.addcmul_(self.tensor(~requests.searching)[:, None].float(), self.kept(self._new_item_prior))
        if reading.content is not None:
            logits += products(10 * self.match * self.tensor(reading.content), self.kept(self._all_content))
        return self.with_repeats(logits, requests)

    def scores(self, requests: Requests) -> Tensor:
        return self._logits(requests, self.read(requests)).log_softmax(1)

    def _item_side(self) -> ItemVectors:
        """With `_request_side`, the products of `_logits`. A request's parts have about unit length, so that the
        distances between items, by which an index groups them, are in logits."""
        learned, prior = self.kept(self.all_item_vectors), self.kept(self._new_item_prior)[:, None]
        parts = [Vectors.of(learned.cpu().numpy()).times(self.config.width**0.5), Vectors.of(prior.cpu().numpy())]
        if self.catalog.encoder:
            parts.append(self.catalog.content.times(10 * self.match.item()))
        return SideBySide(*parts)

    def _request_side(self, requests: Requests, reading: Reading) -> Array:
        width = self.config.width
        side = np.zeros((len(requests), self.kept(self._item_side).shape[1]), np.float32)
        side[:, :width], side[:, width] = reading.states / width**0.5, ~requests.searching
        if reading.content is not None:
            side[:, width + 1 :] = reading.content
        return side

    def _hints(self, requests: Requests) -> Array | None:
        if requests.hints is None and requests.searching.any():
            return self.catalog.texts.hints(requests.queries, requests.allowed)
        return requests.hints

    def _sampled_items(self) -> Vectors:
        sample = self.kept(self._item_side)[:: -(-len(self.catalog) // SAMPLED_ITEMS)]
        return Vectors.rounded(sample)

    def _dense_head(self, requests: Requests, reading: Reading) -> Head:
        if not self.indexes:
            return ScannedHead(self._logits(requests, reading))
        search, asked = (
            self.indexes[DENSE].search(self.kept(self._item_side)),
            self._request_side(requests, reading),
        )
        recent = requests.histories.last(self.config.history)
        return IndexedHead(
            search, asked, self._hints(requests), recent, 10 * self.repeat.item(), self.kept(self._sampled_items)
        )

    @torch.no_grad()
    def _likeness(self) -> ItemVectors:
        """Their products are the mean of the cosines of content and of learned vectors."""
        learned = self.kept(self.all_item_vectors).cpu().numpy()
        centred = learned - learned.mean(0)
        directions = Vectors.of(*compact(centred)) if self.catalog.index else Vectors.of(unit_rows(centred))
        return SideBySide(self.catalog.content.times(0.5**0.5), directions.times(0.5**0.5))

    def similar_items(self) -> VectorSearch:
        vectors = self.kept(self._likeness)
        return self.indexes[ALIKE].search(vectors) if self.indexes else VectorSearch(vectors)

    @torch.no_grad()
    def spaces(self, rng: np.random.Generator) -> Iterator[Space]:
        if not self.catalog.index:
            return
        requests = self.log.requests(sample_rows(len(self.log), QUERIES, rng))
        queries = pc.if_else(np.arange(len(requests)) % 2 == 0, requests.queries, None)
        requests = replace(requests, queries=queries)
        asked = self._request_side(requests, self.read(requests))
        yield Space(DENSE, self.kept(self._item_side), asked, self._hints(requests))
        alike = self._likeness()
        yield Space(ALIKE, alike, alike[sample_rows(len(self.catalog), QUERIES, rng)])

    @torch.no_grad()
    def opinion(self, requests: Requests, count: int, barred: Ragged) -> Opinion:
        reading, allowed, catalog = self.read(requests), requests.allowed, self.catalog
        head = self._dense_head(requests, reading)
        generated = self.decoder.search(reading.states, min(len(catalog), self.config.beam), None, allowed).items
        proposals, asked = [head.best(count, allowed, barred), generated], reading.content
        if asked is not None:
            proposals.append(catalog.by_query.nearest(asked, count, allowed, self._hints(requests)).items)

        def figures(rows: Array, items: Array) -> dict[str, Array]:
            logits = head.at(rows, items)
            own = logits - head.log_totals[rows]
            spelt, pairs = own.copy(), self.ids.learned.cpu().numpy()[items] & (logits >= head.bar(SPELT_ITEMS)[rows])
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
        """The hybrid mode rescores the beam's items and the dense head's best. `first` is as in `Generator.search`."""
        reading, allowed = self.read(requests), requests.allowed
        width = min(len(self.catalog), max(beam or self.config.beam, 2 * k))
        if mode == "generative":
            # Barred items take places in the beam that they then lose.
            for spare in sorted({self.config.history, max(self.config.history, int(barred.lengths.max()))}):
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
        scores += requests.histories.holds(rows, items) * self.repeat_odds.item()
        if mode == "hybrid":
            dense, share = head.at(rows, items) - head.log_totals[rows], self.generator_share.item()
            scores = np.where(self.ids.learned.cpu().numpy()[items], share * scores + (1 - share) * dense, dense)
        return best_of(shortlists, scores, k)
