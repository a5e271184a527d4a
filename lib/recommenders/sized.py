"""Tables whose rows have sizes of their own, and ways to choose those within a budget."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from sidflow.lib.arrays import Array
from sidflow.lib.ranking.catalog import Catalog
from sidflow.lib.ranking.layers import Table, gather
from sidflow.lib.ranking.log import Log
from sidflow.lib.recommenders.config import CiessConfig
from sidflow.lib.recommenders.factors import SPREAD, Factors

Fitting = Literal["scaled", "shifted"]


class MaskedTable(Table):
    """Row `n` keeps its first `sizes[n]` values. Only those are stored."""

    sizes: Tensor

    def __init__(self, keys: Array, width: int, sizes: Array) -> None:
        super().__init__(keys, width, SPREAD, may_be_sparse=False)
        self.register_buffer("sizes", torch.tensor(sizes, dtype=torch.uint8), False)

    def _mask(self, sizes: Tensor) -> Tensor:
        return torch.arange(self.weight.shape[1], device=sizes.device) < sizes[..., None]

    def forward(self, rows: Tensor) -> Tensor:
        return gather(self.weight, rows) * self._mask(self.sizes[rows])

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        super()._save_to_state_dict(state, prefix, *arguments)
        state[f"{prefix}values"], state[f"{prefix}sizes"] = state.pop(f"{prefix}weight")[self._mask(self.sizes)], self.sizes

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        values, mask = state.pop(f"{prefix}values"), self._mask(state.pop(f"{prefix}sizes"))
        state[f"{prefix}weight"] = values.new_zeros(mask.shape).masked_scatter(mask, values)
        super()._load_from_state_dict(state, prefix, *arguments)

    def stored_bytes(self) -> int:
        return self.weight.element_size() * int(self.sizes.sum()) + len(self.sizes)


class Sized(Factors):
    """`sizes` has the users' rows, then the items'."""

    config: CiessConfig
    users: MaskedTable
    items: MaskedTable

    def __init__(self, catalog: Catalog, log: Log, config: CiessConfig, sizes: Array | None = None) -> None:
        sizes = np.full(len(log.keys) + len(catalog), config.width) if sizes is None else sizes
        sides = zip((log.keys, catalog.keys), np.split(sizes, [len(log.keys)]), strict=True)
        super().__init__(catalog, log, config, *(MaskedTable(keys, config.width, own) for keys, own in sides))

    def stored_bytes(self) -> int:
        return self.users.stored_bytes() + self.items.stored_bytes()

    @torch.no_grad()
    def turn_to_principal_axes(self) -> None:
        """The first values of a row then say the most, so a masked copy starts close to trained."""
        if self.backbone.rotates:
            spread = torch.cat(self.all_vectors())
            axes = torch.linalg.eigh(spread.T @ spread)[1].flip(1)
            for table in self.users, self.items:
                table.weight.copy_(table.weight @ axes)


def frequencies(catalog: Catalog, log: Log) -> Array:
    return np.concatenate([log.histories.lengths, np.bincount(log.items, minlength=len(catalog))])


def fitted(sizes: Array, width: int, sparsity: float, how: Fitting = "scaled") -> Array:
    """Whole sizes from 1 to `width`, in the order of `sizes`, that keep as nearly `1 - sparsity` as they can and no more.

    Scaling keeps the ratios between sizes. Shifting keeps their differences, and so leaves more to the largest.
    """
    budget, low, high = int((1 - sparsity) * width * len(sizes) + 1e-6), -float(width), float(width)

    def moved(amount: float) -> Array:
        return np.clip(sizes + amount if how == "shifted" else sizes * np.exp(amount / 8), 1, width)

    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if moved(middle).sum() <= budget else (low, middle)
    exact = moved(low)
    whole = exact.astype(int)
    whole[np.argsort(whole - exact, kind="stable")[: max(0, min(budget - whole.sum(), (whole < exact).sum()))]] += 1
    return whole
