"""Queries that name one item: by its id, a model number or its whole title."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.counts.scores import Scores
from sidflow.lib.digests import digests
from sidflow.lib.index.layout import Layout
from sidflow.lib.kernels import kernel
from sidflow.lib.text import normalize, squashed

MOST_HOLDERS = 10  # of a code, as with an item's sizes; one that more share, such as 1080p, names no item
SHORTEST_CODE = 4  # in running text
CODE, TITLE, ID = 1, 2, 3  # where a query is several of these, the higher comes first


def _codes_in(texts: pa.Array) -> tuple[Array, pa.Array]:
    """The words with a digit, such as `XR-4410B`, and the row of each."""
    lists = pc.split_pattern_regex(texts.cast(pa.string()), r"[\s,;:()\[\]|\x{2E80}-\x{D7FF}]+")
    words = pc.list_flatten(lists)
    with_digit = pc.match_substring_regex(words, r"\d")
    rows = pc.list_parent_indices(lists).filter(with_digit)
    codes = squashed(normalize(words.filter(with_digit)))
    long = pc.greater_equal(pc.utf8_length(codes), SHORTEST_CODE)
    return np.asarray(rows.filter(long)), codes.filter(long)


class NameIndex(NamedTuple):
    name_keys: Array  # sorted
    name_items: Array
    name_kinds: Array

    @classmethod
    def of(cls, items: pa.Table, text_columns: list[str], code_columns: list[str]) -> Self:
        """`text_columns` has the title first."""
        everyone = np.arange(len(items))
        found = []
        whole = dict.fromkeys(code_columns, CODE)
        whole |= dict.fromkeys(text_columns[:1], TITLE) | {Columns.ITEM: ID}
        for name, kind in whole.items():
            found.append((everyone, squashed(normalize(items[name].combine_chunks())), kind))
        found += [(*_codes_in(items[name].combine_chunks()), CODE) for name in text_columns]
        tables = [
            pa.table({"key": digests(texts), "item": rows.astype(np.int32), "kind": np.full(len(rows), kind, np.int8)})
            for rows, texts, kind in found
        ]
        names = pa.concat_tables(tables).group_by(["key", "item"]).aggregate([("kind", "max")])
        names = names.sort_by([("key", "ascending"), ("kind_max", "descending"), ("item", "ascending")])
        keys = names["key"].to_numpy()
        kinds = names["kind_max"].to_numpy()
        earlier = np.arange(len(keys)) - np.searchsorted(keys, keys)
        kept = (keys != 0) & ((earlier <= MOST_HOLDERS) | (kinds > CODE))  # enough to show that a code is common
        return cls(keys[kept], names["item"].to_numpy()[kept], kinds[kept])

    def named(self, keys: Array, first: int) -> Array:
        """(any, 3): a query, an entry and the kind of name. The index's items are the entries from `first` on."""
        return _named(self.name_keys.searchsorted(keys), self.name_keys.searchsorted(keys, "right"), self, first)


@kernel
def _named(starts: Array, stops: Array, index: NameIndex, first: int) -> Array:
    """As `NameIndex.named`, for the (queries,) ranges of its names."""
    found = np.empty(((stops - starts).sum(), 3), np.int64)
    count = 0
    for query in range(len(starts)):
        for at in range(starts[query], stops[query]):
            found[count, 0] = query
            found[count, 1] = first + index.name_items[at]
            found[count, 2] = index.name_kinds[at]
            count += 1
    return found


class Names(NamedTuple):
    indexes: dict[int, NameIndex]  # by the layout's entry of their first item
    layout: Layout

    def scores(self, queries: pa.Array) -> Scores:
        """`named` is CODE, TITLE or ID. Case, spaces and punctuation do not count."""
        keys = digests(squashed(queries))
        found = np.concatenate([index.named(keys, first) for first, index in self.indexes.items()])
        rows, entries, kinds = found[np.argsort(found[:, 0], kind="stable")].T
        items = self.layout.items[entries].astype(np.int64)
        kept = (items >= 0) & ((np.bincount(rows)[rows] <= MOST_HOLDERS) | (kinds > CODE))
        edges = np.searchsorted(rows[kept], np.arange(len(keys) + 1))
        return Scores(("named",), edges, items[kept], kinds[kept, None].astype(np.float32))
