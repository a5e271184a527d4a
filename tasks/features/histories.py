"""The features as the models read them: the latest events, in memory."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.idmap import positions
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log, by_user
from sidflow.lib.models.common.profiles import PROFILES, shared_values
from sidflow.lib.selection import first_rows
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, Folder
from sidflow.tasks.features.build import Features
from sidflow.tasks.features.events import SCHEMA

LAYOUT = pa.schema([*SCHEMA, ("weight", pa.float64()), ("held_out", pa.bool_())])


def _events(folder: str, held_out: bool) -> Iterator[pa.Table]:
    for piece in store.pieces(f"{folder}/histories"):
        table = piece.read([Columns.USER, "events"]).combine_chunks()
        events = pa.Table.from_struct_array(pc.list_flatten(table["events"]))
        events = events.append_column(Columns.USER, table[Columns.USER].take(pc.list_parent_indices(table["events"])))
        yield events.append_column("held_out", pa.repeat(False, len(events)))
    for piece in store.pieces(f"{folder}/validation") if held_out else ():
        yield piece.read().append_column("held_out", pa.repeat(True, piece.rows))


def latest_events(run: Run, features: Features, held_out: bool = True) -> pa.Table:
    """At most `features.max_events`, by `owner` and then by time."""

    def build(folder: str) -> Folder:
        parts = (table.select(LAYOUT.names).cast(LAYOUT) for table in _events(run.at(features.folder), held_out))
        newest = [(Columns.TIME, "descending"), ("position", "descending")]
        events = first_rows(LAYOUT.empty_table(), parts, newest, run.config.features.max_events)
        store.write_table(run.at(folder, "rows"), by_user(events))
        return Folder(folder=folder)

    made = run.workspace.step("latest-events", (features.folder, held_out), Folder, build)
    return store.read_table(run.at(made.folder, "rows")).combine_chunks()


def _users(run: Run, data: Data, events: pa.Table) -> tuple[pa.Table, list[str]]:
    """A row for each owner, then for other users with a profile; and the names of the profile's columns."""
    ids = events[Columns.USER].take(np.unique(events["owner"].to_numpy(), return_index=True)[1]).combine_chunks()
    if data.users is None:
        return pa.table({Columns.USER: ids}), []
    parts, room = [], run.config.features.max_events // 5
    for piece in store.pieces(run.at(data.users.folder, "rows")):
        table = piece.read()
        silent = positions(table[Columns.USER], ids) < 0
        parts.append(table.filter(~silent | (silent.cumsum() <= room)))
        room -= int(silent.sum())
    known = pa.concat_tables(parts or [store.schema(run.at(data.users.folder, "rows")).empty_table()]).combine_chunks()
    ids = pa.concat_arrays([ids, known[Columns.USER].filter(positions(known[Columns.USER], ids) < 0).combine_chunks()])
    rows, profiles = (
        positions(ids, known[Columns.USER]),
        shared_values(known["profile"].combine_chunks().cast(PROFILES)),
    )
    names = dict.fromkeys(name for reading in data.users.readings for name in reading.mapped[1:])
    return pa.table({Columns.USER: ids, "profile": profiles.take(pa.array(rows, mask=rows < 0))}), list(names)


class Seen(BaseModel):
    """The events that a model has trained on."""

    until: datetime | None
    rows: dict[str, int]  # of each log file, by its location and by its content

    @classmethod
    def of(cls, data: Data, features: Features) -> Self:
        rows = {}
        for log in data.logs:
            reading = log.reading
            rows[reading.source] = rows[log.content] = reading.rows + reading.ignored + sum(reading.rejected.values())
        # One event with a date in the future must not make all others look old.
        return cls(until=min(features.newest, data.horizon) if features.newest and data.horizon else None, rows=rows)

    def lacks(self, data: Data, events: pa.Table) -> Array:
        """By its time; or for an event with none, by its lying past the end that its file then had."""
        files, rows = np.divmod(events["position"].to_numpy(), 1 << 40)
        ends = [np.inf if log.content in self.rows else self.rows.get(log.reading.source, -1) for log in data.logs]
        later = pc.greater(events[Columns.TIME], pa.scalar(self.until, LAYOUT.field(Columns.TIME).type))
        return np.asarray(pc.coalesce(later, pa.array(rows > np.array(ends)[files])))


class Events(NamedTuple):
    log: Log
    log_of_fresh: Log  # holds out only those of the held-out events that the champion has not seen
    fresh_share: float  # of all the events
    profile_columns: list[str]


def read_log(run: Run, data: Data, features: Features, catalog: Catalog, seen: Seen | None = None) -> Events:
    events = latest_events(run, features)
    (users, columns), owners = _users(run, data, events), events["owner"].to_numpy()
    log = Log.of(users, owners, events, catalog.table[Columns.ITEM])
    if seen is None:
        return Events(log, log, 1, columns)
    fresh = seen.lacks(data, events)
    events = events.drop_columns("held_out").append_column("held_out", pc.and_(events["held_out"], fresh))
    return Events(
        log, Log.of(users, owners, events, catalog.table[Columns.ITEM]), fresh.sum() / max(1, len(fresh)), columns
    )
