"""Queries that name one item: by its id, a model number or its whole title."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.counts.scores import Scores
from sidflow.lib.digests import digests
from sidflow.lib.ragged import Ragged
from sidflow.lib.text import normalize, squashed

MOST_HOLDERS = 10  # of a code, as with an item's sizes; one that more share, such as 1080p, names no item
SHORTEST_CODE = 4  # in running text
CODE, TITLE, ID = 1, 2, 3  # where a query is several of these, the higher comes first


def _codes_in(texts: pa.Array) -> tuple[Array, pa.Array]:
    """The words with a digit, such as `XR-4410B`, and the row of each."""
    lists = pc.split_pattern_regex(texts.cast(pa.string()), r"[\s,;:()\[\]|\x{2E80}-\x{D7FF}]+")
    words = pc.list_flatten(lists)
    with_digit = pc.match_substring_regex(words, r"\d")
    rows, codes = pc.list_parent_indices(lists).filter(with_digit), squashed(normalize(words.filter(with_digit)))
    long = pc.greater_equal(pc.utf8_length(codes), SHORTEST_CODE)
    return np.asarray(rows.filter(long)), codes.filter(long)


class Names:
    def __init__(self, items: pa.Table, text_columns: list[str], code_columns: list[str]) -> None:
        """`text_columns` has the title first."""
        everyone, found = np.arange(len(items)), []
        whole = dict.fromkeys(code_columns, CODE)
        whole |= dict.fromkeys(text_columns[:1], TITLE) | {Columns.ITEM: ID}
        for name, kind in whole.items():
            found.append((everyone, squashed(normalize(items[name].combine_chunks())), kind))
        found += [(*_codes_in(items[name].combine_chunks()), CODE) for name in text_columns]
        tables = [
            pa.table({"key": digests(texts), "item": rows.astype(np.int64), "kind": np.full(len(rows), kind)})
            for rows, texts, kind in found
        ]
        names = pa.concat_tables(tables).group_by(["key", "item"]).aggregate([("kind", "max")])
        names = names.sort_by([("key", "ascending"), ("item", "ascending")])
        keys, kinds = names["key"].to_numpy(), names["kind_max"].to_numpy()
        holders = np.searchsorted(keys, keys, "right") - np.searchsorted(keys, keys)
        kept = (keys != 0) & ((holders <= MOST_HOLDERS) | (kinds > CODE))
        self.keys, self.items, self.kinds = keys[kept], names["item"].to_numpy()[kept], kinds[kept]

    def scores(self, queries: pa.Array) -> Scores:
        """`named` is CODE, TITLE or ID. Case, spaces and punctuation do not count."""
        keys = digests(squashed(queries))
        found = Ragged(self.items, *(np.searchsorted(self.keys, keys, side) for side in ("left", "right")))
        places = found.places()[1]
        values = self.kinds[places, None].astype(np.float32)
        return Scores(("named",), np.append(0, found.lengths.cumsum()), self.items[places], values)
