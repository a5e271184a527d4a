"""Universal hashes, and the tables that share rows between ids: DHE's baselines."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from sidflow.lib.arrays import Array
from sidflow.lib.kernels import in_parallel, kernel
from sidflow.lib.models.common.layers import Keyed, gather

Sharing = Literal["hashing trick", "Bloom", "hybrid", "quotient-remainder"]


def hash_constants(count: int, seed: int) -> Array:
    """(3, count): a, b, and distinct primes between 2^30 and 2^31."""
    rng = np.random.default_rng(seed)
    numbers = rng.choice(1 << 29, 16 * count + 256, replace=False) * 2 + (1 << 30) + 1
    odd = np.ones(46_341, bool)
    for divisor in range(3, len(odd), 2):
        if odd[divisor]:
            odd[divisor::divisor] = False
            numbers = numbers[numbers % divisor > 0]
    primes = numbers[:count]
    return np.stack([rng.integers(1, primes), rng.integers(primes), primes])


@kernel
def _hash_rows(start: int, stop: int, ids: Array, constants: Array, buckets: int, hashes: Array) -> None:
    """For a range of the (n,) ids and (3, k) constants. It writes to (n, k) `hashes`."""
    for row in range(start, stop):
        for i in range(constants.shape[1]):
            prime = constants[2, i]  # reducing the id first keeps the product within 64 bits
            hashes[row, i] = (constants[0, i] * (ids[row] % prime) + constants[1, i]) % prime % np.uint64(buckets)


def universal_hashes(ids: Array, constants: Array, buckets: int) -> Array:
    """(ids, hashes): `((a id + b) mod p) mod buckets`."""
    hashes = np.empty((len(ids), constants.shape[1]), np.int32)
    in_parallel(
        _hash_rows, len(ids), 2000 * hashes.size, ids.astype(np.uint64), constants.astype(np.uint64), buckets, hashes
    )
    return hashes


class SharedRows(Keyed):
    """A table of `rows` rows for more ids than that."""

    places: Tensor

    def __init__(self, keys: Array, counts: Array, rows: int, width: int, sharing: Sharing) -> None:
        super().__init__(keys)
        rows = max(rows, 4)
        constants = hash_constants(2, 0)
        places = universal_hashes(keys, constants, rows)
        self.multiplies = sharing == "quotient-remainder"
        if sharing == "hashing trick":
            places = places[:, :1]
        elif sharing == "hybrid":  # the most frequent ids have half the rows to themselves
            own = np.argsort(-counts, kind="stable")[: rows // 2]
            places = rows // 2 + universal_hashes(keys, constants, rows - rows // 2)
            places[own] = np.arange(len(own))[:, None]
        elif self.multiplies:
            quotients, remainders = np.divmod(np.arange(len(keys)), rows // 2)
            places = np.column_stack([remainders, rows // 2 + quotients % (rows - rows // 2)])
        self.register_buffer("places", torch.tensor(places).long(), False)
        self.rows = nn.Embedding.from_pretrained(0.1 * torch.randn(rows, width), freeze=False)

    def forward(self, ids: Tensor) -> Tensor:
        parts = gather(self.rows.weight, self.places[ids])
        return parts[..., 0, :] * (1 + parts[..., 1, :]) if self.multiplies else parts.sum(-2)
