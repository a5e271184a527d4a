"""Backbones that spread vectors over the graph of users and items: LightGCN and NGCF."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.factors.backbones import MF
from sidflow.lib.subspace import leading_subspace

LAYERS = 3


class Links(NamedTuple):
    """A symmetric sparse matrix, by rows. As bags, its product is five times as fast on a CPU as a sparse tensor's."""

    starts: Tensor
    columns: Tensor
    values: Tensor

    def __matmul__(self, vectors: Tensor) -> Tensor:
        dense = vectors.detach().float().contiguous()
        return functional.embedding_bag(self.columns, dense, self.starts, mode="sum", per_sample_weights=self.values)


class Graph:
    """Users, then items, joined by their events and scaled by their degrees."""

    def __init__(self, log: Log, items: int) -> None:
        self.users = len(log.user_ids)
        self.nodes = len(log.user_ids) + items
        ends = log.users, self.users + log.items
        rows = np.concatenate(ends)
        columns = np.concatenate(ends[::-1])
        degrees = np.bincount(rows, minlength=self.nodes)
        order = np.argsort(rows << 32 | columns)
        self.starts = np.append(0, degrees.cumsum())
        self.columns = columns[order].astype(np.int32)
        self.values = ((degrees[rows] * degrees[columns])[order] ** -0.5).astype(np.float32)
        self.events = order % max(1, len(log))
        self._leading: dict[int, Tensor] = {}

    def links(self, device: torch.device, hidden: Array | None = None) -> Links:
        """Without the `hidden` events, and with the rest made stronger to make up for them."""
        starts = self.starts
        columns = self.columns
        values = self.values
        if hidden is not None:
            shown = np.bincount(hidden, minlength=len(values) // 2) == 0
            kept = shown[self.events]
            starts = np.append(0, kept.cumsum())[starts]
            columns = columns[kept]
            values = values[kept] / np.float32(max(shown.mean(), 0.1))
        return Links(*(torch.from_numpy(part).to(device) for part in (starts[:-1].astype(np.int32), columns, values)))

    def leading_vectors(self, width: int) -> Tensor:
        """(nodes, at most width): its singular vectors, by subspace iteration."""
        if width not in self._leading:
            matrix = self.links(torch.device("cpu"))
            start = torch.randn(self.nodes, width + 8, generator=torch.Generator().manual_seed(0))
            start[: self.users] = 0
            basis = leading_subspace(lambda x: matrix @ (matrix @ x), start, steps=4, qr=torch.linalg.qr)
            left, values, right = torch.linalg.svd(matrix @ basis, full_matrices=False)
            values[0] = values[1] + 1e-3  # the first, which is popularity, would drown the rest
            self._leading[width] = ((left + basis @ right.T) * values)[:, :width]
        return self._leading[width]


_graph = lru_cache(maxsize=1)(Graph)  # a search builds many models on one log


class _Spread(torch.autograd.Function):
    """The product, whose gradient is the same product. torch's own backward pass would sort the links every time."""

    @staticmethod
    def forward(context: Any, matrix: Links, vectors: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix @ vectors

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix @ gradient


class LightGCN(MF):
    gains: Tensor

    def __init__(self, width: int, log: Log, items: int) -> None:
        super().__init__(width, log, items)
        self.graph = _graph(log, items)
        self.register_buffer("gains", torch.ones(width))

    def propagate(self, vectors: Tensor, hidden: Array | None = None) -> Tensor:
        """From every user's vector, then every item's. Layers are summed, which is their mean up to a scale.

        Training hides the events that it predicts. Otherwise a user's vector would contain the answer.
        """
        matrix = self.graph.links(vectors.device, hidden)
        total = vectors
        for _ in range(LAYERS):
            total = vectors + _Spread.apply(matrix, total)
        return total * self.gains[: total.shape[1]]


class NGCF(LightGCN):
    def __init__(self, width: int, log: Log, items: int) -> None:
        super().__init__(width, log, items)
        self.layers = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(LAYERS))

    def propagate(self, vectors: Tensor, hidden: Array | None = None) -> Tensor:
        matrix = self.graph.links(vectors.device, hidden)
        levels = [vectors]
        for layer in self.layers:
            around = _Spread.apply(matrix, vectors)
            vectors = functional.leaky_relu(layer(torch.cat([vectors + around, vectors * around], 1)), 0.2).float()
            levels.append(functional.normalize(vectors))
        return torch.cat(levels, 1)
