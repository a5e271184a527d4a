"""Vectors in a few bits a value, with a step for each row."""

import torch
from torch import Tensor

STEP_BYTES = 2
# The steps that round a unit Gaussian with the least error (Max, 1960). They clip its largest values.
_GAUSSIAN_STEPS = {4: 0.335}


def _middle(bits: int) -> float:
    return ((1 << bits) - 1) / 2


def rounded(vectors: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """(rows, width) uint8 codes, and (rows,) steps: the bits of a bfloat16 in an int16, since NumPy lacks that type."""
    steps = vectors.abs().amax(1) / _middle(bits)
    if bits in _GAUSSIAN_STEPS:
        steps = torch.minimum(steps, _GAUSSIAN_STEPS[bits] * vectors.square().mean(1).sqrt())
    steps = steps.bfloat16()
    codes = vectors / steps.float().clamp(min=1e-30)[:, None]
    return codes.add_(_middle(bits)).round_().clamp_(0, 2 * _middle(bits)).to(torch.uint8), steps.view(torch.int16)


def restored(codes: Tensor, steps: Tensor, bits: int) -> Tensor:
    return codes.float().sub_(_middle(bits)).mul_(steps.view(torch.bfloat16).float()[:, None])


def packed(codes: Tensor) -> Tensor:
    """Two 4-bit codes to a byte."""
    codes = torch.nn.functional.pad(codes, (0, codes.shape[1] % 2))
    return codes[:, ::2] << 4 | codes[:, 1::2]


def unpacked(pairs: Tensor, width: int) -> Tensor:
    return torch.stack([pairs >> 4, pairs & 15], 2).flatten(1)[:, :width]
