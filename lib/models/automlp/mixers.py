"""Stacks of SRSMLP layers, each a sequence mixer and then a channel mixer, over the last `reach` items."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidflow.lib.models.common.layers import Dropout, FeedForward, gather

BLOCK = 64  # positions that one product covers, which keeps the cost linear in the length
INNER_WINDOW = 4


def _ending_at(x: Tensor, last: Tensor, count: int) -> Tensor:
    """(n, count, width): the positions up to each row's `last`, with zeros before its first."""
    places = last[:, None] + torch.arange(1 - count, 1, device=x.device)
    starts = x.shape[1] * torch.arange(len(x), device=x.device)[:, None]
    return gather(x.flatten(0, 1), starts + places.clamp(min=0)) * (places >= 0)[..., None]


class SlidingMixer(nn.Module):
    """The causal form of the sequence mixer: the published mixer's last output, computed for every window."""

    def __init__(self, width: int, window: int, hidden: int, dropout: float) -> None:
        super().__init__()
        # The units start as averages over ever longer pasts.
        decays = torch.exp(-torch.arange(window) / (window * torch.logspace(-1, 0.5, hidden)[:, None]))
        self.first = nn.Parameter(functional.normalize(decays) * (-1) ** torch.arange(hidden)[:, None])
        self.second = nn.Parameter(torch.randn(hidden, width) / hidden**0.5)
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def _output(self, hidden: Tensor) -> Tensor:
        return self.dropout((functional.gelu(hidden) * self.second.to(hidden)).sum(-2))  # type: ignore[no-any-return]

    def forward(self, x: Tensor) -> Tensor:
        rows, length, width = x.shape
        hidden = len(self.first)
        window = min(self.first.shape[1], length)
        block = min(BLOCK, length)
        lead = (window - 1) * (block < length)  # earlier positions that a block reads
        lags = torch.arange(block, device=x.device)[:, None] + lead - torch.arange(block + lead, device=x.device)
        band = gather(self.first.T, lags.clamp(0, window - 1)) * ((lags >= 0) & (lags < window))[..., None]
        frames = functional.pad(self.norm(x), (0, 0, lead, -length % block)).unfold(1, block + lead, block)
        mixed = band.mT.flatten(0, 1) @ frames.mT
        return x + self._output(mixed.view(rows, -1, hidden, width)[:, :length])

    def at(self, x: Tensor, last: Tensor) -> Tensor:
        window = min(self.first.shape[1], x.shape[1])
        mixed = self.first[:, :window].flip(1) @ _ending_at(self.norm(x), last, window)
        return _ending_at(x, last, 1)[:, 0] + self._output(mixed)


class CausalStack(nn.Module):
    """The layers' windows add up to `reach`. Only the last is long, and a request needs only its last position."""

    def __init__(self, width: int, reach: int, layers: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.reach = reach
        inner = min(INNER_WINDOW, 1 + (reach - 1) // layers)
        pairs = [
            (SlidingMixer(width, inner, hidden, dropout), FeedForward(width, 2 * width, dropout))
            for _ in range(layers - 1)
        ]
        self.inner = nn.Sequential(*(layer for pair in pairs for layer in pair))
        self.mixer = SlidingMixer(width, reach - (layers - 1) * (inner - 1), hidden, dropout)
        self.channels = FeedForward(width, 2 * width, dropout)

    def forward(self, x: Tensor, last: Tensor | None = None) -> Tensor:
        if last is not None and self.reach < x.shape[1]:
            places = (last - self.reach + 1).clamp(min=0)[:, None] + torch.arange(self.reach, device=x.device)
            x = x[torch.arange(len(x))[:, None], places]
            last = last - places[:, 0]
        x = self.inner(x)
        return self.channels(self.mixer(x) if last is None else self.mixer.at(x, last))  # type: ignore[no-any-return]


class PublishedStack(nn.Module):
    """Every position sees every other, so it can learn from the last one only."""

    def __init__(self, width: int, reach: int, layers: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.reach = reach
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(layers))
        self.mixers = nn.ModuleList(
            nn.Sequential(nn.Linear(reach, hidden), nn.GELU(), nn.Linear(hidden, reach), Dropout(dropout))
            for _ in range(layers)
        )
        self.channels = nn.ModuleList(FeedForward(width, 4 * width, dropout) for _ in range(layers))

    def forward(self, x: Tensor, last: Tensor) -> Tensor:
        real = _ending_at(torch.ones_like(x[..., :1]), last, self.reach)
        x = _ending_at(x, last, self.reach)
        for norm, mixer, channels in zip(self.norms, self.mixers, self.channels, strict=True):
            x = channels(x + mixer((norm(x) * real).mT).mT)
        return x[:, -1]
