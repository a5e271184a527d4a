"""Reading events back: `--as-of` and the training window apply here, and nowhere else."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.columns import Columns
from sidflow.lib.text import normalize_queries
from sidflow.readers import events as reader
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data

SCHEMA = pa.schema([*(reader.SCHEMA.field(name) for name in reader.FIELDS), ("position", pa.int64())])


def before(table: pa.Table, column: str, moment: datetime | None) -> pa.Table:
    """A row with no time always counts."""
    return table.filter(pc.field(column).is_null() | (pc.field(column) < moment)) if moment else table


@dataclass
class EventPieces:
    """The row groups that may hold events from `start` up to, but not at, `stop`. Events with no time always count."""

    pieces: list[tuple[int, store.Piece]]  # with the number of the file
    start: datetime | None
    stop: datetime | None

    @classmethod
    def of(
        cls, run: Run, data: Data, start: datetime | None = None, skip: frozenset[str] = frozenset()
    ) -> "EventPieces":
        days, stop = run.config.features.window_days, data.as_of
        if days and data.horizon:
            start = max(filter(None, (start, data.horizon - timedelta(days=min(days, 1e5)))))

        def overlaps(first: datetime | None, last: datetime | None) -> bool:
            return not (start and last and last < start) and not (stop and first and first >= stop)

        logs = [
            (n, log) for n, log in enumerate(data.logs) if overlaps(log.first, log.last) and log.content not in skip
        ]
        pieces = [(number, piece) for number, log in logs for piece in store.pieces(run.at(log.folder, "events"))]
        return cls(
            [pair for pair in pieces if not (start or stop) or overlaps(*pair[1].time_range() or (None, None))],
            start,
            stop,
        )

    @property
    def rows(self) -> int:
        return sum(piece.rows for _, piece in self.pieces)

    def load(self, index: int) -> pa.Table:
        """With normalised queries, and a `position` that gives the order of files and of their rows."""
        file, piece = self.pieces[index]
        table, time = piece.read([*reader.FIELDS, "row"]), pc.field(Columns.TIME)
        table = table.filter(time.is_null() | (time >= self.start)) if self.start else table
        table = before(table, Columns.TIME, self.stop)
        distinct = table[Columns.QUERY].combine_chunks().dictionary_encode()
        queries = normalize_queries(distinct.dictionary).take(distinct.indices)
        columns = {Columns.QUERY: queries, "position": pc.add(table["row"], file << 40)}
        return pa.table([columns[name] if name in columns else table[name] for name in SCHEMA.names], SCHEMA)
