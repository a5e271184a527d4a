"""The part of a catalog that a search reads."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.counts.names import NameIndex, Names
from sidflow.lib.counts.postings import WordIndex
from sidflow.lib.counts.words import Words
from sidflow.lib.digests import digests
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.idmap import positions, sorted_positions
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.index.layout import Layout

PROPOSED_BY_WORDS = 1024
READS_A_ROOT = 48  # postings that a query reads, for each unit of the square root of the catalog's size
CODE_PREFIX = "code:"
_HOLDS_CODES = re.compile(
    r"(?i)(^|[_\W])(sku|mpn|upc|ean|gtin|isbn|asin|barcode|model|part|article|(item|product)(?=[_\W]?(n|code)))"
    r"[_\W]?(no|nr|num|number|id|code|\d+)?$|^code$"
)


def searched_columns(names: list[str], text_columns: list[str]) -> dict[str, str]:
    """The columns of a `Texts` table, each with the catalog's own name for it."""
    codes = {CODE_PREFIX + name: name for name in names if _HOLDS_CODES.search(name)}
    return {name: name for name in (Columns.ITEM, *text_columns) if name in names} | codes


class Texts:
    """`items` has item_id, the columns of words with the title first, and codes. It is indexed at the first search."""

    def __init__(self, items: pa.Table) -> None:
        self.items = items
        self._codes = [name for name in items.column_names if name.startswith(CODE_PREFIX)]
        self._words = [name for name in items.column_names[1:] if name not in self._codes]

    @classmethod
    def of(cls, item_ids: pa.Array, table: pa.Table | None = None) -> Self:
        """In the order of these ids. With no `table`, there are no words."""
        if table is None:
            return cls(pa.table({Columns.ITEM: item_ids}))
        rows = positions(item_ids, table[Columns.ITEM])
        return cls(table.take(pa.array(rows, mask=rows < 0)).set_column(0, Columns.ITEM, item_ids))

    @cached_property
    def keys(self) -> Array:
        return digests(self.items[Columns.ITEM])

    def rows_of(self, keys: Array) -> Array:
        """The item with each of these digests, or -1."""
        order = np.argsort(self.keys)
        return np.append(order, -1)[sorted_positions(keys, self.keys[order])]

    def reordered(self, item_ids: pa.Array) -> Texts:
        """For some of its items, in the order of these ids."""
        return Texts.of(item_ids, self.items)

    def hints(self, queries: pa.Array, allowed: Allowed | None = None) -> Array | None:
        """For `VectorSearch.nearest`, from normalised queries or nulls. A catalog with no index needs none."""
        return None

    def word_index(self, base: WordIndex | None = None) -> WordIndex:
        return WordIndex.of(Documents.of_items(self.items, self._words), base)

    def name_index(self) -> NameIndex:
        return NameIndex.of(self.items, self._words, self._codes)

    @cached_property
    def words(self) -> Words:
        return Words([self.word_index()], Layout.of(len(self.items)), len(self.items), 1 << 50)

    @cached_property
    def names(self) -> Names:
        return Names({0: self.name_index()}, Layout.of(len(self.items)))


class IndexedTexts(Texts):
    """Of a large catalog, from stored indexes. A query's words propose a bounded number of its items."""

    def __init__(self, item_ids: pa.Array, words: Words, names: Names) -> None:
        super().__init__(pa.table({Columns.ITEM: item_ids}))
        self.words = words
        self.names = names

    @classmethod
    def extending(cls, words: WordIndex, names: NameIndex, added: Texts, layout: Layout, item_ids: pa.Array) -> Self:
        word_indexes = [words]
        name_indexes = {0: names}
        if len(added.items):
            word_indexes.append(added.word_index(words))
            name_indexes[words.item_count] = added.name_index()
        reads = int(READS_A_ROOT * len(item_ids) ** 0.5)
        return cls(item_ids, Words(word_indexes, layout, PROPOSED_BY_WORDS, reads), Names(name_indexes, layout))

    def hints(self, queries: pa.Array, allowed: Allowed | None = None) -> Array | None:
        return self.words.scores(queries.fill_null(""), allowed)[0].holders.padded()

    def reordered(self, item_ids: pa.Array) -> Texts:
        """It reads far more postings, since the plain baselines that use it have no other source of items."""
        layout = self.words.layout.reordered(positions(item_ids, self.items[Columns.ITEM]))
        words = replace(self.words, layout=layout, most=4 * PROPOSED_BY_WORDS, reads=16 * self.words.reads)
        return IndexedTexts(item_ids, words, self.names._replace(layout=layout))
