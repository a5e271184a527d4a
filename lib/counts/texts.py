"""The part of a catalog that a search reads."""

import re
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.counts.names import Names
from sidflow.lib.counts.words import Words
from sidflow.lib.digests import digests
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.idmap import positions, sorted_positions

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

    @cached_property
    def words(self) -> Words:
        return Words(Documents.of_items(self.items, self._words))

    @cached_property
    def names(self) -> Names:
        return Names(self.items, self._words, self._codes)
