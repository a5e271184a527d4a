"""The items that a model ranks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array, unit_rows
from sidflow.lib.columns import Columns
from sidflow.lib.counts.texts import Texts
from sidflow.lib.digests import column_digests, combined
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.dssm import sketch
from sidflow.lib.encoder.encoder import Encoder
from sidflow.lib.index.items import ItemIndex
from sidflow.lib.index.search import VectorSearch
from sidflow.lib.index.vectors import Vectors
from sidflow.lib.lazy_rows import LazyRows

SKETCH_WIDTH = 256


@dataclass
class Catalog:
    """Row numbers in `table` stand for items everywhere in a model. The fields from `tokens` on are the retriever's."""

    table: pa.Table  # item_id and attributes
    columns: list[str]  # the attributes that hold words
    tokens: pa.Array | None = None  # each item's semantic ID, as a list
    vectors: Array | None = None
    encoder: Encoder | None = None  # of queries, into the space of `vectors`
    searched: pa.Table | None = None  # as `Texts` takes it
    index: ItemIndex | None = None  # of a large catalog, in place of `vectors` and `searched`

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def keys(self) -> Array:
        return self.texts.keys

    @cached_property
    def texts(self) -> Texts:
        return self.index.texts if self.index else Texts.of(self.table[Columns.ITEM], self.searched)

    @cached_property
    def directions(self) -> Array:
        """The vectors at unit length. An encoder's already are, and a copy of them may take gigabytes."""
        if self.index:
            return self.index.vectors[:]
        assert self.vectors is not None
        return self.vectors if self.encoder else unit_rows(self.vectors)

    @cached_property
    def content(self) -> Vectors:
        """The same, for reading a few at a time."""
        return self.index.vectors if self.index else Vectors.of(self.directions.astype(np.float32, copy=False))

    @cached_property
    def by_query(self) -> VectorSearch:
        return self.index.by_query if self.index else VectorSearch(self.content)

    @cached_property
    def stamps(self) -> Array:
        """(items,) hashes of all that a model reads of each, so that its index can tell which have changed."""
        if self.index:
            return combined(self.index.stamps, column_digests(pc.binary_join(self.tokens, "")))
        read = [self.table[name] for name in self.columns if name in self.table.column_names]
        return combined(self.keys, *map(column_digests, read))

    @cached_property
    def attributes(self) -> LazyRows:
        """(items, width) sketches of the attributes. They need no vocabulary, so a new item has one at once."""
        table = self.table
        columns = self.columns

        def sketches(items: Array) -> Array:
            documents = Documents.of_items(table.take(items), columns)
            return sketch(documents._replace(ids=pa.repeat("", len(items))), SKETCH_WIDTH)

        return LazyRows(len(self), SKETCH_WIDTH, sketches) if columns else LazyRows.nothing(len(self))
