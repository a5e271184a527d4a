"""The head that spells out an ID, token by token, from a state."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.arrays import Array
from sidflow.lib.models.common.layers import Dropout, Table, gather
from sidflow.lib.models.retriever.config import RetrieverConfig
from sidflow.lib.sids.trie import Trie

BLOCK = 128  # training pads its rows to a multiple of this, since every new shape compiles a kernel


def token_weights(log_chances: Tensor, own: Tensor, config: RetrieverConfig) -> Tensor:
    """Focal counts a token for more when its chance is low, and MiLe when the prediction's entropy is high."""
    if config.loss == "cross-entropy":
        return torch.ones_like(own)
    doubt = 1 - own.exp() if config.loss == "focal" else 1 - (log_chances.exp() * log_chances).sum(1)
    return doubt.detach().float().clamp(min=0) ** config.gamma


class Generator(nn.Module):
    """Each softmax covers the real children of the prefix only, so a token with no rival costs nothing."""

    def __init__(self, trie: Trie, width: int, dropout: float) -> None:
        super().__init__()
        self.trie = trie
        hidden = 2 * width
        self.opening = nn.Linear(width, hidden)
        self.prefix = Table(trie.keys, hidden, 0.1)
        self.gate = Table(trie.keys, hidden, 0.1)
        self.output = Table(trie.keys, hidden)
        self.direct = Table(trie.keys, width)
        self.dropout = Dropout(dropout)

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.opening.weight.device)

    def log_chances(self, states: Tensor, opened: Tensor, nodes: Array, depth: int) -> Tensor:
        """(nodes, tokens of this depth), given a state, and its `opening`, for each."""
        span = self.trie.spans[depth]
        if depth:
            prefixes = self._tensor(self.trie.spelling[self.trie.examples[nodes], :depth])
            gate, shift = (
                functional.embedding_bag(prefixes, each.weight, mode="sum").to(opened)
                for each in (self.gate, self.prefix)
            )
            opened = torch.addcmul(opened + shift, opened, gate)
        logits = (
            self.dropout(functional.gelu(opened)) @ self.output.weight[span].T + states @ self.direct.weight[span].T
        )
        if depth or self.trie.fan_out[0] < span.stop - span.start:
            logits = logits.masked_fill(self._tensor(~self.trie.allowed(nodes, depth)), -1e4)
        return logits.log_softmax(1)  # type: ignore[no-any-return]

    def loss(self, states: Tensor, items: Array, weights: Tensor, config: RetrieverConfig) -> Tensor:
        opened = self.opening(states)
        sums = weights.new_zeros(3)
        for depth, span in enumerate(self.trie.spans):
            nodes = self.trie.paths[items, depth]
            rows = np.flatnonzero(self.trie.fan_out[nodes] > 1)
            if count := len(rows):
                rows = np.resize(rows, -(-count // BLOCK) * BLOCK)
                chosen = self._tensor(rows)
                padded = self.log_chances(gather(states, chosen), gather(opened, chosen), nodes[rows], depth)
                log_chances = padded[:count]
                tokens = self.trie.spelling[items[rows[:count]], depth, None] - span.start
                own = log_chances.gather(1, self._tensor(tokens))
                shares = weights[chosen[:count]]
                stress = shares * token_weights(log_chances, own[:, 0].float(), config)
                sums = sums + torch.stack([-(stress * own[:, 0]).sum(), shares.sum(), stress.sum()])
        return sums[0] * sums[1] / (sums[2] + 1e-9)  # so every loss weighs as much against the dense head's
