"""An ingested file's table of events: reading a period of it, and storing a part of it."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.columns import Columns
from sidflow.readers.events import FIELDS, write_digests, write_events
from sidflow.readers.tables import database
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import LogFile


def time_range(folder: str) -> dict[str, datetime | None]:
    """`first` and `last`."""
    ranges = [piece.time_range() for piece in store.pieces(f"{folder}/events")]
    times = [time for pair in ranges if pair for time in pair]
    return {"first": min(times, default=None), "last": max(times, default=None)}


def event_tables(run: Run, log: LogFile, period: tuple[datetime, datetime] | None = None) -> Iterator[pa.Table]:
    """Events with no time are in every period."""
    for piece in store.pieces(run.at(log.folder, "events")):
        times = piece.time_range()
        if period is None or times is None or (period[0] <= times[0] and times[1] <= period[1]):
            yield piece.read([*FIELDS, "row"])
        elif log.reading.timeless or (period[0] <= times[1] and times[0] <= period[1]):
            moment = pc.field(Columns.TIME)
            yield piece.read([*FIELDS, "row"]).filter(moment.is_null() | (moment >= period[0]) & (moment <= period[1]))


def part_of(run: Run, log: LogFile, identity: Any, keep: Callable[[pa.Table], pa.Table]) -> LogFile:
    """The log with only the events that `keep` returns, in a folder like any other log's. `identity` says which."""

    def build(folder: str) -> LogFile:
        with store.staged(run.at(folder)) as draft, database() as connection:
            events = store.part_file(f"{draft}/events", 0)
            kept = (keep(piece.read()) for piece in store.pieces(run.at(log.folder, "events")))
            rows = write_events(events, kept)
            write_digests(connection, events, str(draft))
        store.copy(run.at(log.folder, "rejects"), run.at(folder, "rejects"))
        times = {name: time for name, time in time_range(run.at(folder)).items() if time}
        return log.but(folder=folder, left_out=log.reading.rows - rows, **times)

    part = run.workspace.step("events", (log.folder, identity), LogFile, build)
    return part.but(lineage=log.lineage, stamp=log.stamp)
