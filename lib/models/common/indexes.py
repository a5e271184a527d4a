"""The indexes of a network's own item vectors, which are built when it is stored."""

import threading
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from sidflow.lib.arrays import Array
from sidflow.lib.counts.texts import Texts
from sidflow.lib.index.ivf import Ivf, cluster
from sidflow.lib.index.search import Tuning, VectorSearch, tune
from sidflow.lib.index.vectors import ItemVectors

KEYS, TUNINGS = "index-items.npy", "indexes.json"
_TUNINGS = TypeAdapter(dict[str, Tuning])


class Space(NamedTuple):
    name: str
    vectors: ItemVectors
    queries: Array  # (any, width), to tune its index on
    hints: Array | None = None  # for those


def save_indexes(
    folder: Path, spaces: Iterable[Space], keys: Array, recall: float, rng: np.random.Generator
) -> dict[str, Tuning]:
    tunings = {}
    for name, vectors, queries, hints in spaces:
        ivf = Ivf.of(vectors, cluster(vectors, rng), rng)
        ivf.save(folder / f"index-{name}")
        tunings[name] = tune(vectors, ivf, queries, recall, hints)
    if tunings:
        np.save(folder / KEYS, keys)
        (folder / TUNINGS).write_bytes(_TUNINGS.dump_json(tunings))
    return tunings


class StoredIndex:
    def __init__(self, ivf: Ivf, items: Array, tuning: Tuning) -> None:
        """`items` has each entry's row of today's catalog, or -1."""
        self._ivf, self._items, self._effort, self._is_current = ivf, items, tuning.effort, False
        self._adding = threading.Lock()

    def search(self, vectors: ItemVectors) -> VectorSearch:
        """Items that came after the training are added at the first call."""
        with self._adding:
            if not self._is_current:
                self._ivf, self._is_current = self._ivf.on(self._items, vectors), True
        return VectorSearch(vectors, self._ivf, self._effort)


def load_indexes(folder: Path, catalog: Texts) -> dict[str, StoredIndex]:
    if not (folder / TUNINGS).exists():
        return {}
    items, tunings = catalog.rows_of(np.load(folder / KEYS)), _TUNINGS.validate_json((folder / TUNINGS).read_bytes())
    return {name: StoredIndex(Ivf.read(folder / f"index-{name}"), items, each) for name, each in tunings.items()}
