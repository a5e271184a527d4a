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
from sidflow.lib.models.factors.model import SPREAD, Factors
from sidflow.lib.training.loop import History

MOST_VALUES = 1 << 26  # of all the rows at the largest size. Training holds about ten copies of that.


def largest_size(rows: int, width: int) -> int:
    return int(np.clip(MOST_VALUES // max(1, rows), 1, width))


def _widened(vectors: Tensor, width: int) -> Tensor:
    return vectors if vectors.shape[-1] == width else functional.pad(vectors, (0, width - vectors.shape[-1]))


class MaskedTable(Table):
    """Row `n` keeps its first `sizes[n]` values. Only those are stored."""

    sizes: Tensor

    def __init__(self, keys: Array, width: int, sizes: Array, columns: int) -> None:
        """It has room for sizes up to `columns`."""
        super().__init__(keys, columns, SPREAD)
        self.width = width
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
        state[f"{prefix}values"] = state.pop(f"{prefix}weight")[self._mask(self.sizes)]
        state[f"{prefix}sizes"] = self.sizes

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        values, sizes = state.pop(f"{prefix}values"), state.pop(f"{prefix}sizes").to(self.sizes)
        if len(sizes) and sizes.max() > self.weight.shape[1]:  # it was trained on a smaller catalog
            self.weight = nn.Parameter(_widened(self.weight.detach(), int(sizes.max())))
        mask, rows = self._mask(sizes), matching_rows(self.keys, state[f"{prefix}keys"])
        self.sizes[rows >= 0] = sizes[rows[rows >= 0]]
        state[f"{prefix}weight"] = values.new_zeros(mask.shape).masked_scatter(mask, values)
        super()._load_from_state_dict(state, prefix, *arguments)

    def stored_bytes(self) -> int:
        return self.weight.element_size() * int(self.sizes.sum()) + len(self.sizes)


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
        super().__init__(catalog, log, config, *(MaskedTable(keys, config.width, own, columns) for keys, own in sides))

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
        return super()._train(rng, validate, effort, rate_share)

    def mean_sizes(self) -> tuple[float, float]:
        return float(self.users.sizes.float().mean()), float(self.items.sizes.float().mean())


def fitted(sizes: Array, width: int, sparsity: float) -> Array:
    """Whole sizes from 1 to the largest, in proportion to `sizes`, that keep `1 - sparsity` of the table."""
    budget = int((1 - sparsity) * width * len(sizes) + 1e-6)
    width = largest_size(len(sizes), width)
    low, high = 0.0, width / sizes.min()
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if np.clip(middle * sizes, 1, width).sum() <= budget else (low, middle)
    exact = np.clip(low * sizes, 1, width)
    whole = exact.astype(int)
    whole[np.argsort(whole - exact, kind="stable")[: max(0, min(budget - whole.sum(), (whole < exact).sum()))]] += 1
    return whole
