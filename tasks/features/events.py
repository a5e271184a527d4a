"""Reading events back. `--as-of` and suspect days apply here, and nowhere else."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.features.sessions import DAY, microseconds
from sidflow.lib.release.days import Span
from sidflow.lib.text import normalize_queries
from sidflow.readers import events as reader
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, LogFile

SCHEMA = pa.schema([*(reader.SCHEMA.field(name) for name in reader.FIELDS), (Columns.POSITION, pa.int64())])
EPOCH = date(1970, 1, 1)


def day_number(day: date) -> int:
    return (day - EPOCH).days


def midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def before(table: pa.Table, column: str, moment: datetime | None) -> pa.Table:
    """A row with no time always counts."""
    return table.filter(pc.field(column).is_null() | (pc.field(column) < moment)) if moment else table


def rows_read(log: LogFile) -> int:
    """The number of its last row."""
    return log.reading.rows + log.reading.ignored + sum(log.reading.rejected.values())


def in_span(events: pa.Table, logs: list[LogFile], span: Span) -> Array:
    """(events,): those of the span. Their positions number the `logs`."""
    if span.day:
        return np.asarray(microseconds(events) // DAY == day_number(span.day))
    files, rows = np.divmod(events[Columns.POSITION].to_numpy(), Columns.ROWS_A_FILE)
    in_file = np.array([log.content == span.content for log in logs], bool)
    return np.asarray(in_file[files] & (rows >= span.first_row))


class EventPiece(NamedTuple):
    file: int  # its number among the logs
    piece: store.Piece


def window_start(run: Run, data: Data) -> datetime | None:
    days = run.config.features.window_days
    return data.horizon - timedelta(days=min(days, 1e5)) if days and data.horizon else None


def load_piece(own: EventPiece, data: Data, start: datetime | None = None) -> pa.Table:
    """The positive events, with normalised queries, and a `position` that gives the order of files and rows."""
    table = own.piece.read([*reader.FIELDS, "row"])
    moment = pc.field(Columns.TIME)
    table = table.filter(pc.field(Columns.TYPE) != "impression")
    if start:
        table = table.filter(moment.is_null() | (moment >= start))
    table = before(table, Columns.TIME, data.as_of)
    table = table.append_column(Columns.POSITION, pc.add(table["row"], own.file * Columns.ROWS_A_FILE))
    for span in data.suspect:
        table = table.filter(~in_span(table, data.logs, span))
    distinct = table[Columns.QUERY].combine_chunks().dictionary_encode()
    queries = normalize_queries(distinct.dictionary).take(distinct.indices)
    return pa.table([queries if name == Columns.QUERY else table[name] for name in SCHEMA.names], SCHEMA)


@dataclass
class EventPieces:
    """The row groups that may hold events from `start` up to `as_of`. Events with no time always count."""

    pieces: list[EventPiece]
    start: datetime | None
    data: Data

    @classmethod
    def of(cls, run: Run, data: Data, start: datetime | None = None, skip: frozenset[str] = frozenset()) -> Self:
        """`skip` has the contents of files to pass over."""
        start = max(filter(None, (start, window_start(run, data))), default=None)
        stop = data.as_of

        def overlaps(first: datetime | None, last: datetime | None) -> bool:
            return not (start and last and last < start) and not (stop and first and first >= stop)

        pieces = []
        for number, log in enumerate(data.logs):
            if (log.reading.timeless or overlaps(log.first, log.last)) and log.content not in skip:
                for piece in store.pieces(run.at(log.folder, "events")):
                    is_in_window = not (start or stop) or overlaps(*piece.time_range() or (None, None))
                    if is_in_window or (log.reading.timeless and piece.timeless_rows()):
                        pieces.append(EventPiece(number, piece))
        return cls(pieces, start, data)

    @property
    def rows(self) -> int:
        return sum(each.piece.rows for each in self.pieces)

    def load(self, index: int) -> pa.Table:
        return load_piece(self.pieces[index], self.data, self.start)
