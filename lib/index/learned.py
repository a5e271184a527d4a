"""A network's vectors of all the items, at one byte a dimension."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

from sidflow.lib.arrays import Array
from sidflow.lib.index.ivf import ROWS_AT_ONCE
from sidflow.lib.index.vectors import Vectors, compact
from sidflow.lib.mapped import mapped_array

VALUES = "index-values.npy"
FIGURES = "index-figures.safetensors"
MEAN_SAMPLES = 8192
VectorsOf = Callable[[Array], Array]  # (items,) to (items, width)


def _centred(vectors_of: VectorsOf, items: Array, is_scored: Array, mean: Array) -> tuple[Array, Array, Array]:
    """Those items' int8 values, scales and lengths. They are nought for an item that is not scored."""
    values = np.zeros((len(items), len(mean)), np.int8)
    scales, lengths = np.zeros((2, len(items)), np.float32)
    scored = np.flatnonzero(is_scored[items])
    for start in range(0, len(scored), ROWS_AT_ONCE):
        rows = scored[start : start + ROWS_AT_ONCE]
        centred = vectors_of(items[rows]) - mean
        values[rows], scales[rows] = compact(centred)
        lengths[rows] = np.linalg.norm(centred, axis=1)
    return values, scales, lengths


@dataclass(frozen=True, eq=False)
class LearnedVectors:
    """Their mean is kept apart. It changes no ranking, and would take up much of each byte."""

    directions: Vectors  # from the mean, at unit length
    lengths: Array  # (items,)
    mean: Array

    @classmethod
    def of(cls, vectors_of: VectorsOf, is_scored: Array) -> Self:
        scored = np.flatnonzero(is_scored)
        mean = vectors_of(scored[:: -(-len(scored) // MEAN_SAMPLES)]).mean(0)
        values, scales, lengths = _centred(vectors_of, np.arange(len(is_scored)), is_scored, mean)
        return cls(Vectors.of(values, scales), lengths, mean)

    def save(self, folder: Path) -> None:
        np.save(folder / VALUES, self.directions.values)
        save_file({"scales": self.directions.scales, "lengths": self.lengths, "mean": self.mean}, folder / FIGURES)

    @classmethod
    def read(cls, folder: Path, places: Array, vectors_of: VectorsOf, is_scored: Array) -> Self:
        """For a catalog whose items have these stored `places`. Those with -1 are worked out."""
        stored = load_file(folder / FIGURES)
        values = mapped_array(folder / VALUES)
        new = np.flatnonzero(places < 0)
        added, scales, lengths = _centred(vectors_of, new, is_scored, stored["mean"])
        places = places.astype(np.int32)
        places[new] = len(values) + np.arange(len(new))
        directions = Vectors(values, added, places, np.append(stored["scales"], scales)[places])
        return cls(directions, np.append(stored["lengths"], lengths)[places], stored["mean"])

    @cached_property
    def centred(self) -> Vectors:
        return self.directions.times(self.lengths)

    def __getitem__(self, items: Array) -> Array:
        return np.asarray(self.centred[items] + self.mean)
