"""`DeepHashEmbedding`: a fixed encoding of the id and a network, in place of `nn.Embedding`."""

from typing import Literal

import torch
from torch import Tensor, nn

from sidflow.lib.errors import InputError
from sidflow.lib.models.dhe.hashing import hash_constants, universal_hashes

BUCKETS = 1_000_000


def parameter_count(inputs: int, width: int, blocks: int, outputs: int) -> int:
    return width * (inputs + (blocks - 1) * width + 2 * blocks) + (width + 1) * outputs


class DeepHashEmbedding(nn.Module):
    """Maps int64 ids of any shape and size to (*shape, embedding_dim), with at most `budget` parameters.

    With `features`, `forward` also takes that many side features for each id. The constants of the hashes are part
    of the state. Call `eval()` before serving, since the network has BatchNorm.
    """

    constants: Tensor

    def __init__(
        self,
        embedding_dim: int,
        budget: int,
        hashes: int = 1024,
        blocks: int = 5,
        encoding: Literal["uniform", "gaussian"] = "uniform",
        features: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.embedding_dim = embedding_dim
        self.encoding = encoding
        inputs = hashes + features
        width = 0
        while parameter_count(inputs, width + 1, blocks, embedding_dim) <= budget:
            width += 1
        if not width:
            raise InputError(f"A budget of {budget:,} parameters is too small for {hashes:,} hashes.")
        self.register_buffer("constants", torch.from_numpy(hash_constants(hashes, seed)))
        layers = [
            (nn.Linear(size, width, bias=False), nn.BatchNorm1d(width), nn.Mish())
            for size in [inputs] + [width] * (blocks - 1)
        ]
        self.network = nn.Sequential(*(layer for block in layers for layer in block), nn.Linear(width, embedding_dim))

    def encode(self, ids: Tensor) -> Tensor:
        """(n, hashes) for (n,) ids. It is never trained."""
        hashes = torch.from_numpy(universal_hashes(ids.cpu().numpy(), self.constants.cpu().numpy(), BUCKETS))
        hashes = hashes.to(self.constants.device, torch.float)
        if self.encoding == "uniform":
            return hashes.mul_(2 / (BUCKETS - 1)).sub_(1)
        first, second = ((hashes + 1) / BUCKETS).view(len(ids), -1, 2).unbind(2)
        return torch.view_as_real(torch.polar((-2 * first.log()).sqrt(), 2 * torch.pi * second)).flatten(1)

    def forward(self, ids: Tensor, features: Tensor | None = None) -> Tensor:
        inputs = self.encode(ids.flatten())
        if features is not None:
            inputs = torch.cat([inputs, features.reshape(len(inputs), -1)], 1)
        return self.network(inputs).view(*ids.shape, self.embedding_dim)  # type: ignore[no-any-return]
