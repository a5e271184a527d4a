"""Where a step's plain functions run. Steps are written once, and a runner takes them to the data."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow import store
from sidflow.lib.arrays import Array
from sidflow.lib.encoder.ngrams import digests
from sidflow.lib.progress import progress
from sidflow.lib.quantize.team import ALONE, Team

Item = TypeVar("Item")
Result = TypeVar("Result")
Key = Callable[[pa.Table], Array]
BUCKET_BYTES = 256 << 20
ROW_BYTES = 600  # of a SID table, while a step works on it


class Source(NamedTuple):
    """Some columns of one or more tables."""

    pieces: list[store.Piece]
    layout: pa.Schema

    @classmethod
    def of(cls, *tables: str, columns: Sequence[str] | None = None) -> "Source":
        layout = store.schema(tables[0])
        return cls(store.pieces(*tables), pa.schema(map(layout.field, columns or layout.names)))

    def joined(self, parts: Sequence[pa.Table]) -> pa.Table:
        return (pa.concat_tables(parts) if parts else self.layout.empty_table()).combine_chunks()


def by_text(column: str) -> Key:
    return lambda table: digests(table[column]) >> np.uint64(1)


def by_first(*columns: str) -> Key:
    """By the first value of the first of these lists that a row has."""

    def key(table: pa.Table) -> Array:
        return np.asarray(
            pc.coalesce(*(pc.list_element(table[name], 0) for name in columns if name in table.column_names))
        )

    return key


def bucket_count(size: float) -> int:
    return 1 + int(size // BUCKET_BYTES)


class Runner(Protocol):
    def map(self, function: Callable[[int, Item], Result], items: Sequence[Item], label: str) -> list[Result]:
        """`function(number, item)` for each item."""

    def grouped(
        self, function: Callable[..., Result], key: Key, sources: Sequence[Source], buckets: int, label: str
    ) -> list[Result]:
        """`function(bucket, *tables)` for each bucket. Rows with one key share a bucket, whatever their source."""

    def together(self, function: Callable[[int, Team], Result]) -> Result:
        """`function(rank, team)` in every member of a team at once. Returns the first member's result."""


class LocalRunner:
    def map(self, function: Callable[[int, Item], Result], items: Sequence[Item], label: str) -> list[Result]:
        return [function(number, item) for number, item in enumerate(progress(items, label))]

    def grouped(
        self, function: Callable[..., Result], key: Key, sources: Sequence[Source], buckets: int, label: str
    ) -> list[Result]:
        """Reads the sources once for each bucket, and so holds only one in memory."""

        def rows(source: Source, bucket: int) -> pa.Table:
            parts = (piece.read(source.layout.names) for piece in source.pieces)
            return source.joined(
                [part.filter(key(part) % buckets == bucket) if buckets > 1 else part for part in parts]
            )

        return self.map(
            lambda bucket, _: function(bucket, *(rows(each, bucket) for each in sources)), range(buckets), label
        )

    def together(self, function: Callable[[int, Team], Result]) -> Result:
        return function(0, ALONE)
