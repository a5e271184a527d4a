"""The quantiser on a CUDA device: faiss's e-means to fit, and torch to encode."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np
import torch
from faiss.contrib.e_means import Emeans, EmeansBalanced

from sidflow.lib.arrays import Array
from sidflow.lib.devices import available
from sidflow.lib.quantize.fit import Level
from sidflow.lib.quantize.vectors import Vectors, check_finite, spans

FEWEST_ROWS = 64  # for each code. With fewer, e-means may refuse, and the CPU is as quick.


def can_fit(rows: int, size: int, device: str) -> bool:
    """e-means multiplies in bf16 with Triton, which takes an NVIDIA card from Ampere on."""
    card = available(device)
    if card.type == "cuda":
        is_recent = torch.version.hip is None and torch.cuda.get_device_capability(card) >= (8, 0)
        if not is_recent or find_spec("triton") is None:
            return False
    return rows >= FEWEST_ROWS * size


def fit_level(vectors: Vectors, size: int, slack: float | None, seed: int, device: str) -> Level:
    x = torch.empty(vectors.shape, device=device)
    for span, block in spans(vectors):
        check_finite(block, span.start)
        x[span] = torch.tensor(block)
    origin = x.mean(dim=0)  # e-means rounds to bf16, which would lose the digits below a common offset
    x -= origin
    # Left to itself, it takes on a Hopper card a backend whose packages torch does not bring.
    options = {"seed": seed, "assignment_backend": "triton" if x.is_cuda else "native"}
    if slack is None:
        model = Emeans(x.shape[1], size, **options)
    else:
        options["cuda_graphs"] = False  # with some versions of torch, recording its random draws fails
        model = EmeansBalanced(x.shape[1], size, lower_factor=max(1 - slack, 0.1), upper_factor=1 + slack, **options)
    centroids = model.train(x)[0].float() + origin
    prices = np.zeros(size) if slack is None else -model.bias.double().cpu().numpy()
    return Level(centroids.cpu().numpy(), prices)


def likely_codes(x: Array, levels: Sequence[Level], device: str) -> tuple[Array, Array]:
    """Codes from float64 products, and the rows that came too near a tie for those to decide."""
    available(device)
    books = [[torch.tensor(array, dtype=torch.float64, device=device) for array in level] for level in levels]
    codes = []
    doubtful = []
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
