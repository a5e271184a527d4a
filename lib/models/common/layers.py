"""Layers that the models share."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array
from sidflow.lib.training.optimizers import MEMORY, RowAdam

SPARSE_FROM = 1 << 22  # values, past which a step must not touch the whole table
ONEDNN_FROM = 50_000  # rows, below which compiling a kernel for each shape costs more than it saves
SPREAD = 0.02  # of a new row
_POOL = 1 << 22


def matching_rows(keys: Tensor, within: Tensor) -> Tensor:
    """Each key's row of `within`, or -1."""
    if not len(within):
        return torch.full_like(keys, -1)
    ordered, order = within.to(keys.device).sort()
    places = torch.searchsorted(ordered, keys).clamp(max=len(within) - 1)
    return torch.where(ordered[places] == keys, order[places], -1)


class Keyed(nn.Module):
    """State with a row for each id. Loading matches rows by id, so it survives items and users that come and go."""

    keys: Tensor
    learned: Tensor  # the rows that have been trained on

    def __init__(self, keys: Array) -> None:
        super().__init__()
        self.register_buffer("keys", torch.tensor(keys.view(np.int64)))
        self.register_buffer("learned", torch.zeros(len(keys), dtype=torch.bool))

    def every_row(self) -> Tensor:
        return self(torch.arange(len(self.keys), device=self.keys.device)).float()  # type: ignore[no-any-return]

    def _id_parameters(self) -> list[tuple[str, Tensor]]:
        """Those with a row for each key."""
        return list(self.named_parameters(recurse=False))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        if not torch.equal(self.keys, state[f"{prefix}keys"].to(self.keys)):
            rows = matching_rows(self.keys, state[f"{prefix}keys"])
            for name, own in [*self._id_parameters(), ("keys", self.keys), ("learned", self.learned)]:
                matched = own.detach().clone()
                matched[rows >= 0] = state[prefix + name].to(own)[rows[rows >= 0]]
                state[prefix + name] = matched
        super()._load_from_state_dict(state, prefix, *arguments)


class Table(Keyed):
    def __init__(self, keys: Array, width: int, spread: float = SPREAD, may_be_sparse: bool = False) -> None:
        super().__init__(keys)
        self.weight = nn.Parameter(spread * torch.randn(len(keys), width))
        self.sparse = may_be_sparse and len(keys) * width > SPARSE_FROM

    def forward(self, rows: Tensor) -> Tensor:
        return _rows_of(self.weight, rows, self.sparse)


class SomeRows(Keyed):
    """A table with rows for some of its ids only. The others' vectors are nought. It starts with none."""

    owners: Tensor  # the key of each row
    places: Tensor  # each id's row, or -1

    def __init__(self, keys: Array, width: int) -> None:
        super().__init__(keys)
        self.weight = nn.Parameter(torch.empty(0, width))
        self.register_buffer("owners", self.keys[:0])
        self.register_buffer("places", torch.full_like(self.keys, -1), False)

    @property
    def sparse(self) -> bool:
        return self.weight.numel() > SPARSE_FROM

    def _assign(self, owners: Tensor, weight: Tensor) -> None:
        self.owners = owners
        self.places = matching_rows(self.keys, owners)
        if weight.shape != self.weight.shape:
            self.weight = nn.Parameter(weight)
        self.weight.data = weight

    def give_rows(self, ids: Tensor) -> None:
        """To these, and take them from the rest. An id that had one keeps its values."""
        places = self.places[ids]
        weight = SPREAD * torch.randn(len(ids), self.weight.shape[1], device=ids.device)
        weight[places >= 0] = self.weight.detach()[places[places >= 0]]
        self._assign(self.keys[ids], weight)

    def forward(self, rows: Tensor) -> Tensor:
        if not len(self.weight):
            return self.weight.new_zeros(*rows.shape, self.weight.shape[1])
        places = self.places[rows]
        return _rows_of(self.weight, places.clamp(min=0), self.sparse) * (places >= 0)[..., None]

    def _id_parameters(self) -> list[tuple[str, Tensor]]:
        return []

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        weight = state[f"{prefix}weight"]
        self._assign(state[f"{prefix}owners"].to(self.keys, copy=True), self.weight.new_empty(weight.shape))
        super()._load_from_state_dict(state, prefix, *arguments)


