"""Where a step's plain functions run. Steps are written once, and a runner takes them to the data."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array
from sidflow.lib.digests import digests
from sidflow.lib.kernels import side_by_side
from sidflow.lib.progress import progress
from sidflow.lib.quantize.group import ALONE, ProcessGroup
from sidflow.storage import store

Key = Callable[[pa.Table], Array]
BUCKET_BYTES = 256 << 20
ROW_BYTES = 600  # of a SID table, while a step works on it


class Source(NamedTuple):
    """Some columns of one or more tables."""

    pieces: list[store.Piece]
    layout: pa.Schema

    @classmethod
    def of(cls, *tables: str, columns: Sequence[str] | None = None) -> Source:
        layout = store.schema(tables[0])
        return cls(store.pieces(*tables), pa.schema(map(layout.field, columns or layout.names)))

    def tables(self) -> Iterator[pa.Table]:
        return (piece.read(self.layout.names) for piece in self.pieces)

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


def scattered(table: pa.Table, key: Key, buckets: int) -> Iterator[tuple[int, pa.Table]]:
    """Each bucket's rows, in their order."""
    homes = (key(table) % buckets).astype(np.int64)
    rows = np.argsort(homes, kind="stable")
    for part in np.split(rows, np.flatnonzero(np.diff(homes[rows])) + 1):
        yield int(homes[part[0]]), table.take(part)


def _streams(path: Path) -> list[pa.Table]:
    """The tables that were appended to a file, if there is one."""
    if not path.exists():
        return []
    tables = []
    reader = pa.memory_map(str(path))
    while reader.tell() < reader.size():
        tables.append(pa.ipc.open_stream(reader).read_all())
    return tables


def bucket_count(size: float) -> int:
    return 1 + int(size // BUCKET_BYTES)


class Runner(Protocol):
    def map[Item, Result](
        self, function: Callable[[int, Item], Result], items: Sequence[Item], label: str
    ) -> list[Result]:
        """`function(number, item)` for each item."""

    def grouped[Result](
        self, function: Callable[..., Result], key: Key, sources: Sequence[Source], buckets: int, label: str
    ) -> list[Result]:
        """`function(bucket, *tables)` for each bucket. Rows with one key share a bucket, whatever their source."""

    def together[Result](self, function: Callable[[int, ProcessGroup], Result], sharing: int = 1) -> Result:
        """`function(rank, group)` in every member of a group at once. Returns the first member's result.

        It leaves room for `sharing` such groups in all.
        """


class LocalRunner:
    def __init__(self, at_once: int = 1) -> None:
        """It runs that many items side by side, if it has the cores."""
        self.at_once = at_once

    def map[Item, Result](
        self, function: Callable[[int, Item], Result], items: Sequence[Item], label: str
    ) -> list[Result]:
        if self.at_once > 1:
            return side_by_side(lambda pair: function(*pair), list(enumerate(items)), self.at_once, label)
        return [function(number, item) for number, item in enumerate(progress(items, label))]

    def grouped[Result](
        self, function: Callable[..., Result], key: Key, sources: Sequence[Source], buckets: int, label: str
    ) -> list[Result]:
        """Run a bucket at a time. The rest wait in temporary files, so that the sources are read only once."""
        if buckets == 1:
            return [function(0, *(each.joined(list(each.tables())) for each in sources))]
        with tempfile.TemporaryDirectory() as folder:

            def file(number: int, bucket: int) -> Path:
                return Path(folder, f"{number}-{bucket}")

            for number, source in enumerate(sources):
                for table in source.tables():
                    for bucket, part in scattered(table, key, buckets):
                        with (
                            file(number, bucket).open("ab") as output,
                            pa.ipc.new_stream(output, part.schema) as stream,
                        ):
                            stream.write(part)

            def gathered(bucket: int, _: int) -> Result:
                return function(bucket, *(each.joined(_streams(file(n, bucket))) for n, each in enumerate(sources)))

            return self.map(gathered, range(buckets), label)

    def together[Result](self, function: Callable[[int, ProcessGroup], Result], sharing: int = 1) -> Result:
        return function(0, ALONE)
