"""`SemanticIdEmbedding`: items' vectors from the parts of their IDs, in place of `nn.Embedding`."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array
from sidflow.lib.errors import InputError, some
from sidflow.lib.idmap import positions, sorted_positions
from sidflow.lib.sids.prefixes import Parts
from sidflow.readers.sid_tables import SidTokens, read_sid_tokens

ItemIds = Sequence[str | int | None]
NO_GENERATION = -1


def _rows_of(item_ids: ItemIds, table: SidTokens) -> Array:
    """-1 for None."""
    ids = pa.array([None if item is None else str(item) for item in item_ids], pa.string())
    rows = positions(ids, table.item_ids)
    if lacking := ids.filter(rows < 0).drop_null().to_pylist():
        raise InputError(f"The table has no ID for {len(lacking):,} items: {some(lacking)}. Put None in their places.")
    return rows


class SemanticIdEmbedding(nn.Module):
    """Maps row numbers of any shape to (*shape, embedding_dim), with at most `budget` parameters.

    Row `n` stands for `item_ids[n]`, and is zero where that is None, as for padding. Its vector is the sum of one for
    each token of its ID, and one for each longer prefix. The prefixes share rows, by a hash.
    """

    tokens: Tensor  # the hashes of those that have a row of their own, in order
    places: Tensor  # (items, any) rows of `rows`, whose first is zero
    generation: Tensor

    def __init__(self, sids: str | os.PathLike[str], item_ids: ItemIds, embedding_dim: int, budget: int) -> None:
        super().__init__()
        table = read_sid_tokens(os.fspath(sids))
        count = budget // embedding_dim
        if count < 4:
            raise InputError(f"A budget of {budget:,} parameters is too small for {embedding_dim:,} dimensions.")
        parts = Parts.of(table.tokens)
        self.embedding_dim = embedding_dim
        tokens, uses = np.unique(parts.tokens[parts.tokens != 0], return_counts=True)
        self.register_buffer("tokens", torch.tensor(np.sort(tokens[np.argsort(-uses, kind="stable")[: count // 2]])))
        self.register_buffer("generation", torch.tensor(table.generation or NO_GENERATION))
        self.rows = nn.Embedding(count, embedding_dim, padding_idx=0)
        self.register_buffer("places", self._places(parts, _rows_of(item_ids, table)))
        with torch.no_grad():  # so that the sums are as long as nn.Embedding's rows
            self.rows.weight /= self.places.shape[1] ** 0.5

    def _places(self, parts: Parts, items: Array) -> Tensor:
        keys = np.hstack([parts.tokens[items], parts.prefixes[items, 1:]])
        own = sorted_positions(keys, self.tokens.numpy(force=True))
        first_shared = 1 + len(self.tokens)
        places = np.where(own >= 0, 1 + own, first_shared + keys % (self.rows.num_embeddings - first_shared))
        places[(keys == 0) | (items < 0)[:, None]] = 0
        kind = torch.int16 if self.rows.num_embeddings <= 1 << 15 else torch.int32
        return torch.tensor(places, dtype=kind, device=self.tokens.device)

    def add_items(self, sids: str | os.PathLike[str], item_ids: ItemIds) -> None:
        """Give these items the next row numbers, from a later table of the same generation. No parameter changes.

        Each gets the parts of its ID that other items have, since nothing has been learned of the rest.
        """
        table = read_sid_tokens(os.fspath(sids))
        own = int(self.generation)
        if table.generation and own not in (NO_GENERATION, table.generation):
            raise InputError(f"The table is of generation {table.generation}, and these embeddings are of {own}.")
        parts = Parts.of(table.tokens)
        items = _rows_of(item_ids, table)
        known = Parts(*(np.where(np.isin(keys, np.delete(keys, items[items >= 0], 0)), keys, 0) for keys in parts))
        added = self._places(known, items)
        width = max(added.shape[1], self.places.shape[1])
        self.places = torch.cat([functional.pad(each, (0, width - each.shape[1])) for each in (self.places, added)])

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        for name in "tokens", "places":  # items may have been added on either side
            if prefix + name in state:
                setattr(self, name, getattr(self, name).new_empty(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *arguments)

    @property
    def num_embeddings(self) -> int:
        return len(self.places)

    @property
    def weight(self) -> Tensor:
        """(num_embeddings, embedding_dim), worked out at each call. Gradients pass through it."""
        return self.forward(torch.arange(len(self.places), device=self.places.device))

    def forward(self, rows: Tensor) -> Tensor:
        places = self.places.index_select(0, rows.flatten()).long()
        vectors = functional.embedding_bag(places, self.rows.weight, mode="sum", padding_idx=0)
        return vectors.view(*rows.shape, self.embedding_dim)
