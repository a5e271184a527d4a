"""The quantiser on a CUDA device: faiss's e-means to fit, and torch to encode."""

from collections.abc import Sequence

import numpy as np
import torch
from faiss.contrib.e_means import Emeans, EmeansBalanced

from sidflow.lib.arrays import Array
from sidflow.lib.errors import InputError
from sidflow.lib.quantize.fit import Level
from sidflow.lib.quantize.vectors import Vectors, check_finite, spans


def require(device: str) -> None:
    if not torch.cuda.is_available():
        raise InputError(f"The device is {device!r}, but torch sees no CUDA device. Use 'cpu'.")


def fit_level(vectors: Vectors, size: int, slack: float | None, seed: int, device: str) -> Level:
    x = torch.empty(vectors.shape, device=device)
    for span, block in spans(vectors):
        check_finite(block, span.start)
        x[span] = torch.tensor(block)
    origin = x.mean(dim=0)  # e-means rounds to bf16, which would lose the digits below a common offset
    x -= origin
    if slack is None:
        model = Emeans(x.shape[1], size, seed=seed)
    else:
        model = EmeansBalanced(x.shape[1], size, seed=seed, lower_factor=max(1 - slack, 0.1), upper_factor=1 + slack)
    centroids = model.train(x)[0].float() + origin
    prices = np.zeros(size) if slack is None else -model.bias.double().cpu().numpy()
    return Level(centroids.cpu().numpy(), prices)


def likely_codes(x: Array, levels: Sequence[Level], device: str) -> tuple[Array, Array]:
    """Codes from float64 products, and the rows that came too near a tie for those to decide."""
    books = [[torch.tensor(array, dtype=torch.float64, device=device) for array in level] for level in levels]
    codes, doubtful = [], []
    for residuals in torch.tensor(x).split(max(1, (1 << 26) // max(len(level.prices) for level in levels))):
        residuals = residuals.to(device, torch.float64)
        path = []
        close = torch.zeros(len(residuals), dtype=torch.bool, device=device)
        for centroids, prices in books:
            biases = centroids.square().sum(dim=1) + prices
            best = torch.addmm(biases, residuals, centroids.T, alpha=-2).topk(min(2, len(prices)), largest=False)
            bound = 1e-14 * x.shape[1] * (residuals.square().sum(dim=1) + biases.abs().max() + prices.abs().max())
            close |= ~(best.values[:, -1] - best.values[:, 0] > bound)
            path.append(best.indices[:, 0])
            residuals -= centroids[path[-1]]
        codes.append(torch.stack(path, dim=1).int().cpu())
        doubtful.append(close.cpu())
    return torch.cat(codes).numpy(), torch.cat(doubtful).numpy()
