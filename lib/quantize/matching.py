"""Carrying a generation's codes over to the next: a start for the fit, and the numbering after it."""

from collections.abc import Sequence

import numpy as np

from sidflow.lib.arrays import Array

LARGEST_MATCH = 8192  # the matching takes a square table; larger levels keep the warm start's numbering


def warm_start(x: Array, old_codes: Array, sizes: Sequence[int]) -> list[Array]:
    """The means of the old clusters, taken of the new vectors, so it works when the encoder has changed too."""
    from scipy import sparse

    residuals = x.astype(np.float32)
    starts = []
    for codes, size in zip(old_codes.T, sizes, strict=True):
        members = sparse.csr_array((np.ones(len(x), np.float32), (codes, np.arange(len(x)))), shape=(size, len(x)))
        counts = np.bincount(codes, minlength=size)[:, None]
        spare = residuals[np.arange(size) * len(x) // size]
        starts.append(np.where(counts > 0, members @ residuals / np.maximum(counts, 1), spare).astype(np.float32))
        residuals -= starts[-1][codes]
    return starts


def matched_order(old_codes: Array, new_codes: Array, size: int) -> Array:
    """For each old code of a level, the new code that should take its number, so that most items keep theirs."""
    from scipy.optimize import linear_sum_assignment

    if size > LARGEST_MATCH:
        return np.arange(size)
    shared = np.bincount(old_codes.astype(np.int64) * size + new_codes, minlength=size * size).reshape(size, size)
    return np.asarray(linear_sum_assignment(shared, maximize=True)[1])