def _rows_of(weight: Tensor, rows: Tensor, sparse: bool) -> Tensor:
    return functional.embedding(rows, weight, sparse=True) if sparse else gather(weight, rows)


def gather(vectors: Tensor, rows: Tensor) -> Tensor:
    """`vectors[rows]`, whose backward pass is several times faster on a CPU."""
    return vectors.index_select(0, rows.flatten()).view(*rows.shape, *vectors.shape[1:])


def products(states: Tensor, vectors: Tensor) -> Tensor:
    """`states @ vectors.T`, with no gradient. For a large catalog, oneDNN is two or three times as fast as the BLAS."""
    if len(vectors) < ONEDNN_FROM or states.is_cuda or not torch.backends.mkldnn.is_available():
        return states @ vectors.T
    return functional.linear(states.to_mkldnn(), vectors).to_dense()


@cache
def _masks(rate: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    draws = torch.rand(2 * _POOL, generator=torch.Generator().manual_seed(0))
    return ((draws >= rate) / (1 - rate)).to(device, dtype)


class Dropout(nn.Dropout):
    """Takes its mask from a random place in a pool. On a CPU, drawing one costs more than the layer before it."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p) or x.numel() > _POOL:
            return super().forward(x)
        start = int(torch.randint(_POOL, ()))
        return x * _masks(self.p, x.dtype, x.device)[start : start + x.numel()].view(x.shape)


class FeedForward(nn.Module):
    """`x + W2 GELU(W1 LayerNorm(x))`, along the last axis."""

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width), Dropout(dropout)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)  # type: ignore[no-any-return]


class Attention(nn.Module):
    """Causal self-attention. Each head learns how much each distance counts, so positions need no embedding."""

    def __init__(self, width: int, reach: int, dropout: float, heads: int = 2) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)
        self.project = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)
        self.distances = nn.Parameter(-torch.linspace(0.02, 0.1, heads)[:, None] * torch.arange(1, reach + 1).log())

    def forward(self, x: Tensor) -> Tensor:
        rows, length, width = x.shape
        steps = torch.arange(length, device=x.device)
        heads = len(self.distances)
        gaps = steps[:, None] - steps
        bias = gather(10 * self.distances.T, gaps.clamp(min=0)).permute(2, 0, 1).masked_fill(gaps < 0, -1e4)
        queries, keys, values = self.project(self.norm(x)).view(rows, length, 3, heads, -1).permute(2, 0, 3, 1, 4)
        # Not scaled_dot_product_attention: with a learned bias, it makes this layer 15-40% slower to train on a CPU.
        logits = queries @ keys.mT * (width / heads) ** -0.5
        mixed = self.dropout((logits + bias.to(logits.dtype)).softmax(-1)) @ values
        return x + self.dropout(self.output(mixed.transpose(1, 2).reshape(x.shape)))  # type: ignore[no-any-return]


def transformer(width: int, layers: int, reach: int, dropout: float) -> nn.Sequential:
    blocks = [(Attention(width, reach, dropout), FeedForward(width, 2 * width, dropout)) for _ in range(layers)]
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.LayerNorm(width))


def adam(
    model: nn.Module, rate: float, decay: float = 0, without: Sequence[Tensor] = ()
) -> list[torch.optim.Optimizer]:
    """Only matrices decay."""
    sparse = [table.weight for table in model.modules() if isinstance(table, Table | SomeRows) and table.sparse]
    dense = [each for each in model.parameters() if not any(each is other for other in (*sparse, *without))]
    groups = [
        {"params": [each for each in dense if each.ndim > 1], "weight_decay": decay},
        {"params": [each for each in dense if each.ndim <= 1], "weight_decay": 0},
    ]
    optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, rate, (0.9, MEMORY), fused=True)]
    return optimizers + ([RowAdam(sparse, rate, decay)] if sparse else [])
