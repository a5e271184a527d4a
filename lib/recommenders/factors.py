"""A recommender with a vector for each user and each item, from any source of vectors and any backbone."""

import os
from collections.abc import Iterator
from itertools import count
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sidflow.lib.arrays import Array
from sidflow.lib.ranking.catalog import Catalog
from sidflow.lib.ranking.layers import Keyed, Table, adam, gather
from sidflow.lib.ranking.log import Asks, Log
from sidflow.lib.ranking.ranker import UNKNOWN, Ranker, Validate
from sidflow.lib.ranking.windows import HELD_OUT_WEIGHT
from sidflow.lib.recommenders.backbones import BACKBONES, LightGCN
from sidflow.lib.recommenders.config import FactorConfig
from sidflow.lib.training import History, Schedule, train

T = lambda n, d: float(os.environ.get(n, d))
WHOLE_UP_TO = 1 << 25  # pairs of a user and an item. Up to here, a step scores them all.
BATCH, NEGATIVES, SPREAD = 8192, 512, 0.1
WHOLE_STEPS = 3  # such steps that count as an epoch


class Factors(Ranker):
    """`users` and `items` turn row numbers into vectors. `log` must hold each pair once."""

    def __init__(self, catalog: Catalog, log: Log, config: FactorConfig, users: Keyed, items: Keyed) -> None:
        super().__init__(catalog, log)
        self.config, self.users, self.items = config, users, items
        self.backbone = BACKBONES[config.backbone](config.width, log, len(catalog))
        self.active = np.flatnonzero(self.counts)  # an item with no events is no negative, or it could never start
        self.whole = config.loss == "softmax" and self.backbone.is_product and len(log.keys) * len(catalog) <= WHOLE_UP_TO

    @classmethod
    def of_tables(cls, catalog: Catalog, log: Log, config: FactorConfig) -> Self:
        return cls(catalog, log, config, *(Table(keys, config.width, SPREAD) for keys in (log.keys, catalog.keys)))

    def _vectors(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The vectors that the backbone scores, then those that it started from."""
        if not isinstance(self.backbone, LightGCN):
            return (self.users(users), self.items(items)) * 2
        start = torch.cat([side(torch.arange(len(side.keys), device=users.device)) for side in (self.users, self.items)])
        spread, items = self.backbone.propagate(start), items + len(self.users.keys)
        return gather(spread, users), gather(spread, items), gather(start, users), gather(start, items)

    def _everyone(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self._vectors(*(self.tensor(np.arange(len(side.keys))) for side in (self.users, self.items)))

    def _chosen(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        pairs = self.tensor(self.log.users * len(self.catalog) + self.log.items)
        return pairs, self.tensor(self.log.histories.lengths).float(), self.tensor(self.counts).float(), self.tensor(np.where(self.counts, 0, UNKNOWN)).float()

    def _whole_loss(self) -> Tensor:
        (users, items, *starts), (pairs, *counts, inactive) = self._everyone(), self.kept(self._chosen)
        logits = self.backbone.matrix(users, items)
        chosen = logits.add_(inactive.to(logits)).log_softmax(1).flatten().index_select(0, pairs).float()
        penalty = sum((start.float().square().sum(1) * count ** T("PW", 1)).sum() / (count ** T("PW", 1)).sum() for start, count in zip(starts, counts, strict=True))
        return self.config.l2 * penalty - chosen.mean()

    def forward(self, batch: tuple[Array, Array] | None) -> Tensor:
        if batch is None:
            return self._whole_loss()
        events, negatives = batch
        rows = self.tensor(self.log.users[events]), self.tensor(np.append(self.log.items[events], negatives))
        users, items, user_starts, item_starts = self._vectors(*rows)
        items, others = items.tensor_split([len(events)])
        right, loss = self.backbone.pairs(users, items).float(), self.config.loss
        if loss == "softmax":
            against = self.backbone.matrix(users, others).logsumexp(1).float()
            losses = functional.softplus(against - right)
        else:
            wrong = self.backbone.pairs(users[:, None], others.view(len(events), -1, users.shape[1])).float()
            losses = functional.softplus(wrong[:, 0] - right) if loss == "bpr" else functional.softplus(-right) + functional.softplus(wrong).sum(1)
        lengths = user_starts.float().square().sum(1) + item_starts[: len(events)].float().square().sum(1)
        return (losses + self.config.l2 * lengths).mean()

    @property
    def batch_size(self) -> int:
        """A graph is propagated whole at every step, so its steps are few and large."""
        size = min(max(BATCH, len(self.log) // 16), 1 << 17) if isinstance(self.backbone, LightGCN) else BATCH
        return min(len(self.log), size if self.backbone.is_product else 1024)

    def batches(self, rng: np.random.Generator) -> Iterator[tuple[Array, Array] | None]:
        size, shared = self.batch_size, NEGATIVES if self.backbone.is_product else 8
        negatives = {"softmax": shared, "bce": 4 * size, "bpr": size}[self.config.loss]
        events = np.repeat(np.arange(len(self.log)), np.where(self.log.held_out, HELD_OUT_WEIGHT, 1))
        return (None if self.whole else (rng.choice(events, size), rng.choice(self.active, negatives)) for _ in count())

    def steps(self) -> float:
        an_epoch = WHOLE_STEPS if self.whole else max(WHOLE_STEPS, len(self.log) / self.batch_size)
        return min(self.config.max_steps, self.config.epochs * an_epoch)

    @torch.no_grad()
    def _spectral(self) -> None:
        g = self.backbone.graph
        U, w = len(self.users.keys), self.config.width
        x = torch.randn(g.shape[0], w + 8); x[:U] = 0
        for _ in range(4):
            x = torch.linalg.qr(g @ (g @ x))[0]
        u, s, v = torch.linalg.svd(g @ x, full_matrices=False)
        e = ((u + x @ v.T) * s.clamp(max=s[1]) ** T("SE", 1))[:, :w]
        e = e / (torch.tensor(np.concatenate([self.log.histories.lengths, self.counts])).float() + 5)[:, None] ** T("SD", 0.5)
        self.users.weight.copy_(e[:U]); self.items.weight.copy_(e[U:])
        a, b = self._everyone()[:2]
        f = (T("SI", 0) / (a[self.log.users[::50]] * b[self.log.items[::50]]).sum(1).mean()).sqrt()
        self.users.weight.mul_(f); self.items.weight.mul_(f)
        self.scale = float(torch.cat(self._everyone()[2:]).square().sum().div(self.users.sizes.sum() + self.items.sizes.sum()).sqrt())
        print("scale", self.scale)

    def mark_learned(self) -> None:
        self.users.learned |= self.tensor(self.log.histories.lengths > 0)
        self.items.learned |= self.tensor(self.counts > 0)

    def fit(self, rng: np.random.Generator, validate: Validate = None, effort: float = 1) -> History:
        if T("SI", 0):
            self._spectral()
        self.mark_learned()
        rate, layers = self.config.learning_rate * min(1, 2 * effort) * (T("WR", 5) if self.whole else 1), list(self.backbone.parameters())
        if T("REL", 0):
            rate = T("REL", 0) * self.scale
        optimizers = adam(self, rate, without=layers) + (adam(self.backbone, 0.003) if layers else [])
        return train(self, optimizers, self.batches(rng), Schedule.of(effort * self.steps(), 4), self.config.backbone, validate)

    def all_vectors(self) -> tuple[Tensor, Tensor]:
        return self._everyone()[:2]

    def scored_items(self) -> Tensor:
        return self.items.learned

    def scores(self, asks: Asks) -> Tensor:
        """Users whom it has not learned get popular items."""
        (users, items), rows = self.kept(self.all_vectors), self.tensor(asks.users)
        scores = self.backbone.matrix(users[rows], items).masked_fill_(~self.scored_items(), UNKNOWN)
        return torch.where(((rows >= 0) & self.users.learned[rows])[:, None], scores, self.popularity)
