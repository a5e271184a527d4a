"""Tables whose rows have sizes of their own, and ways to choose those within a budget."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array
from sidflow.lib.models.ciess.config import CiessConfig
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.layers import Table, gather, matching_rows
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.ranker import Validate
from sidflow.lib.models.common.rounding import STEP_BYTES, restored, rounded
from sidflow.lib.models.factors.model import SPREAD, Factors
from sidflow.lib.training.loop import History

MOST_VALUES = 1 << 26  # of all the rows at the largest size. Training holds about ten copies of that.


def largest_size(rows: int, width: int) -> int:
    return int(np.clip(MOST_VALUES // max(1, rows), 1, width))


def _step_bytes(bits: int) -> int:
    return STEP_BYTES if bits == 8 else 0


def mean_size(config: CiessConfig, sparsity: float) -> float:
    """The values that a row has room for."""
    return ((1 - sparsity) * 4 * config.width - _step_bytes(config.bits)) / (config.bits // 8)


def _widened(vectors: Tensor, width: int) -> Tensor:
    return vectors if vectors.shape[-1] == width else functional.pad(vectors, (0, width - vectors.shape[-1]))


class MaskedTable(Table):
    """Row `n` keeps its first `sizes[n]` values. Only those are stored."""

    sizes: Tensor

    def __init__(self, keys: Array, width: int, sizes: Array, columns: int, bits: int) -> None:
        """It has room for sizes up to `columns`."""
        super().__init__(keys, columns, SPREAD)
        self.width = width
        self.bits = bits
        self.planned = torch.tensor(sizes, dtype=torch.uint8)  # loading restores the sizes that were trained
        self.register_buffer("sizes", self.planned.clone(), False)

    def _mask(self, sizes: Tensor, columns: int | None = None) -> Tensor:
        return torch.arange(columns or self.weight.shape[1], dtype=torch.uint8, device=sizes.device) < sizes[..., None]

    def forward(self, rows: Tensor) -> Tensor:
        return _widened(gather(self.weight, rows) * self._mask(self.sizes[rows]), self.width)

    def first_columns(self, count: int) -> Tensor:
        own = self.weight[:, :count]
        return _widened(own * self._mask(self.sizes, own.shape[1]), count)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        super()._save_to_state_dict(state, prefix, *arguments)
        weight = state.pop(f"{prefix}weight")
        mask = self._mask(self.sizes)
        if self.bits == 8:
            weight, state[f"{prefix}steps"] = rounded(weight * mask, self.bits)
        state[f"{prefix}values"] = weight[mask]
        state[f"{prefix}sizes"] = self.sizes

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        values = state.pop(f"{prefix}values")
        sizes = state.pop(f"{prefix}sizes").to(self.sizes)
        if len(sizes) and sizes.max() > self.weight.shape[1]:  # it was trained on a smaller catalog
            self.weight = nn.Parameter(_widened(self.weight.detach(), int(sizes.max())))
        mask = self._mask(sizes)
        rows = matching_rows(self.keys, state[f"{prefix}keys"])
        self.sizes[rows >= 0] = sizes[rows[rows >= 0]]
        weight = values.new_zeros(mask.shape, device=mask.device).masked_scatter(mask, values.to(mask.device))
        if f"{prefix}steps" in state:
            weight = restored(weight, state.pop(f"{prefix}steps").to(mask.device), 8).mul_(mask)
        state[f"{prefix}weight"] = weight
        super()._load_from_state_dict(state, prefix, *arguments)

    def stored_bytes(self) -> int:
        return self.bits // 8 * int(self.sizes.sum()) + (1 + _step_bytes(self.bits)) * len(self.sizes)


class Ciess(Factors):
    """`sizes` has the users' rows, then the items'."""

    label = "CIESS"
    config: CiessConfig
    users: MaskedTable
    items: MaskedTable

    def __init__(self, catalog: Catalog, log: Log, config: CiessConfig, sizes: Array | None = None) -> None:
        sizes = np.full(len(log.keys) + len(catalog), config.width) if sizes is None else sizes
        sides = zip((log.keys, catalog.keys), np.split(sizes, [len(log.keys)]), strict=True)
        columns = max(int(sizes.max(initial=0)), largest_size(len(sizes), config.width))
        tables = (MaskedTable(keys, config.width, own, columns, config.bits) for keys, own in sides)
        super().__init__(catalog, log, config, *tables)

    def _own_vectors(self) -> Tensor:
        """Without layers, a column that no row has stays zero, and need not be computed."""
        largest = int(torch.cat([self.users.sizes, self.items.sizes]).max())
        count = self.config.width if list(self.backbone.parameters()) else largest
        return torch.cat([side.first_columns(count) for side in (self.users, self.items)])

    def stored_bytes(self) -> int:
        return self.users.stored_bytes() + self.items.stored_bytes()

    def _train(self, rng: np.random.Generator, validate: Validate, effort: float, rate_share: float) -> History:
        for table in self.users, self.items:
            table.sizes.copy_(table.planned)
        history = super()._train(rng, validate, effort, rate_share)
        self.load_state_dict(self.state_dict())  # so that it answers as it will once it is stored
        return history

    def mean_sizes(self) -> tuple[float, float]:
        return float(self.users.sizes.float().mean()), float(self.items.sizes.float().mean())


class Pruned(Ciess):
    """A baseline: the largest values of a trained full table. Each one's place takes a byte."""

    kept_values: Tensor

    def __init__(self, full: Ciess, sparsity: float) -> None:
        super().__init__(full.catalog, full.log, full.config)
        self.load_state_dict(full.state_dict())
        magnitudes = full._own_vectors().detach().abs()
        a_value = self.config.bits // 8
        count = int(len(magnitudes) * mean_size(self.config, sparsity) * a_value / (a_value + 1))
        kept = torch.zeros_like(magnitudes, dtype=torch.bool)
        kept.view(-1)[magnitudes.flatten().argsort(descending=True)[: max(1, count)]] = True
        self.register_buffer("kept_values", kept, False)

    def _own_vectors(self) -> Tensor:
        return super()._own_vectors() * self.kept_values

    def stored_bytes(self) -> int:
        bits = self.config.bits
        kept = self.kept_values
        return (bits // 8 + 1) * int(kept.sum()) + (1 + _step_bytes(bits)) * len(kept)

    def mean_sizes(self) -> tuple[float, float]:
        users, items = self.kept_values.sum(1).float().tensor_split([len(self.users.keys)])
        return max(1, float(users.mean())), max(1, float(items.mean()))


def fitted(sizes: Array, config: CiessConfig, sparsity: float) -> Array:
    """Whole sizes from 1 to the largest, in proportion to `sizes`, that save that share of a float32 table's bytes."""
    budget = int(mean_size(config, sparsity) * len(sizes) + 1e-6)
    width = largest_size(len(sizes), config.width)
    low = 0.0
    high = width / sizes.min()
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if np.clip(middle * sizes, 1, width).sum() <= budget else (low, middle)
    exact = np.clip(low * sizes, 1, width)
    whole = exact.astype(int)
    whole[np.argsort(whole - exact, kind="stable")[: max(0, min(budget - whole.sum(), (whole < exact).sum()))]] += 1
    return whole
