"""The DHE recommender: a network for users and one for items, which first imitate full tables."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array
from sidflow.lib.lazy_rows import LazyRows
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.layers import Keyed, Table, adam
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.ranker import Validate
from sidflow.lib.models.common.rounding import STEP_BYTES, packed, restored, rounded, unpacked
from sidflow.lib.models.dhe.config import DheConfig
from sidflow.lib.models.dhe.deep_hash import DeepHashEmbedding, parameter_count
from sidflow.lib.models.dhe.features import user_features
from sidflow.lib.models.factors.model import SPREAD, Factors
from sidflow.lib.training.loop import History, train
from sidflow.lib.training.optimizers import Muon
from sidflow.lib.training.schedule import Schedule

NARROWEST = 16  # hidden units; a small log gets this many even if its budget is less
CACHE_BYTES = 512 << 20  # of encodings, in training only
HIDDEN_IDS = 0.2  # share of ids that a step treats as new, where there are side features or codes
FEATURE_LENGTH = 32  # about that of an encoding
IDS_A_STEP = 2048
IDS_AT_ONCE = 8192
TOP_SHARE = 0.08
SHARPNESS = 2
AFTER_IMITATION = 0.1  # of the steps on pairs
CODE_BITS = 4


class TimeShares(NamedTuple):
    """Of the minutes."""

    teacher: float
    imitation: float  # each side's
    pairs: float


# With codes, the teacher decides most of the quality.
WITH_CODES = TimeShares(0.65, 0.1, 0.15)
WITHOUT_CODES = TimeShares(0.25, 0.25, 0.25)


def code_bytes(width: int) -> int:
    """Of one id."""
    return (width + 1) // 2 + STEP_BYTES


def _features_of(features: LazyRows, rows: Tensor) -> Tensor:
    return torch.from_numpy(features[rows.cpu().numpy()]).to(rows.device)


class Hashed(Keyed):
    """One side's vectors. An id that it has not learned is encoded as zeros, since its hashes would be noise.

    With codes, an id's rounded vector is a side feature, and the network's output is added to it. A new id's is zero.
    """

    codes: Tensor
    steps: Tensor

    def __init__(self, keys: Array, features: LazyRows, budget: int, config: DheConfig, has_codes: bool) -> None:
        super().__init__(keys)
        self.features = features
        self.has_codes = has_codes
        extra = features.width + has_codes * config.width
        budget = max(budget, parameter_count(config.hashes + extra, NARROWEST, config.blocks, config.width))
        self.embedding = DeepHashEmbedding(config.width, budget, config.hashes, config.blocks, config.encoding, extra)
        self._cache: Tensor | None = None
        if has_codes:
            self.register_buffer("codes", torch.zeros(len(keys), (config.width + 1) // 2, dtype=torch.uint8))
            self.register_buffer("steps", torch.zeros(len(keys), dtype=torch.int16))
            for each in self.embedding.network[-1].parameters():
                nn.init.zeros_(each)

    def _id_parameters(self) -> list[tuple[str, Tensor]]:
        return [("codes", self.codes), ("steps", self.steps)] if self.has_codes else []

    def set_codes(self, vectors: Tensor) -> None:
        codes, steps = rounded(vectors, CODE_BITS)
        self.codes = packed(codes)
        self.steps = steps * self.learned

    def train(self, mode: bool = True) -> Self:
        if mode and self._cache is None and 2 * len(self.keys) * self.embedding.constants.shape[1] <= CACHE_BYTES:
            self._cache = torch.cat([self.embedding.encode(keys).bfloat16() for keys in self.keys.split(IDS_AT_ONCE)])
        return super().train(mode)

    def forward(self, rows: Tensor) -> Tensor:
        if self.training and len(rows) == 1:  # BatchNorm needs two
            return self.forward(rows.repeat(2))[:1]
        if not self.training and len(rows) > IDS_AT_ONCE:
            return torch.cat([self.forward(part) for part in rows.split(IDS_AT_ONCE)])
        if self.training and self._cache is not None:
            inputs = self._cache.index_select(0, rows)
        else:
            inputs = self.embedding.encode(self.keys[rows])
        inputs = inputs if torch.is_autocast_enabled(rows.device.type) else inputs.float()
        hidden = ~self.learned[rows]
        if self.training and (self.features.width or self.has_codes):
            hidden |= torch.rand(len(rows), device=rows.device) < HIDDEN_IDS
        inputs.index_fill_(0, hidden.nonzero()[:, 0], 0)
        if self.features.width:
            inputs = torch.cat([inputs, FEATURE_LENGTH * _features_of(self.features, rows).to(inputs)], 1)
        if not self.has_codes:
            return self.embedding.network(inputs)  # type: ignore[no-any-return]
        width = self.embedding.embedding_dim
        known = restored(unpacked(self.codes[rows], width), self.steps[rows] * ~hidden, CODE_BITS)
        inputs = torch.cat([inputs, FEATURE_LENGTH * functional.normalize(known).to(inputs)], 1)
        return torch.add(known, self.embedding.network(inputs))


class _Described(Table):
    """The teacher's table, where there are side features. Half the time a row is hidden, and they must do alone."""

    def __init__(self, side: Hashed, width: int) -> None:
        super().__init__(side.keys.cpu().numpy(), width, SPREAD, may_be_sparse=True)
        self.features = side.features
        self.project = nn.Linear(side.features.width, width, bias=False)

    def forward(self, rows: Tensor) -> Tensor:
        if not self.training and len(rows) > IDS_AT_ONCE:  # all the ids' features would take gigabytes
            return torch.cat([self.forward(part) for part in rows.split(IDS_AT_ONCE)])
        shown = torch.rand(len(rows), 1, device=rows.device) >= 0.5 if self.training else 0.5
        return torch.add(super().forward(rows) * shown, self.project(_features_of(self.features, rows) / 2))


