"""The index of a network's own item vectors, in a large catalog."""

import threading
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from pydantic import TypeAdapter

from sidflow.lib.arrays import Array
from sidflow.lib.idmap import sorted_positions
from sidflow.lib.index.ivf import Ivf, cluster
from sidflow.lib.index.learned import LearnedVectors, VectorsOf
from sidflow.lib.index.search import Tuning, VectorSearch, tune
from sidflow.lib.index.vectors import ItemVectors

STAMPS = "index-items.npy"
TUNINGS = "indexes.json"
_TUNINGS = TypeAdapter(dict[str, Tuning])


class Space(NamedTuple):
    name: str
    vectors: ItemVectors
    queries: Array  # (any, width), to tune its index on
    hints: Array | None = None  # for those
    coded: ItemVectors | None = None  # their first columns, where the index must not read the rest


class SpaceIndex:
    def __init__(self, ivf: Ivf, items: Array, tuning: Tuning) -> None:
        """`items` has each entry's row of today's catalog, or -1."""
        self.ivf = ivf
        self.tuning = tuning
        self._items = items
        self._is_current = False
        self._adding = threading.Lock()

    @classmethod
    def of(cls, space: Space, recall: float, rng: np.random.Generator) -> Self:
        coded = space.coded or space.vectors
        ivf = Ivf.of(coded, cluster(coded, rng), rng)
        return cls(ivf, ivf.items, tune(space.vectors, ivf, space.queries, recall, space.hints))

    def search(self, vectors: ItemVectors) -> VectorSearch:
        """Items that came or changed after the training are added at the first call."""
        with self._adding:
            if not self._is_current:
                self.ivf = self.ivf.on(self._items, vectors)
                self._is_current = True
        return VectorSearch(vectors, self.ivf, self.tuning.effort)


class NetworkIndex(NamedTuple):
    vectors: LearnedVectors
    spaces: dict[str, SpaceIndex]

    @property
    def tunings(self) -> dict[str, Tuning]:
        return {name: space.tuning for name, space in self.spaces.items()}

    def save(self, folder: Path, stamps: Array) -> None:
        """`stamps` are those of `Catalog`."""
        self.vectors.save(folder)
        for name, space in self.spaces.items():
            space.ivf.save(folder / f"index-{name}")
        np.save(folder / STAMPS, stamps)
        (folder / TUNINGS).write_bytes(_TUNINGS.dump_json(self.tunings))

    @classmethod
    def read(cls, folder: Path, stamps: Array, vectors_of: VectorsOf, is_scored: Array) -> Self:
        """For the catalog that has these `stamps`, whichever it was built on."""
        stored = np.load(folder / STAMPS)
        places = np.arange(len(stored))
        items = np.full(len(stored), -1)
        if not np.array_equal(stored, stamps):
            order = np.argsort(stored)
            places = np.append(order, -1)[sorted_positions(stamps, stored[order])]
        items[places[places >= 0]] = np.flatnonzero(places >= 0)
        tunings = _TUNINGS.validate_json((folder / TUNINGS).read_bytes())
        spaces = {name: SpaceIndex(Ivf.read(folder / f"index-{name}"), items, each) for name, each in tunings.items()}
        return cls(LearnedVectors.read(folder, places, vectors_of, is_scored), spaces)


def has_index(folder: Path) -> bool:
    return (folder / TUNINGS).exists()
