"""A recommender with a vector for each user and each item, from any source of vectors and any backbone."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sidflow.lib.arrays import Array
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.heads import Head, ScannedHead
from sidflow.lib.models.common.layers import Keyed, Table, adam, gather
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.products import ProductRanker
from sidflow.lib.models.common.ranker import UNKNOWN, Validate, warm_effort
from sidflow.lib.models.common.requests import Requests
from sidflow.lib.models.common.windows import HELD_OUT_WEIGHT
from sidflow.lib.models.factors.backbones import GMF, MF, MLP, NCF
from sidflow.lib.models.factors.config import FactorConfig
from sidflow.lib.models.factors.graphs import NGCF, LightGCN
from sidflow.lib.training.loop import History, train
from sidflow.lib.training.schedule import Schedule

BACKBONES = {"mf": MF, "gmf": GMF, "mlp": MLP, "ncf": NCF, "lightgcn": LightGCN, "ngcf": NGCF}
MOST_LOGITS = 1 << 26  # that a step holds, in 256 MB
BATCH = 8192
NEGATIVES = 512
SPREAD = 0.1
NARROW = 16  # dimensions. Of two logs, the heavier penalty cost one twice what it gained the other, on validation.
FEWEST_STEPS = 3  # of an epoch


class Batch(NamedTuple):
    events: Array
    negatives: Array | None  # None: every item that the user has not chosen


def frequencies(catalog: Catalog, log: Log) -> Array:
    """Of every user, then of every item."""
    return np.concatenate([log.histories.lengths, np.bincount(log.items, minlength=len(catalog))])


def _exact_softmax_is_cheaper(users: int, items: int, events: int) -> bool:
    """Whether an epoch that scores every pair in each step takes fewer products than one with sampled negatives."""
    return FEWEST_STEPS * users * items <= NEGATIVES * events and users * items <= MOST_LOGITS


class Factors(ProductRanker):
    """`users` and `items` turn row numbers into vectors. `log` must hold each pair once."""

    def __init__(self, catalog: Catalog, log: Log, config: FactorConfig, users: Keyed, items: Keyed) -> None:
        super().__init__(catalog, log)
        self.config = config
        self.users = users
        self.items = items
        self.backbone = BACKBONES[config.backbone](config.width, log, len(catalog))
        products = config.loss == "softmax" and self.backbone.is_product
        self.whole = products and _exact_softmax_is_cheaper(len(log.keys), len(catalog), len(log))
        self.l2 = self._usual_penalty(products) if config.l2 is None else config.l2

    def _usual_penalty(self, is_softmax_of_products: bool) -> float:
        """A row with few events needs more, unless it is narrow, or a graph or the exact softmax holds it in check."""
        if not is_softmax_of_products:
            return 0.002
        if self.whole or isinstance(self.backbone, LightGCN) or self.config.width < NARROW:
            return 0.1
        events_a_row = 2 * len(self.log) / max(1, len(self.log.keys) + int(np.count_nonzero(self.counts)))
        return float(np.interp(events_a_row, [25, 100], [0.25, 0.1]))

    @classmethod
    def of_tables(cls, catalog: Catalog, log: Log, config: FactorConfig) -> Self:
        return cls(
            catalog,
            log,
            config,
            *(Table(keys, config.width, SPREAD, may_be_sparse=True) for keys in (log.keys, catalog.keys)),
        )

    def mean_sizes(self) -> tuple[float, float]:
        """Of the users' vectors, and of the items'."""
        return self.config.width, self.config.width

    def fullness(self) -> float:
        return float(np.sqrt(np.prod(self.mean_sizes())) / self.config.width)

    def _own_vectors(self) -> Tensor:
        return torch.cat([side.every_row() for side in (self.users, self.items)])

    def _spread(self, own: Tensor, hidden: Array | None = None) -> tuple[Tensor, Tensor]:
        spread = self.backbone.propagate(own, hidden) if isinstance(self.backbone, LightGCN) else own
        return spread[: len(self.users.keys)], spread[len(self.users.keys) :]

    def all_vectors(self) -> tuple[Tensor, Tensor]:
        """The users' and the items', as the backbone scores them."""
        return self._spread(self._own_vectors())

    def _whole_loss(self, events: Array) -> tuple[Tensor, Tensor]:
        own = self._own_vectors()
        log = self.log
        logits = self.backbone.matrix(*self._spread(own, events))
        pairs = log.users * len(self.catalog) + log.items
        logits = logits.add_(self.tensor(np.where(self.counts, 0, UNKNOWN)).to(logits))
        with torch.no_grad():
            logits.view(-1)[self.tensor(np.delete(pairs, events))] = UNKNOWN
        chances = logits.log_softmax(1).flatten().index_select(0, self.tensor(pairs[events]))
        # Users with few events count for more than those events, and are held closer to their neighbours.
        weights = self.tensor(log.weights[events] * log.histories.lengths[log.users[events]] ** -0.25).float()
        closer = 3 * min(1, 0.2 / self.fullness()) * len(log) / len(log.keys)
        penalties = frequencies(self.catalog, log) + closer * (np.arange(len(own)) < len(log.keys))
        lengths = (own.square().sum(1) * self.tensor(penalties).float()).sum() / len(log)
        return -(chances.float() * weights).sum() / weights.sum(), lengths

    def _sampled_loss(self, events: Array, negatives: Array) -> tuple[Tensor, Tensor]:
        rows = self.tensor(self.log.users[events]), self.tensor(np.append(self.log.items[events], negatives))
        if isinstance(self.backbone, LightGCN):
            own = self._own_vectors()
            users, items = map(gather, self._spread(own, events), rows, strict=True)
            lengths = gather(
                own.square().sum(1), torch.stack([rows[0], len(self.users.keys) + rows[1][: len(events)]])
            ).sum(0)
        else:
            users = self.users(rows[0])
            items = self.items(rows[1])
            lengths = (users.float().square() + items[: len(events)].float().square()).sum(1)
        items, others = items.tensor_split([len(events)])
        right = self.backbone.pairs(users, items).float()
        if self.config.loss == "softmax":
            losses = functional.softplus(self.backbone.matrix(users, others).logsumexp(1).float() - right)
        else:
            wrong = self.backbone.pairs(users[:, None], others.view(len(events), -1, users.shape[1])).float()
            if self.config.loss == "bpr":
                losses = functional.softplus(wrong[:, 0] - right)
            else:
                losses = functional.softplus(-right) + functional.softplus(wrong).sum(1)
        weights = self.tensor(self.log.weights[events])
        return (losses * weights).sum() / weights.sum(), lengths.mean()

    def forward(self, batch: Batch) -> Tensor:
        loss, lengths = self._whole_loss(batch.events) if batch.negatives is None else self._sampled_loss(*batch)  # type: ignore[arg-type]
        return loss.add(lengths, alpha=self.l2 * self.fullness())  # smaller vectors need less of a penalty

    @property
    def batch_size(self) -> int:
        events = len(self.log)
        if not self.backbone.is_product:  # an MLP needs many small steps
            return min(1024, 1 + events // 16)
        # A graph is propagated whole at every step, so its steps are few and large.
        size = min(max(BATCH, events // 16), 1 << 17) if isinstance(self.backbone, LightGCN) else BATCH
        return min(1 + events // FEWEST_STEPS, events if self.whole else size)

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        """An item with no events is never a negative, or it could not recover once it had some."""
        size = self.batch_size
        shared = NEGATIVES if self.backbone.is_product else 8
        active = np.flatnonzero(self.counts)
        negatives = {"softmax": shared, "bce": 4 * size, "bpr": size}[self.config.loss]
        events = np.repeat(np.arange(len(self.log)), np.where(self.log.held_out, HELD_OUT_WEIGHT, 1))
        while True:
            for chosen in rng.permutation(events)[: len(events) // size * size].reshape(-1, size):
                yield Batch(chosen, None if self.whole else rng.choice(active, negatives))

    def schedule(self, effort: float, time_share: float | None = None) -> Schedule:
        """For these shares of the usual steps and of the usual time. By default they are one share."""
        an_epoch = max(FEWEST_STEPS, len(self.log) / self.batch_size)
        if isinstance(self.backbone, LightGCN):  # it starts well, and each step costs as much as the graph is large
            an_epoch = min(an_epoch, 2 * FEWEST_STEPS)
        steps = min(self.config.epochs * an_epoch, self.config.max_steps or np.inf)
        return Schedule.of(effort * steps, 4, (time_share or effort) * 60 * self.config.minutes)

    def mark_learned(self) -> None:
        self.users.learned |= self.tensor(self.log.histories.lengths > 0)
        self.items.learned |= self.tensor(self.counts > 0)

    @torch.no_grad()
    def _start_from(self, backbone: LightGCN) -> None:
        """The graph's leading vectors. From noise, LightGCN takes several times the steps and ends worse."""
        used = self._own_vectors() != 0
        users, items = (side.get_parameter("weight")[:, : used.shape[1]] for side in (self.users, self.items))
        split = [len(users)]
        sizes = used.sum(1, keepdim=True).float()
        counts = self.tensor(frequencies(self.catalog, self.log))[:, None] + 5.0
        room = self.users.get_parameter("weight").shape[1]  # less than the width, where rows are very many
        vectors = backbone.graph.leading_vectors(room)[:, : used.shape[1]].to(users.device)
        sides = zip(
            (users, items), (0.5, 0.25), *(each.tensor_split(split) for each in (vectors, counts, sizes)), strict=True
        )
        for table, damping, part, count, size in sides:  # those vectors are far too long for frequent rows
            table.mul_(1e-4)[:, : part.shape[1]] += (
                part * (count.mean() / count) ** damping * (size / size.mean()).sqrt()
            )

        def strength(own: Tensor) -> Tensor:
            spread = LightGCN.propagate(backbone, own).tensor_split(split)
            return torch.mul(spread[0].norm(dim=0), spread[1].norm(dim=0)) + 1e-12

        # A dimension that few rows have would be too weak ever to catch up.
        start = self._own_vectors()
        gains = (strength(torch.cat((users, items))) / strength(start)).sqrt().clamp(max=4)
        backbone.gains[: len(gains)] = gains
        length = (start * gains).square().sum(1).mean().sqrt()
        users.div_(length)
        items.div_(length)

    def fit(self, rng: np.random.Generator, validate: Validate = None, effort: float = 1) -> History:
        is_first = not self.users.learned.any()
        return self._train(rng, validate, effort, 1 if is_first else min(1, 2 * effort))

    def refresh(self, new: Array, rng: np.random.Generator) -> None:
        """A graph brings new events in by itself, so its steps can be small, and its answers steady from day to day."""
        if isinstance(self.backbone, LightGCN):
            self._train(rng, None, warm_effort(new), warm_effort(new) / 2)
        else:
            super().refresh(new, rng)

    def _train(self, rng: np.random.Generator, validate: Validate, effort: float, rate_share: float) -> History:
        layers = list(self.backbone.parameters())
        if not self.users.learned.any() and isinstance(self.backbone, LightGCN):
            self._start_from(self.backbone)
        self.mark_learned()
        # Fewer values must each move further, and a step on much of the log can be longer.
        rate = (
            self.config.learning_rate
            * (64 / sum(self.mean_sizes())) ** 0.5
            * (2 if 20 * self.batch_size > len(self.log) else 1)
        )
        optimizers = adam(self, rate * rate_share, without=layers)
        optimizers += adam(self.backbone, 0.003) if layers else []
        return train(self, optimizers, self.batches(rng), self.schedule(effort), self.label, validate)

    def scored_items(self) -> Tensor:
        return self.items.learned

    def is_scored(self) -> Array:
        return self.scored_items().cpu().numpy()

    @property
    def can_be_indexed(self) -> bool:
        return self.backbone.is_product

    def _item_vectors(self) -> Tensor:
        return self.kept(self.all_vectors)[1] if isinstance(self.backbone, LightGCN) else self.items.every_row()

    def vectors_of(self, items: Array) -> Array:
        rows = self.tensor(items)
        vectors = self.kept(self._item_vectors)[rows] if isinstance(self.backbone, LightGCN) else self.items(rows)
        return vectors.float().numpy(force=True)  # type: ignore[no-any-return]

    def _user_vectors(self, requests: Requests) -> Tensor:
        rows = self.tensor(requests.users).clamp(min=0)
        vectors = self.kept(self.all_vectors)[0][rows] if isinstance(self.backbone, LightGCN) else self.users(rows)
        return vectors.float()  # type: ignore[no-any-return]

    def request_vectors(self, requests: Requests) -> Array:
        return self.backbone.weighted(self._user_vectors(requests)).numpy(force=True)

    def strangers(self, requests: Requests) -> Array:
        """Users whom it has not learned."""
        rows = self.tensor(requests.users)
        return ((rows < 0) | ~self.users.learned[rows]).cpu().numpy()

    def head(self, requests: Requests) -> Head:
        return super().head(requests) if len(self.users.keys) else ScannedHead(self.scores(requests))

    def scores(self, requests: Requests) -> Tensor:
        if not len(self.users.keys):  # all of them have been erased
            return self.popularity.repeat(len(requests), 1)
        scores = self.backbone.matrix(self._user_vectors(requests), self.kept(self._item_vectors))
        scores.masked_fill_(~self.scored_items(), UNKNOWN)
        scores[self.tensor(self.strangers(requests))] = self.popularity
        return scores
