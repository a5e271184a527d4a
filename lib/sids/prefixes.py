"""Hashes of the parts of semantic IDs."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array
from sidflow.lib.digests import combined, digests
from sidflow.lib.ragged import Ragged


class Parts(NamedTuple):
    """Both are (items, depth) int64, with nought past the end of a short ID."""

    tokens: Array
    prefixes: Array  # those that end with each token

    @classmethod
    def of(cls, ids: pa.Array) -> Self:
        """From a list of tokens for each item."""
        keys = digests(pc.list_flatten(ids)).view(np.int64)
        places = Ragged.of_lengths(np.arange(len(keys)), np.asarray(pc.list_value_length(ids))).padded()
        tokens = np.where(places >= 0, keys[places], 0)
        prefixes = np.column_stack([combined(*tokens.T[: depth + 1]) for depth in range(tokens.shape[1])])
        return cls(tokens, np.where(places >= 0, prefixes.view(np.int64), 0))
