"""Other ways to spend DHE's budget, and the bytes that each one takes."""

from collections.abc import Iterator
from typing import get_args

import numpy as np
from torch import nn

from sidflow.lib.models.common.method import LONG_LOG
from sidflow.lib.models.common.ranker import Validate
from sidflow.lib.models.common.rounding import STEP_BYTES, restored, rounded
from sidflow.lib.models.dhe.config import DheConfig
from sidflow.lib.models.dhe.hashing import SharedRows, Sharing
from sidflow.lib.models.dhe.model import Dhe, code_bytes
from sidflow.lib.models.factors.model import Factors
from sidflow.lib.training.loop import History

ROUNDED = "8-bit table"


class RoundedTable(Factors):
    def fit(self, rng: np.random.Generator, validate: Validate = None, effort: float = 1) -> History:
        history = super().fit(rng, validate, effort)
        for side in self.users, self.items:
            weight = side.get_parameter("weight")
            weight.data = restored(*rounded(weight.data, 8), 8)
        return history


def parameters(model: nn.Module) -> int:
    return sum(each.numel() for each in model.parameters())


def _parameter_bytes(model: Factors) -> int:
    if isinstance(model, RoundedTable):
        ids = len(model.users.keys) + len(model.items.keys)
        return ids * (model.config.width + STEP_BYTES) + 4 * parameters(model.backbone)
    return 4 * parameters(model)


def learned_bytes(model: Factors) -> int:
    """Of its parameters and its codes: what the budget bounds."""
    coded = sum(len(side.keys) for side in (model.users, model.items) if getattr(side, "has_codes", False))
    return _parameter_bytes(model) + coded * code_bytes(model.config.width)


def serving_bytes(model: Factors) -> int:
    """All that gives its vectors: the weights, the ids' hashes, places and codes, and the side features as float32."""
    total = _parameter_bytes(model) + sum(each.nbytes for each in model.buffers())
    for side in model.users, model.items:
        if features := getattr(side, "features", None):
            total += 4 * features.width * len(side.keys)
    return total


def baselines(model: Dhe, config: DheConfig) -> Iterator[tuple[str, Factors]]:
    """Untrained tables that take as many bytes as `model`."""
    catalog = model.catalog
    log = model.log
    share = min(1, learned_bytes(model) / (4 * config.width * (len(catalog) + len(log.keys))))

    def with_width(width: float) -> DheConfig:
        return config.model_copy(update={"width": min(config.width, max(1, round(width)))})

    yield ROUNDED, RoundedTable.of_tables(catalog, log, with_width(4 * share * config.width - STEP_BYTES))
    if len(log) > LONG_LOG:  # that one is the strongest
        return
    yield "narrower table", Factors.of_tables(catalog, log, with_width(share * config.width))
    for sharing in get_args(Sharing):
        sides = (log.keys, log.histories.lengths), (catalog.keys, model.counts)
        tables = (SharedRows(keys, counts, round(share * len(keys)), config.width, sharing) for keys, counts in sides)
        yield sharing, Factors(catalog, log, config, *tables)
