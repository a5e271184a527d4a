"""A trained encoder, whichever its tower."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array, unit_rows
from sidflow.lib.digests import digests
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.dssm import Dssm


class Tower(Protocol):
    def encode(self, documents: Documents) -> Array: ...

    def save(self, folder: Path) -> None: ...


@dataclass
class Encoder:
    tower: Tower
    columns: list[str]  # the item attributes that it reads

    def queries(self, queries: pa.Array) -> Array:
        """(n, d) unit vectors; zeros for a query with no letter or digit."""
        return self.tower.encode(Documents.of_queries(queries))

    def items(self, items: pa.Table) -> Array:
        """(n, d) unit vectors, for a table of `item_id` and attributes."""
        return self.tower.encode(Documents.of_items(items, self.columns))

    def knows_nothing_of(self, items: pa.Table) -> Array:
        """Which items have neither text nor a learned vector. `items` gives them an arbitrary one."""
        documents = Documents.of_items(items, self.columns)
        blank = ~documents.has_text()
        if isinstance(self.tower, Dssm) and blank.any():
            blank[blank] = self.tower.vocabulary.find(digests(documents.ids.filter(blank))) < 0
        return blank

    def save(self, folder: Path) -> None:
        self.tower.save(folder)
        kind = "dssm" if isinstance(self.tower, Dssm) else "transformer"
        (folder / "encoder.json").write_text(json.dumps({"tower": kind, "columns": self.columns}))

    @classmethod
    def load(cls, folder: Path) -> Self:
        description = json.loads((folder / "encoder.json").read_text())
        if description["tower"] == "dssm":
            return cls(Dssm.load(folder), description["columns"])
        from sidflow.lib.encoder.transformer import Transformer

        return cls(Transformer.load(folder), description["columns"])


def from_company(vectors: Array, rows: Array, company: Array, weights: Array) -> Array:
    """`vectors`, with each of `rows` replaced by the weighted mean of the vectors that it was seen with."""
    sums = np.zeros_like(vectors)
    np.add.at(sums, rows, company * weights[:, None].astype(np.float32))
    return np.where(sums.any(axis=1, keepdims=True), unit_rows(sums), vectors)
