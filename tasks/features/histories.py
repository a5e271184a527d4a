"""The table of events as the models read it: the latest, in memory."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.config import Features as Settings
from sidflow.lib.columns import Columns
from sidflow.lib.features.roles import Role, later_in_history
from sidflow.lib.idmap import positions
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.profiles import PROFILES, shared_values
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data
from sidflow.tasks.features.split import Features, item_ids, latest_table


def _recent(events: pa.Table, most: int) -> pa.Table:
    kept = later_in_history(events[Columns.OWNER].to_numpy()) < most
    return events if kept.all() else events.filter(kept)


def latest_events(run: Run, features: Features, role: Role | None = None) -> pa.Table:
    """Those of one role or of all, up to `features.max_history` of each user. In the order of a log."""
    events = _recent(latest_table(run, features), run.config.features.max_history)
    return events if role is None else events.filter(pc.field(Columns.ROLE) == int(role))


class Histories(NamedTuple):
    events: pa.Table  # `log.rows` are rows of it
    log: Log
    profile_columns: list[str]


class HistoryReader(NamedTuple):
    """Makes a log of a stretch's events. An executor can use it."""

    settings: Settings
    users: str | None  # the table of profiles
    profile_columns: list[str]

    @classmethod
    def of_run(cls, run: Run, data: Data) -> Self:
        if data.users is None:
            return cls(run.config.features, None, [])
        names = dict.fromkeys(name for reading in data.users.readings for name in reading.mapped[1:])
        return cls(run.config.features, run.at(data.users.folder, "rows"), list(names))

    def _users(self, events: pa.Table) -> pa.Table:
        """A row for each owner, then for other users with a profile."""
        ids = events[Columns.USER].filter(np.diff(events[Columns.OWNER].to_numpy(), prepend=-1) > 0).combine_chunks()
        if self.users is None:
            return pa.table({Columns.USER: ids})
        parts = []
        room = self.settings.max_events // 5
        for piece in store.pieces(self.users):
            table = piece.read()
            silent = positions(table[Columns.USER], ids) < 0
            parts.append(table.filter(~silent | (silent.cumsum() <= room)))
            room -= int(silent.sum())
        known = pa.concat_tables(parts or [store.schema(self.users).empty_table()]).combine_chunks()
        others = known[Columns.USER].filter(positions(known[Columns.USER], ids) < 0)
        ids = pa.concat_arrays([ids, others.combine_chunks()])
        rows = positions(ids, known[Columns.USER])
        profiles = shared_values(known["profile"].combine_chunks().cast(PROFILES))
        return pa.table({Columns.USER: ids, "profile": profiles.take(pa.array(rows, mask=rows < 0))})

    def of(self, events: pa.Table, ids: pa.Array) -> Histories:
        """For a catalog of these `ids`."""
        events = _recent(events, self.settings.max_history)
        log = Log.of(self._users(events), events[Columns.OWNER].to_numpy(), events, ids)
        return Histories(events.select([Columns.TIME, Columns.POSITION, Columns.KEY]), log, self.profile_columns)


def read_histories(run: Run, data: Data, features: Features, ids: pa.Array) -> Histories:
    """With the events of every role, for a catalog of these `ids`. A run reads them once for all its models."""
    listed = item_ids(run.at(data.catalog.folder, "rows"))

    def read() -> Histories:
        events = latest_table(run, features)
        run.kept.drop("events")
        return HistoryReader.of_run(run, data).of(events, listed)

    histories = run.kept.get("histories", features.folder, read)
    rows = positions(listed, ids)
    if np.array_equal(rows, np.arange(len(rows))):
        return histories
    log = replace(histories.log, items=rows[histories.log.items])
    return histories._replace(log=log.where(log.items >= 0))
