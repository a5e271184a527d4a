"""The DSSM while it trains: weighted sums of its features' vectors."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.dssm import Dssm, Vocabulary, chunks


def _product(bags: sparse.csr_array, rows: Tensor, gains: Tensor | None = None) -> Tensor:
    """(bags, width), from (columns, width) `rows`. Each is first multiplied by the exponential of its gain."""
    columns, starts = (torch.from_numpy(each).to(rows.device, torch.long) for each in (bags.indices, bags.indptr[:-1]))
    weights = torch.from_numpy(bags.data).to(rows)
    if gains is not None:
        weights = weights * gains[:, 0].index_select(0, columns).exp()
    return functional.embedding_bag(columns, rows.detach(), starts, mode="sum", per_sample_weights=weights.detach())


class _Sums(torch.autograd.Function):
    """The gradient is one more product, with the transpose. `embedding_bag`'s own takes several times as long."""

    @staticmethod
    def forward(context: Any, bags: sparse.csr_array, vectors: Tensor, gains: Tensor) -> Tensor:
        context.bags = bags
        context.save_for_backward(vectors, gains)
        return _product(bags, vectors, gains)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        vectors, gains = context.saved_tensors
        holders = context.bags.T.tocsr()
        used = np.flatnonzero(np.diff(holders.indptr))
        features = torch.from_numpy(used).to(vectors.device)
        of_vectors = _product(holders[used], gradient.contiguous()).mul_(gains[features].exp())
        of_gains = vectors.index_select(0, features).mul_(of_vectors).sum(1, keepdim=True)

        def as_rows_of(table: Tensor, rows: Tensor) -> Tensor:
            return torch.sparse_coo_tensor(features[None], rows, table.shape, is_coalesced=True, check_invariants=False)

        return None, as_rows_of(vectors, of_vectors), as_rows_of(gains, of_gains)


class BagTower(nn.Module):
    """The DSSM in training. Each feature also learns a gain, which adjusts its IDF."""

    def __init__(self, vocabulary: Vocabulary, vectors: Array, documents: Documents) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.vectors = nn.Embedding.from_pretrained(torch.from_numpy(vectors), freeze=False, sparse=True)
        self.gains = nn.Embedding.from_pretrained(torch.zeros(len(vectors), 1), freeze=False, sparse=True)
        parts = []
        for chunk in chunks(documents):
            weights, keys = vocabulary.weigh(chunk)
            rows = vocabulary.find(keys).astype(np.int32)
            known = weights[:, np.flatnonzero(rows >= 0)]
            layout = known.data, rows[rows >= 0][known.indices], known.indptr.astype(np.int32)
            parts.append(sparse.csr_array(layout, shape=(len(chunk.ids), len(vectors))))
        self.weights = sparse.vstack(parts, format="csr")

    def forward(self, rows: Array) -> Tensor:
        return functional.normalize(_Sums.apply(self.weights[rows], self.vectors.weight, self.gains.weight))

    def finished(self) -> Dssm:
        vectors = (self.vectors.weight * self.gains.weight.exp()).detach()
        return Dssm(self.vocabulary, vectors.half().cpu().numpy())
