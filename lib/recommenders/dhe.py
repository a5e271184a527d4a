"""The DHE recommender: a network for users and one for items, which first imitate full tables."""

import os
from itertools import count

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from sidflow.lib.arrays import Array, unit_rows
from sidflow.lib.ranking.catalog import Catalog
from sidflow.lib.ranking.layers import Keyed, adam
from sidflow.lib.ranking.log import Log
from sidflow.lib.ranking.ranker import Validate
from sidflow.lib.recommenders.config import DheConfig
from sidflow.lib.recommenders.deep_hash import DeepHashEmbedding, parameter_count
from sidflow.lib.recommenders.factors import Factors
from sidflow.lib.training import History, Schedule, train

T = lambda n, d: float(os.environ.get(n, d))
NARROWEST = 16  # hidden units; a small log gets this many even if its budget is less
CACHE_BYTES = 512 << 20  # of encodings, in training only
HIDDEN_IDS = 0.2  # share of ids that a step treats as new, where there are side features to go by
IDS_A_STEP = int(T("IB", 2048))


class Hashed(Keyed):
    """One side's vectors. An id that it has not learned is encoded as zeros, since its hashes would be noise."""

    features: Tensor

    def __init__(self, keys: Array, features: Array, budget: int, config: DheConfig) -> None:
        super().__init__(keys)
        self.register_buffer("features", torch.tensor(features), False)
        budget = max(budget, parameter_count(config.hashes + features.shape[1], NARROWEST, config.blocks, config.width))
        self.embedding = DeepHashEmbedding(config.width, budget, config.hashes, config.blocks, config.encoding, features.shape[1])
        self._cache: Tensor | None = None

    def train(self, mode: bool = True) -> "Hashed":
        fits = mode and 2 * len(self.keys) * self.embedding.constants.shape[1] <= CACHE_BYTES
        self._cache = torch.cat([self.embedding.encode(keys).bfloat16() for keys in self.keys.split(8192)]) if fits else None
        return super().train(mode)

    def forward(self, rows: Tensor) -> Tensor:
        if not self.training and len(rows) > 8192:
            return torch.cat([self(part) for part in rows.split(8192)])
        inputs = self.embedding.encode(self.keys[rows]) if self._cache is None else self._cache.index_select(0, rows)
        inputs = inputs if torch.is_autocast_enabled(rows.device.type) else inputs.float()
        hidden = ~self.learned[rows]
        if self.training and self.features.shape[1]:
            hidden |= torch.rand(len(rows), device=rows.device) < HIDDEN_IDS
        inputs[hidden] = 0
        if self.features.shape[1]:
            inputs = torch.cat([inputs, (T("FS", 32) * self.features.index_select(0, rows)).to(inputs)], 1)
        return self.embedding.network(inputs)  # type: ignore[no-any-return]


def _optimizers(model: nn.Module, rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the hidden layers: a network that must memorise learns several times faster with it."""
    hidden = [layer.weight for side in model.modules() if isinstance(side, Hashed) for layer in side.embedding.network[:-1:3]]
    return [torch.optim.Muon(hidden, rate, T("MWD", 0.02), momentum=T("MOM", 0.95), adjust_lr_fn="match_rms_adamw"), *adam(model, rate, without=hidden)]


class _Imitation(nn.Module):
    def __init__(self, side: Hashed, targets: Tensor, others: Tensor) -> None:
        super().__init__()
        # An error counts by how far it moves the scores against the other side.
        values, axes = torch.linalg.eigh(others.T @ others / len(others))
        self.side, self.targets, self.metric = side, targets, axes * values.clamp(min=0) ** (T("MP", 0.5))

    def forward(self, rows: Tensor) -> Tensor:
        return ((self.side(rows).float() - self.targets[rows]) @ self.metric).float().square().sum(1).mean()


def table_parameters(catalog: Catalog, log: Log, width: int) -> int:
    return width * (len(catalog) + len(log.keys))


def budget(catalog: Catalog, log: Log, config: DheConfig) -> int:
    return int(config.budget if config.budget > 1 else config.budget * table_parameters(catalog, log, config.width))


class Dhe(Factors):
    config: DheConfig
    users: Hashed
    items: Hashed

    def __init__(self, catalog: Catalog, log: Log, config: DheConfig, parameters: int) -> None:
        items, users = np.empty((len(catalog), 0), np.float32), np.empty((len(log.keys), 0), np.float32)
        if config.side_features and catalog.columns:
            chose = sparse.csr_array((np.ones(len(log), np.float32), (log.users, log.items)), shape=(len(users), len(items)))
            items, users = catalog.attributes, np.hstack([unit_rows(chose @ catalog.attributes), log.profile_vectors / 4])
        sides = (Hashed(*side, parameters // 2, config) for side in ((log.keys, users), (catalog.keys, items)))
        super().__init__(catalog, log, config, *sides)
        self.teacher: list[Factors] = []  # in a list, so that it is no part of the state

    def scored_items(self) -> Tensor:
        return self.items.learned | bool(self.items.features.shape[1])

    def _distil(self, rng: np.random.Generator, validate: Validate, effort: float) -> None:
        teacher = Factors.of_tables(self.catalog, self.log, self.config).to(self.popularity.device)
        if os.environ.get("TEACH"):
            teacher = torch.load(os.environ["TEACH"], weights_only=False)
        else:
            teacher.fit(rng)
        self.teacher = [teacher]
        self.backbone.load_state_dict(teacher.backbone.state_dict())
        with torch.no_grad():
            users, items = teacher.all_vectors()
        for side, targets, others, counts in (self.users, users, items, self.log.histories.lengths), (self.items, items, users, self.counts):
            size, imitation = min(IDS_A_STEP, 2 + len(counts) // 4), _Imitation(side, targets, others)
            chances = counts ** T("CP", 0.5) * (counts > 0)
            pool = rng.choice(len(counts), 64 * max(size, min(len(counts), 1 << 16)), p=chances / chances.sum())
            batches = (self.tensor(rng.choice(pool, size)) for _ in count())
            steps = min(self.config.distil * len(counts) / size, 2 * self.config.max_steps)
            h = train(imitation, _optimizers(imitation, T("DR", 0.01)), batches, Schedule.of(steps, 1), "DHE")
        if validate and os.environ.get("TEACH"):
            self.eval(); print("distilled", h.losses, validate())

    def fit(self, rng: np.random.Generator, validate: Validate = None, effort: float = 1) -> History:
        first = not self.users.learned.any()
        self.mark_learned()
        if first and self.config.distil:
            self._distil(rng, validate, effort)
            effort *= T("FE", 0.15)
        rate = 0.003 * min(1, 2 * effort) * T("FR", 1)
        return train(self, _optimizers(self, rate), self.batches(rng), Schedule.of(effort * self.steps(), 4), "DHE", validate)
