"""Training the networks and codebooks of an RQ-VAE."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from sidflow.lib.arrays import Array
from sidflow.lib.quantize.config import QuantizerConfig
from sidflow.lib.quantize.estimators import ResidualQuantizer
from sidflow.lib.training.loop import train
from sidflow.lib.training.schedule import Schedule

WIDTHS = (512, 256, 128, 32)
COMMITMENT = 0.25
BATCH = 512


def _network(widths: tuple[int, ...]) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Autoencoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.encoder = _network((width, *WIDTHS))
        self.decoder = _network((*WIDTHS[::-1], width))
        self.codebooks = nn.ParameterList()
        self.idle: list[Tensor] = []  # rows seen since each code was last chosen

    def _quantize(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        residual = latent
        loss = latent.new_zeros(())
        for codebook, idle in zip(self.codebooks, self.idle, strict=True):
            with torch.no_grad():
                dead = (idle > 20 * len(codebook)).nonzero()[:BATCH, 0]
                codebook[dead] = residual[: len(dead)]
                codes = torch.addmm(codebook.square().sum(1), residual, codebook.T, alpha=-2).argmin(1)
                idle += len(residual)
                idle[codes] = 0
            chosen = nn.functional.embedding(codes, codebook)
            loss = loss + (residual.detach() - chosen).square().sum(1).mean()
            loss = loss + COMMITMENT * (residual - chosen.detach()).square().sum(1).mean()
            residual = residual - chosen.detach()
        return latent - residual.detach(), loss  # the sum of codewords, with the latent's gradient

    def forward(self, batch: tuple[Tensor, Tensor | None]) -> Tensor:
        x, latent = batch
        loss = x.new_zeros(())
        if latent is None:
            latent = self.encoder(x).float()
            if self.idle:
                with torch.autocast(x.device.type, enabled=False):
                    latent, loss = self._quantize(latent)
        return loss + (self.decoder(latent).float() - x).square().sum(1).mean()  # type: ignore[no-any-return]


class Trainer:
    def __init__(self, x: Array, config: QuantizerConfig, seed: int) -> None:
        torch.manual_seed(seed)
        self.config = config
        self.seed = seed
        self.mean = x.mean(axis=0, dtype=np.float64)
        self.scale = np.array([x.var(axis=0).mean() ** 0.5 or 1])
        self.x = torch.tensor((x - self.mean) / self.scale, dtype=torch.float32, device=config.device)
        self.model = Autoencoder(x.shape[1]).to(config.device)

    def _batches(self, latent: Tensor | None) -> Iterator[tuple[Tensor, Tensor | None]]:
        while True:
            rows = torch.randint(len(self.x), (BATCH,))
            yield self.x[rows], None if latent is None else latent[rows]

    def _train(self, share: float, latent: Tensor | None = None) -> None:
        optimizer = torch.optim.AdamW(self.model.parameters(), 2e-3, fused=True)
        steps = min(self.config.rqvae_steps, 200 + len(self.x))
        train(self.model, [optimizer], self._batches(latent), Schedule(1, 1 + int(share * steps)), "RQ-VAE")

    def train_jointly(self) -> list[Array]:
        """Train the networks and the codebooks, and return the codebooks.

        A plain autoencoder comes first, so that k-means has latents worth seeding the codebooks from.
        """
        self._train(0.2)
        with torch.no_grad():
            latent = self.model.encoder(self.x).cpu().numpy()
        for centroids in ResidualQuantizer(self.config.sizes or (), False, self.seed).fit(latent).centroids:
            self.model.codebooks.append(nn.Parameter(torch.tensor(centroids, device=self.x.device)))
            self.model.idle.append(torch.zeros(len(centroids), device=self.x.device))
        self._train(0.6)
        return [codebook.detach().cpu().numpy() for codebook in self.model.codebooks]

    def train_decoder(self, quantized: Array) -> None:
        self._train(0.2, torch.tensor(quantized, device=self.x.device))

    def weights(self) -> dict[str, Array]:
        state = {name: value for name, value in self.model.state_dict().items() if not name.startswith("codebooks")}
        scaling = {"mean": self.mean.astype(np.float32), "scale": self.scale.astype(np.float32)}
        return {name: value.cpu().numpy().copy() for name, value in state.items()} | scaling
