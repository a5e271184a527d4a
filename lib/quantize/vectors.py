"""Vectors as the quantisers read them: a block at a time, from memory or from disk."""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.errors import InputError, some

BLOCK_VALUES = 1 << 23


@runtime_checkable
class Vectors(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    def blocks(self) -> Iterator[Array]:
        """All rows in order, as contiguous float32 or float64 arrays."""


class NotFiniteError(InputError):
    def __init__(self, rows: Array) -> None:
        self.rows = rows
        super().__init__(f"The vectors in rows {some(rows)} hold NaN or infinity. Remove or recompute them.")

    def __reduce__(self) -> tuple[Any, ...]:
        return NotFiniteError, (self.rows,)


def check_finite(block: Array, first_row: int) -> None:
    rows = np.flatnonzero(~np.isfinite(block).all(axis=1))
    if len(rows):
        raise NotFiniteError(first_row + rows)


def as_block(array: Array) -> Array:
    """A contiguous, read-only float array. One kind of array means one compilation of each kernel."""
    block = np.ascontiguousarray(array, np.float32 if array.dtype.itemsize <= 4 else np.float64).view()
    block.flags.writeable = False
    return block


def check_layout(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) != 2 or shape[1] == 0:
        raise InputError(f"Vectors must have the shape (items, dimensions), but these have the shape {shape}.")
    if dtype.kind not in "fiub":
        raise InputError(f"Vectors must hold real numbers, but these hold {dtype}.")


def block_rows(width: int) -> int:
    return max(1, BLOCK_VALUES // width)


class ArrayVectors:
    def __init__(self, array: Array) -> None:
        check_layout(array.shape, array.dtype)
        self.array = array
        self.shape: tuple[int, int] = array.shape[0], array.shape[1]

    def blocks(self) -> Iterator[Array]:
        step = block_rows(self.shape[1])
        for start in range(0, len(self.array), step):
            yield as_block(self.array[start : start + step])


class SampledVectors:
    """A random share of the rows."""

    def __init__(self, vectors: Vectors, share: float, seed: int) -> None:
        self.vectors = vectors
        self.chosen = np.random.default_rng(seed).random(vectors.shape[0], np.float32) < share
        self.shape = int(self.chosen.sum()), vectors.shape[1]

    def blocks(self) -> Iterator[Array]:
        for span, block in spans(self.vectors):
            sample = block[self.chosen[span]]
            if not np.isfinite(sample).all():  # here, where the rows still have their numbers
                check_finite(block, span.start)
            yield as_block(sample)


def as_vectors(x: Array | Vectors) -> Vectors:
    return x if isinstance(x, Vectors) else ArrayVectors(np.asarray(x))


def spans(vectors: Vectors) -> Iterator[tuple[slice, Array]]:
    """Each block, with the rows that it covers."""
    start = 0
    for block in vectors.blocks():
        if len(block):
            yield slice(start, start + len(block)), block
        start += len(block)


def check_width(width: int, fitted: int) -> None:
    if width != fitted:
        raise InputError(f"These vectors have {width} dimensions, but the codebooks were fitted on {fitted}.")