def _optimizers(model: nn.Module, rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the networks' hidden layers, and Adam for the rest."""
    layers = [layer for side in model.modules() if isinstance(side, Hashed) for layer in side.modules()]
    hidden = [layer.get_parameter("weight") for layer in layers if isinstance(layer, nn.Linear) and layer.bias is None]
    return [Muon(hidden, rate, 0.05), *adam(model, rate, without=hidden)]


class _Imitation(nn.Module):
    """A side learns which of the other side's vectors score highly with its teacher's.

    A network has too little room to copy the vectors, and would spend most of it on pairs that score low anyway.
    """

    def __init__(
        self, side: Hashed, teacher: Tensor, others: Tensor, score: Callable[[Tensor, Tensor], Tensor], rivals: int
    ) -> None:
        super().__init__()
        self.side = side
        self.teacher = teacher
        self.others = others
        self.score = score
        self.rivals = rivals
        self.bar = score(*(each[torch.randint(len(each), (512,))] for each in (teacher, others))).quantile(
            1 - TOP_SHARE
        )

    def forward(self, rows: Tensor) -> Tensor:
        others = self.others[torch.randint(len(self.others), (self.rivals,))]
        own, wanted = (
            SHARPNESS * (self.score(each, others) - self.bar) for each in (self.side(rows), self.teacher[rows])
        )
        return functional.binary_cross_entropy_with_logits(own, wanted.sigmoid())


class Dhe(Factors):
    label = "DHE"
    config: DheConfig
    users: Hashed
    items: Hashed

    def __init__(self, catalog: Catalog, log: Log, config: DheConfig, parameters: int, has_codes: bool = False) -> None:
        users = LazyRows.nothing(len(log.keys))
        items = LazyRows.nothing(len(catalog))
        if config.side_features and catalog.columns:
            users = user_features(catalog, log)
            items = catalog.attributes
        sides = (
            Hashed(*side, parameters // 2, config, has_codes) for side in ((log.keys, users), (catalog.keys, items))
        )
        super().__init__(catalog, log, config, *sides)
        if config.l2 is None:  # a network overfits less than a table
            self.l2 /= 4
        self.time_shares = WITH_CODES if has_codes else WITHOUT_CODES
        usual = 10 if has_codes else 350
        if items.width:  # with side features, more passes gain nothing
            usual = 40
        self.passes = usual if config.distil is None else config.distil
        self.teacher: list[Factors] = []  # in a list, so that it is no part of the state

    def scored_items(self) -> Tensor:
        return self.items.learned | bool(self.items.features.width)

    @property
    def table_config(self) -> DheConfig:
        """Of the teacher, and of the tables that it is compared with."""
        return self.config.model_copy(update={"minutes": self.time_shares.teacher * self.config.minutes})

    def full_table(self) -> Factors:
        """Untrained, with the same side features."""
        if not self.items.features.width:
            return Factors.of_tables(self.catalog, self.log, self.table_config)
        sides = (_Described(side, self.config.width) for side in (self.users, self.items))
        return Factors(self.catalog, self.log, self.table_config, *sides)

    def _imitate(self, teacher: Factors, rng: np.random.Generator) -> None:
        self.backbone.load_state_dict(teacher.backbone.state_dict())
        with torch.no_grad():
            users, items = teacher.all_vectors()
        if self.users.has_codes:
            self.users.set_codes(users)
            self.items.set_codes(items)
        score = teacher.backbone.requires_grad_(False).matrix
        rivals = 256 if self.backbone.is_product else 8
        imitations = (
            (_Imitation(self.users, users, items[self.items.learned], score, rivals), self.log.histories.lengths),
            (
                _Imitation(
                    self.items, items, users[self.users.learned], lambda own, others: score(others, own).T, rivals
                ),
                self.counts,
            ),
        )
        for imitation, counts in imitations:
            size = min(IDS_A_STEP, 2 + len(counts) // 2)
            chances = np.sqrt(counts).cumsum()
            batches = (self.tensor(np.searchsorted(chances, (1 - rng.random(size)) * chances[-1])) for _ in count())
            steps = min(self.passes * len(counts) / size, 2 * (self.config.max_steps or np.inf))
            schedule = Schedule.of(steps, 1, self.time_shares.imitation * 60 * self.config.minutes)
            train(imitation, _optimizers(imitation, 0.02), batches, schedule, "DHE's imitation")

    def fit(self, rng: np.random.Generator, validate: Validate = None, effort: float = 1) -> History:
        first = not self.users.learned.any()
        time_share = effort
        self.mark_learned()
        if first and self.passes:
            self.teacher = [self.full_table().to(self.popularity.device)]
            self.teacher[0].fit(rng)
            self._imitate(self.teacher[0], rng)
            time_share *= self.time_shares.pairs
            effort *= AFTER_IMITATION
        optimizers = _optimizers(self, 0.003 * min(1, 2 * effort))
        return train(self, optimizers, self.batches(rng), self.schedule(effort, time_share), self.label, validate)
