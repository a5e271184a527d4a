"""Tables whose rows have sizes of their own, and ways to choose those within a budget."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sidflow.lib.arrays import Array
from sidflow.lib.models.ciess.config import CiessConfig
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.layers import Table, gather, matching_rows
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.ranker import Validate
from sidflow.lib.models.factors.model import SPREAD, Factors
from sidflow.lib.training.loop import History


class MaskedTable(Table):
    """Row `n` keeps its first `sizes[n]` values. Only those are stored."""

    sizes: Tensor

    def __init__(self, keys: Array, width: int, sizes: Array) -> None:
        super().__init__(keys, width, SPREAD, may_be_sparse=False)
        self.planned = torch.tensor(sizes, dtype=torch.uint8)  # loading restores the sizes that were trained
        self.register_buffer("sizes", self.planned.clone(), False)

    def _mask(self, sizes: Tensor, columns: int | None = None) -> Tensor:
        return torch.arange(columns or self.weight.shape[1], dtype=torch.uint8, device=sizes.device) < sizes[..., None]

    def forward(self, rows: Tensor) -> Tensor:
        return gather(self.weight, rows) * self._mask(self.sizes[rows])

    def first_columns(self, count: int) -> Tensor:
        return self.weight[:, :count] * self._mask(self.sizes, count)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        super()._save_to_state_dict(state, prefix, *arguments)
        state[f"{prefix}values"] = state.pop(f"{prefix}weight")[self._mask(self.sizes)]
        state[f"{prefix}sizes"] = self.sizes

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        values, sizes = state.pop(f"{prefix}values"), state.pop(f"{prefix}sizes").to(self.sizes)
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
        super().__init__(catalog, log, config, *(MaskedTable(keys, config.width, own) for keys, own in sides))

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
    """Whole sizes from 1 to `width`, in proportion to `sizes`, that keep `1 - sparsity` of the table."""
    budget, low, high = int((1 - sparsity) * width * len(sizes) + 1e-6), 0.0, width / sizes.min()
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if np.clip(middle * sizes, 1, width).sum() <= budget else (low, middle)
    exact = np.clip(low * sizes, 1, width)
    whole = exact.astype(int)
    whole[np.argsort(whole - exact, kind="stable")[: max(0, min(budget - whole.sum(), (whole < exact).sum()))]] += 1
    return whole
