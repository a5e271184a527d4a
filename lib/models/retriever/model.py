"""The retriever: one state for a profile, a history and a query, read by a generator of IDs and by a dense head."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy.optimize import brentq
from scipy.special import expit, logit
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array, unit_rows
from sidflow.lib.counts.likeness import likeness, pair_products
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.dssm import sketch
from sidflow.lib.models.common import profiles
from sidflow.lib.models.common.catalog import SKETCH_WIDTH, Catalog
from sidflow.lib.models.common.layers import FeedForward, Table, products, transformer
from sidflow.lib.models.common.log import KINDS, Log
from sidflow.lib.models.common.ranker import UNKNOWN, log_total, seen_pairs, top
from sidflow.lib.models.common.requests import NEVER, Opinion, Requests
from sidflow.lib.models.common.sequential import Sequential
from sidflow.lib.models.common.windows import Windows
from sidflow.lib.models.retriever.config import Mode, RetrieverConfig
from sidflow.lib.models.retriever.generator import Generator
from sidflow.lib.models.retriever.trie import Trie
from sidflow.lib.ragged import Ragged

HIDDEN_IDS = 0.5  # share of items that a step treats as new, so that new items are scored well
HIDDEN_INPUTS = 0.15  # share of queries, and of profiles, that a step leaves out
GENERATOR_SHARE = 0.3  # of a hybrid score
SPELT_ITEMS = 40  # of the dense head's best, in a blend: the generator costs more than all the counts
CACHED_QUERIES = 100_000


class Retriever(Sequential):
    label = "Retriever"
    config: RetrieverConfig
    content: Tensor
    goal: Tensor
    repeat_odds: Tensor
    generator_share: Tensor
    new_share: Tensor
    new_bonus: Tensor

    def __init__(self, catalog: Catalog, log: Log, config: RetrieverConfig) -> None:
        super().__init__(catalog, log, config)
        assert catalog.vectors is not None
        width, dimensions, self.trie = config.width, catalog.vectors.shape[1], Trie(catalog.tokens)
        self.register_buffer("content", torch.from_numpy(catalog.directions), False)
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

    def item_vectors(self, items: Tensor) -> Tensor:
        own = self.ids.learned[items]
        if self.training:
            own = own & (torch.rand(len(items), device=items.device) >= HIDDEN_IDS)
        spelling = self.tensor(self.trie.spelling[items.cpu().numpy()])
        tokens = functional.embedding_bag(
            spelling.clamp(min=0), self.tokens.weight, mode="sum", per_sample_weights=(spelling >= 0).float()
        )
        content: Tensor = self.project(self.dropout(self.content.index_select(0, items)))
        return 2 * content + tokens + self.ids.forward(items) * own[:, None]

    @torch.no_grad()
    def likeness_vectors(self) -> Array:
        """(items, any) unit vectors, whose products are the mean of the cosines of content and of learned vectors."""
        learned = self.kept(self.all_item_vectors).cpu().numpy()
        return unit_rows(np.hstack([self.catalog.directions, unit_rows(learned - learned.mean(0))]))

    def states(self, inputs: Tensor) -> Tensor:
        return self.reader(inputs)  # type: ignore[no-any-return]

    def _encoded(self, texts: pa.Array) -> Tensor:
        parts = [sketch(Documents.of_queries(texts), SKETCH_WIDTH)]
        return self.tensor(np.hstack(parts + ([self.catalog.encoder.queries(texts)] if self.catalog.encoder else [])))

    def _log_queries(self) -> Tensor:
        return self._encoded(self.log.texts)

    def _fused(self, states: Tensor, queries: Tensor | None, profile: Tensor, kinds: Tensor) -> Tensor:
        states = states + self.profile(profile) + functional.embedding(kinds, self.kinds)
        if queries is not None:
            states = states + self.query(self.dropout(queries) * SKETCH_WIDTH**0.5) * queries.any(-1, keepdim=True)
        return self.fuse(states)  # type: ignore[no-any-return]

    def _wanted_content(self, queries: Tensor) -> Tensor:
        return 10 * self.match * queries[..., SKETCH_WIDTH:]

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
                else self._encoded(log.texts.take(rows))
            )
            shown = self.tensor(asked >= 0) & (torch.rand(asked.shape, device=items.device) >= HIDDEN_INPUTS)
            queries = queries.view(*asked.shape, -1) * shown[..., None]
        profile = self.tensor(log.profile_vectors[log.users[events[:, :1]]])
        profile = profile * (torch.rand(len(events), 1, 1, device=items.device) >= HIDDEN_INPUTS)
        states = self.states(self.embedded(vectors, self.tensor(batch.inputs)))
        states = self._fused(states, queries, profile, self.tensor(log.kinds[events]).long())
        logits = functional.linear(states, vectors, -self.tensor(batch.log_chances))
        if queries is not None and self.catalog.encoder:
            logits = logits + self._wanted_content(queries) @ self.content.index_select(0, items).T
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
        events = rng.permutation(len(self.log))[:2000]
        requests = self.log.requests(events)
        rows, seen = requests.histories.last(self.config.history).pairs()
        rows, seen = np.divmod(np.unique(rows << 32 | seen), 1 << 32)
        chances = self.generator.score(self.read(requests)[0], rows, seen).exp().cpu().numpy()
        odds = logit(np.clip(np.bincount(rows, chances, len(events)), 1e-9, 1 - 1e-6))
        repeats = (seen == self.log.items[events][rows]).sum()
        # One more repeat on each side keeps the shift near nought when there is little to go by.
        self.repeat_odds.fill_(brentq(lambda shift: expit(odds + shift).sum() + np.exp(shift) - repeats - 1, -30, 30))

    def read(self, requests: Requests) -> tuple[Tensor, Tensor | None]:
        """The states, and the queries' vectors if any ask has one."""
        queries = self._encoded(requests.queries) if requests.searching.any() else None
        return self._fused(self.last_states(requests), queries, self.tensor(requests.profiles), self.goal), queries

    def _new_item_prior(self) -> Tensor:
        """Where items with no events are many, they share the part of the events that such items have had."""
        new = ~self.ids.learned
        return new * (self.new_bonus + (self.new_share / new.float().mean()).clamp(max=1).log())

    def _dense(self, requests: Requests, states: Tensor, queries: Tensor | None) -> Tensor:
        logits = products(states, self.kept(self.all_item_vectors))
        logits.addcmul_(self.tensor(~requests.searching)[:, None].float(), self.kept(self._new_item_prior))
        if queries is not None and self.catalog.encoder:
            logits += products(self._wanted_content(queries), self.content)
        logits = self.with_repeats(logits, requests)
        return logits.sub_(log_total(logits))

    def scores(self, requests: Requests) -> Tensor:
        return self._dense(requests, *self.read(requests))

    @torch.no_grad()
    def opinion(self, requests: Requests, count: int, barred: Ragged) -> Opinion:
        states, queries = self.read(requests)
        dense, directions = self._dense(requests, states, queries), self.catalog.directions
        generated = self.generator.search(states, min(len(self.catalog), self.config.beam), None, requests.allowed)[1]
        proposals, asked = [self.proposals(dense, requests.allowed, barred, count), generated], None
        if queries is not None and self.catalog.encoder:
            asked = queries[:, SKETCH_WIDTH:].contiguous()
            proposals.append(self.proposals(products(asked, self.content), requests.allowed, barred, count))

        bars = top(dense, min(len(self.catalog), SPELT_ITEMS))[0][:, -1]

        @torch.no_grad()
        def figures(rows: Array, items: Array) -> dict[str, Array]:
            own = dense[rows, items]
            spelt, pairs = own.clone(), (self.ids.learned[items] & (own >= bars[rows])).cpu().numpy()
            spelt[pairs] = self.generator.score(states, rows[pairs], items[pairs])
            found = {"network": own.cpu().numpy(), "generator": spelt.cpu().numpy()}
            if asked is not None:
                found["encoder"] = pair_products(asked.cpu().numpy(), directions, rows, items)
            return found | likeness(directions, requests.histories, rows, items)

        return Opinion(np.hstack(proposals), figures)

    def best(
        self,
        requests: Requests,
        k: int,
        mask: Tensor,
        mode: Mode = "hybrid",
        beam: int | None = None,
        first: Array | None = None,
        **_: Any,
    ) -> tuple[Tensor, Tensor]:
        """The hybrid mode rescores the beam's items and the dense head's best. `first` is as in `Generator.search`."""
        if mode == "dense":
            return super().best(requests, k, mask)
        (states, queries), room = self.read(requests), len(self.catalog) - mask.sum(1)
        width = min(len(self.catalog), max(beam or self.config.beam, 2 * k))
        seen = torch.zeros_like(mask).index_put_(seen_pairs(requests.histories, mask.device), mask.new_ones(()))
        # Seen items take places in the beam that they may then lose.
        spare = self.config.history if mode == "generative" else 0
        chances, found = self.generator.search(states, width + spare, first, requests.allowed)
        scores = states.new_full(mask.shape, NEVER).scatter_reduce_(1, self.tensor(found), chances, "amax")
        dense = self._dense(requests, states, queries).masked_fill_(mask, NEVER) if mode == "hybrid" else None
        if dense is None:  # where the beam misses most of what may be offered, as with candidates, score all of that
            reached = ((scores > NEVER) & ~mask).sum(1)
            searched = len(self.catalog) if requests.allowed is None else int(requests.allowed.sum())
            missed = (reached < room.clamp(max=k)) | (room + seen.sum(1) < searched)
            wanted = missed[:, None] & (first is None)
        else:
            wanted = torch.zeros_like(mask).scatter_(1, top(dense, width)[1], True)
        rows, items = (wanted & ~mask & (scores == NEVER)).nonzero().T
        scores[rows, items] = self.generator.score(states, rows.cpu().numpy(), items.cpu().numpy())
        scores += seen * self.repeat_odds
        if dense is not None:
            share = float(self.generator_share)
            mixed = scores.mul_(share).add_(dense, alpha=1 - share)
            scores = torch.where(self.ids.learned, mixed, dense)
        return top(scores.masked_fill_(mask, NEVER), k)
