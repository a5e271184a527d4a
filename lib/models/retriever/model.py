"""The retriever: one state for a profile, a history and a query, read by a generator of IDs and by a dense head."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy.optimize import brentq
from scipy.special import expit, logit
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.dssm import sketch
from sidflow.lib.index.ivf import sample_rows
from sidflow.lib.lazy_rows import LazyRows
from sidflow.lib.models.common import profiles
from sidflow.lib.models.common.catalog import SKETCH_WIDTH, Catalog
from sidflow.lib.models.common.indexes import Space
from sidflow.lib.models.common.layers import FeedForward, Table, transformer
from sidflow.lib.models.common.log import KINDS, Log
from sidflow.lib.models.common.ranker import UNKNOWN
from sidflow.lib.models.common.requests import Opinion, Ranked, Requests
from sidflow.lib.models.common.selection import Candidates
from sidflow.lib.models.common.sequential import Sequential
from sidflow.lib.models.common.windows import Windows
from sidflow.lib.models.retriever.answering import Answering
from sidflow.lib.models.retriever.config import RetrieverConfig
from sidflow.lib.models.retriever.generator import Generator
from sidflow.lib.ragged import Ragged
from sidflow.lib.sids.trie import Trie

HIDDEN_IDS = 0.5  # share of items that a step treats as new, so that new items are scored well
HIDDEN_INPUTS = 0.15  # share of queries, and of profiles, that a step leaves out
GENERATOR_SHARE = 0.3  # of a hybrid score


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
        width = config.width
        dimensions = catalog.content.shape[1]
        self.trie = Trie(catalog.tokens)
        self.register_buffer("goal", torch.tensor(0))  # the kind of event that is asked for
        self.register_buffer("repeat_odds", torch.zeros(()))  # the generator's correction for items already seen
        # Stored with the weights, so that a later change of these constants moves no stored model's scores.
        self.register_buffer("generator_share", torch.tensor(GENERATOR_SHARE))
        self.register_buffer("new_share", torch.ones(()))
        self.register_buffer("new_bonus", torch.zeros(()))  # only models from before format 3 have one
        self.project = nn.Linear(dimensions, width)
        self.tokens = Table(self.trie.keys, width)
        self.reader = transformer(width, config.layers, config.history, self.rate)
        self.query = nn.Linear(SKETCH_WIDTH + dimensions * bool(catalog.encoder), width)
        self.profile = nn.Linear(profiles.WIDTH, width, bias=False)
        self.kinds = nn.Parameter(torch.randn(len(KINDS), width))
        self.fuse = nn.Sequential(FeedForward(width, 2 * width, self.rate), nn.LayerNorm(width))
        self.match = nn.Parameter(torch.tensor(0.5))  # a tenth of the weight of the encoder's own score
        self._queries: tuple[pa.Array, LazyRows] | None = None
        self.generator = Generator(self.trie, width, self.rate * 0.5)

    def has_content(self) -> bool:
        return True

    @property
    def can_be_indexed(self) -> bool:
        return self.catalog.index is not None

    def _content(self, items: Tensor) -> Tensor:
        return torch.from_numpy(self.catalog.content[items.cpu().numpy()]).to(items.device)

    def item_vectors(self, items: Tensor) -> Tensor:
        own = self.ids.forward(items)
        if self.training:
            own = own * (torch.rand(len(items), 1, device=items.device) >= HIDDEN_IDS)
        spelling = self.tensor(self.trie.spelling[items.cpu().numpy()])
        tokens = functional.embedding_bag(
            spelling.clamp(min=0), self.tokens.weight, mode="sum", per_sample_weights=(spelling >= 0).float()
        )
        content: Tensor = self.project(self.dropout(self._content(items)))
        return 2 * content + tokens + own

    def states(self, inputs: Tensor) -> Tensor:
        return self.reader(inputs)  # type: ignore[no-any-return]

    def encoded(self, texts: pa.Array) -> Array:
        """(n, any): a sketch of each query, and then its vector if there is an encoder."""
        documents = Documents.of_queries(texts)
        encoder = self.catalog.encoder
        parts = [sketch(documents, SKETCH_WIDTH)]
        if encoder:
            parts.append(encoder.tower.encode(documents))
        return np.hstack(parts)

    def _queries_of(self, log: Log) -> LazyRows:
        """The `encoded` texts of the log that it is training on."""
        texts = log.texts
        if self._queries is None or self._queries[0] is not texts:
            rows = LazyRows(len(texts), self.query.in_features, lambda rows: self.encoded(texts.take(rows)))
            self._queries = texts, rows
        return self._queries[1]

    def _fused(self, states: Tensor, queries: Tensor | None, profile: Tensor, kinds: Tensor) -> Tensor:
        states = states + self.profile(profile) + functional.embedding(kinds, self.kinds)
        if queries is not None:
            states = states + self.query(self.dropout(queries) * SKETCH_WIDTH**0.5) * queries.any(-1, keepdim=True)
        return self.fuse(states)  # type: ignore[no-any-return]

    def rivals(self, log: Log) -> Array:
        """For a search, items with no events too. Else one whose title is the query could outrank what all choose."""
        return np.arange(len(self.catalog)) if len(log.texts) else super().rivals(log)

    def forward(self, batch: Windows) -> Tensor:
        log = batch.log
        events = batch.events
        items = self.tensor(batch.items)
        vectors = self.item_vectors(items)
        queries = None
        asked = log.queries[events]
        if len(log.texts):
            queries = self.tensor(self._queries_of(log)[np.maximum(asked, 0).ravel()])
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
            logits = logits.masked_fill(~shown[..., None] & ~self.ids.learned[items], UNKNOWN)
        targets = batch.items[batch.targets].ravel()
        weights = self.tensor(batch.weights).flatten()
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
        self._queries = None
        events = sample_rows(len(self.log), 2000, rng)
        requests = self.log.requests(events)
        rows, seen = requests.histories.last(self.config.history).pairs()
        rows, seen = np.divmod(np.unique(rows << 32 | seen), 1 << 32)
        chances = np.exp(self.answering.decoder.score(self.answering.read(requests).states, rows, seen))
        odds = logit(np.clip(np.bincount(rows, chances, len(events)), 1e-9, 1 - 1e-6))
        repeats = (seen == self.log.items[events][rows]).sum()
        # One more repeat on each side keeps the shift near nought when there is little to go by.
        self.repeat_odds.fill_(brentq(lambda shift: expit(odds + shift).sum() + np.exp(shift) - repeats - 1, -30, 30))

    @torch.no_grad()
    def _answering(self) -> Answering:
        return Answering(self)

    @property
    def answering(self) -> Answering:
        return self.kept(self._answering)  # type: ignore[no-any-return]

    def scores(self, requests: Requests) -> Tensor:
        return self.answering.logits(requests, self.answering.read(requests)).log_softmax(1)

    def spaces(self, rng: np.random.Generator) -> list[Space]:
        return self.answering.spaces(rng)

    @torch.no_grad()
    def opinion(self, requests: Requests, count: int, barred: Ragged) -> Opinion:
        return self.answering.opinion(requests, count, barred)

    def best(self, requests: Requests, k: int, barred: Ragged, candidates: Candidates, **options: Any) -> Ranked:
        return self.answering.best(requests, k, barred, candidates, **options)
