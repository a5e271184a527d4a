"""What scores a user's vector against an item's, wherever the vectors come from."""

import warnings
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.ranking.log import Log

GRAPH_LAYERS = 3


class MF(nn.Module):
    is_product = True  # so a user is scored against many items at little cost
    rotates = True  # turning all vectors alike changes no score

    def __init__(self, width: int, log: Log, items: int) -> None:
        super().__init__()

    def pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """The two broadcast against each other."""
        return (users * items).sum(-1)

    def matrix(self, users: Tensor, items: Tensor) -> Tensor:
        return users @ items.T


class GMF(MF):
    rotates = False

    def __init__(self, width: int, log: Log, items: int) -> None:
        super().__init__(width, log, items)
        self.weights = nn.Parameter(torch.ones(width))

    def pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return super().pairs(users * self.weights, items)

    def matrix(self, users: Tensor, items: Tensor) -> Tensor:
        return super().matrix(users * self.weights, items)


class MLP(MF):
    is_product = rotates = False

    def __init__(self, width: int, log: Log, items: int) -> None:
        super().__init__(width, log, items)
        # The first layer in two halves, so that each user and item passes it once.
        self.user, self.item = nn.Linear(width, 256), nn.Linear(width, 256, bias=False)
        self.layers = nn.Sequential(nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1))

    def pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return self.layers(self.user(users) + self.item(items))[..., 0]  # type: ignore[no-any-return]

    def matrix(self, users: Tensor, items: Tensor) -> Tensor:
        return torch.cat([self.pairs(some[:, None], items) for some in users.split(1 + (1 << 15) // len(items))])


class NCF(MLP):
    """GMF and the MLP on the same vectors, so that a mask holds for both."""

    def __init__(self, width: int, log: Log, items: int) -> None:
        super().__init__(width, log, items)
        self.product = GMF(width, log, items)

    def pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return super().pairs(users, items) + self.product.pairs(users, items)


class _Spread(torch.autograd.Function):
    """A product with a symmetric sparse matrix. torch's own backward pass would transpose it every time."""

    @staticmethod
    def forward(context: Any, graph: Tensor, vectors: Tensor) -> Tensor:
        context.graph = graph
        with torch.autocast(vectors.device.type, enabled=False):
            return graph @ vectors.float().contiguous()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.graph @ gradient.contiguous()


class LightGCN(MF):
    graph: Tensor

    def __init__(self, width: int, log: Log, items: int) -> None:
        super().__init__(width, log, items)
        nodes, ends = len(log.user_ids) + items, (log.users, len(log.user_ids) + log.items)
        rows, columns = np.concatenate(ends), np.concatenate(ends[::-1])
        degrees = np.bincount(rows, minlength=nodes).astype(np.float32)
        graph = sparse.csr_array(((degrees[rows] * degrees[columns]) ** -0.5, (rows, columns)), shape=(nodes, nodes))
        parts = graph.indptr.astype(np.int32), graph.indices.astype(np.int32), graph.data
        with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
            tensor = torch.sparse_csr_tensor(*map(torch.from_numpy, parts), size=graph.shape, check_invariants=False)  # type: ignore[call-arg,misc]
        self.register_buffer("graph", tensor, False)

    def propagate(self, vectors: Tensor) -> Tensor:
        """From every user's vector, then every item's."""
        total = vectors
        for _ in range(GRAPH_LAYERS):
            total = vectors + _Spread.apply(self.graph, total)
        return total / (GRAPH_LAYERS + 1)


class NGCF(LightGCN):
    rotates = False

    def __init__(self, width: int, log: Log, items: int) -> None:
        super().__init__(width, log, items)
        self.layers = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(GRAPH_LAYERS))

    def propagate(self, vectors: Tensor) -> Tensor:
        levels = [vectors]
        for layer in self.layers:
            around = _Spread.apply(self.graph, vectors)
            vectors = functional.leaky_relu(layer(torch.cat([vectors + around, vectors * around], 1)), 0.2).float()
            levels.append(functional.normalize(vectors))
        return torch.cat(levels, 1)


BACKBONES = {"mf": MF, "gmf": GMF, "mlp": MLP, "ncf": NCF, "lightgcn": LightGCN, "ngcf": NGCF}
