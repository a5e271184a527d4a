"""What an encoder reads of an item or a query."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.text import normalize

MAX_CHARACTERS = 512  # of each field; a transformer reads fewer still
_NOT_WORDS = re.compile(r"(^|[_\W])(id|url|link|image|date|time|at|stock|availability|status)$")
_EMPTY = pa.scalar("")
_ORDER = ("title", "name", "brand", "category")


class Documents(NamedTuple):
    titles: pa.Array  # or queries
    details: pa.Array  # the other attributes
    ids: pa.Array  # empty for a query

    @classmethod
    def of_queries(cls, queries: pa.Array) -> Self:
        nothing = pa.repeat(_EMPTY, len(queries))
        return cls(_short(queries), nothing, nothing)

    @classmethod
    def of_items(cls, items: pa.Table, columns: Sequence[str]) -> Self:
        nothing = pa.repeat("", len(items))
        fields = [_short(items[name]) if name in items.column_names else nothing for name in columns]
        title, *others = fields or [nothing]
        details = _short(pc.binary_join_element_wise(*others, " ")) if others else nothing
        return cls(title, details, pc.fill_null(items[Columns.ITEM], "").combine_chunks())

    def joined(self, other: Self) -> Self:
        return type(self)(*(pa.concat_arrays(pair) for pair in zip(self, other, strict=True)))

    def texts(self) -> pa.Array:
        return pc.utf8_trim_whitespace(pc.binary_join_element_wise(self.titles, self.details, " "))

    def has_text(self) -> Array:
        return np.asarray(pc.not_equal(self.texts(), ""))


def _short(texts: pa.Array) -> pa.Array:
    whole = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    if whole.type != pa.string() or whole.get_total_buffer_size() > MAX_CHARACTERS:
        whole = pc.utf8_slice_codeunits(whole.cast(pa.string()), 0, MAX_CHARACTERS)
    return normalize(whole)


def text_columns(items: pa.Table) -> list[str]:
    """The columns that describe an item in words, the title first. Prices, dates, links and stock do not."""

    def holds_words(name: str) -> bool:
        values = items[name].drop_null()[:5000]
        words = pc.match_substring_regex(values, r"\p{L}{2}")
        links = pc.match_substring_regex(values, r"^(https?://|(?i)(true|false)$)")
        # A list of images is mostly links too, though it starts with a bracket and has words for keys.
        link = r"""(?i)(https?:|s3:/|gs:/|www\.)[^\s"',|]+|[^\s"',|]+\.(jpe?g|png|gif|webp|avif|svg|mp4|pdf)\b"""
        rest = pc.replace_substring_regex(values, link + r"""|["']\w+["']: ?""", "")
        mostly = pc.less(pc.multiply(pc.utf8_length(rest), 2), pc.utf8_length(values))
        links = pc.or_(links, pc.and_(mostly, pc.match_substring_regex(values, link)))
        return len(values) > 0 and (name == "title" or pc.mean(pc.and_not(words, links)).as_py() > 0.5)

    def rank(name: str) -> tuple[int, bool, str]:
        place = next((place for place, word in enumerate(_ORDER) if word in name), len(_ORDER))
        if place == 1 and name not in ("name", "item_name", "product_name"):
            place += 2  # such as `brand_name`, which is no title
        return place, name != "title", name

    return sorted((name for name in items.column_names if not _NOT_WORDS.search(name) and holds_words(name)), key=rank)
