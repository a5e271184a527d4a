"""Subspace iteration, for a matrix that is known only by its products."""

from collections.abc import Callable
from typing import Any

import numpy as np


def leading_subspace[Matrix](
    product: Callable[[Matrix], Matrix], start: Matrix, steps: int, qr: Callable[..., Any] = np.linalg.qr
) -> Matrix:
    """An orthonormal basis that approaches a symmetric matrix's leading eigenvectors, from an (n, width) `start`.

    `product` multiplies by the matrix. With tensors, pass torch's `qr`: NumPy's works in float64, at a quarter of
    the speed. This module cannot import torch, which `tokenize` does without.
    """
    basis = start
    for _ in range(steps):
        basis = qr(product(basis))[0]
    return basis
