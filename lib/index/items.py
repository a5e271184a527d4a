"""The index of a large catalog: its vectors, words and names in files that are mapped, and what has changed since.

The base is built once and shared by many releases. Each release has its own changes, which are indexed as it is loaded.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel
from safetensors.numpy import load_file

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.counts.names import NameIndex
from sidflow.lib.counts.postings import WordIndex
from sidflow.lib.counts.texts import IndexedTexts, Texts
from sidflow.lib.digests import digests
from sidflow.lib.index.ivf import Ivf
from sidflow.lib.index.layout import Layout
from sidflow.lib.index.search import Tuning, VectorSearch
from sidflow.lib.index.vectors import Vectors
from sidflow.lib.mapped import mapped_array, mapped_tensors

# Of the base. Its entries are in the order of the lists, so that one query's vectors lie together.
VALUES = "values.npy"
ENTRIES = "entries.safetensors"
IDS = "ids.arrow"
TEXTS = "texts.safetensors"
IVF = "ivf"
TUNINGS = "tunings.json"
CHANGES = "changes.safetensors"
ADDED_TEXTS = "added.parquet"


class Tunings(BaseModel):
    similar: Tuning  # for an item's own vector
    queries: Tuning | None  # none for users' own vectors


@dataclass(frozen=True, eq=False)
class ItemIndex:
    """The catalog's order is that of `texts.items`."""

    texts: Texts
    by_query: VectorSearch  # of the vectors at unit length
    by_item: VectorSearch
    vectors: Vectors  # likewise
    lengths: Array  # (items,) that the vectors had
    stamps: Array  # (items,) hashes of all that it holds of each

    @classmethod
    def load(cls, base: Path, changes: Path) -> Self:
        entries = mapped_tensors(base / ENTRIES)
        changed = load_file(changes / CHANGES)
        added = Texts(pq.ParquetFile(changes / ADDED_TEXTS).read(use_threads=False))
        count = len(entries["keys"])
        layout = Layout.of(count + len(added.items), changed["dropped"])

        def current(name: str, own: Array) -> Array:
            return np.concatenate([entries[name], own])[layout.entries]

        values = mapped_array(base / VALUES)
        scales = current("scales", changed["scales"])
        vectors = Vectors(values, changed["values"], layout.entries, scales)
        ids = pa.ipc.open_file(pa.memory_map(str(base / IDS))).read_all()[Columns.ITEM]
        ids = pa.concat_arrays([*ids.chunks, *added.items[Columns.ITEM].chunks]).filter(layout.items >= 0)
        tensors = mapped_tensors(base / TEXTS)
        words = WordIndex.of_tensors(tensors)
        names = NameIndex(*(tensors[name] for name in NameIndex._fields))
        texts = IndexedTexts.extending(words, names, added, layout, ids)
        texts.keys = current("keys", digests(added.items[Columns.ITEM]))
        ivf = Ivf.read(base / IVF).on(layout.items[:count], vectors)
        tunings = Tunings.model_validate_json((base / TUNINGS).read_text())
        efforts = (tunings.queries or tunings.similar).effort, tunings.similar.effort
        by_query, by_item = (VectorSearch(vectors, ivf, effort) for effort in efforts)
        return cls(texts, by_query, by_item, vectors, *(current(name, changed[name]) for name in ("lengths", "stamps")))
