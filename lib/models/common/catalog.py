"""The items that a model ranks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array, unit_rows
from sidflow.lib.columns import Columns
from sidflow.lib.counts.texts import Texts
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.dssm import sketch
from sidflow.lib.encoder.encoder import Encoder

SKETCH_WIDTH = 256


@dataclass
class Catalog:
    """Row numbers in `table` stand for items everywhere in a model. The last four fields are the retriever's."""

    table: pa.Table  # item_id and attributes
    columns: list[str]  # the attributes that hold words
    tokens: pa.Array | None = None  # each item's semantic ID, as a list
    vectors: Array | None = None
    encoder: Encoder | None = None  # of queries, into the space of `vectors`
    searched: pa.Table | None = None  # as `Texts` takes it

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def keys(self) -> Array:
        return self.texts.keys

    @cached_property
    def texts(self) -> Texts:
        return Texts.of(self.table[Columns.ITEM], self.searched)

    @cached_property
    def directions(self) -> Array:
        """The vectors at unit length. An encoder's already are, and a copy of them may take gigabytes."""
        assert self.vectors is not None
        return self.vectors if self.encoder else unit_rows(self.vectors)

    @cached_property
    def attributes(self) -> Array:
        """(items, width) sketches of the attributes. They need no vocabulary, so a new item has one at once."""
        if not self.columns:
            return np.empty((len(self), 0), np.float32)
        documents = Documents.of_items(self.table, self.columns)
        return sketch(documents._replace(ids=pa.repeat("", len(self))), SKETCH_WIDTH)
