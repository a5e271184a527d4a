"""The table of events as the models read it: the latest, in memory."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.columns import Columns
from sidflow.lib.features.roles import Role, event_keys
from sidflow.lib.idmap import positions
from sidflow.lib.models.common.log import Log, by_user
from sidflow.lib.models.common.profiles import PROFILES, shared_values
from sidflow.lib.selection import first_rows
from sidflow.run import Run
from sidflow.runners import Source
from sidflow.storage import store
from sidflow.storage.records import Data
from sidflow.tasks.features.split import SCHEMA, Features

IN_HISTORIES = Role.TRAIN, Role.VALIDATION, Role.JUDGE, Role.SURPLUS
_READ = [name for name in SCHEMA.names if name not in (Columns.OWNER, Columns.KEY, "previous_id")]
_NEWEST_FIRST = [(Columns.TIME, "descending"), (Columns.POSITION, "descending")]


def latest_events(run: Run, features: Features, roles: Collection[Role] = IN_HISTORIES) -> pa.Table:
    """At most `features.max_events` of each role, so that no role can crowd out another. In the order of a log."""
    settings, parts = run.config.features, []
    for role in roles:
        source = Source.of(run.at(features.table(role)), columns=_READ)
        recent = (table.filter(pc.field("later") < settings.max_history) for table in source.tables())
        if features.rows[role.name.lower()] <= settings.max_events:
            parts.append(source.joined(list(recent)))
        else:
            parts.append(first_rows(source.layout.empty_table(), recent, _NEWEST_FIRST, settings.max_events))
    return by_user(pa.concat_tables(parts).drop_columns("later")).combine_chunks()


def _users(run: Run, data: Data, events: pa.Table) -> tuple[pa.Table, list[str]]:
    """A row for each owner, then for other users with a profile; and the names of the profile's columns."""
    ids = events[Columns.USER].take(np.unique(events[Columns.OWNER].to_numpy(), return_index=True)[1]).combine_chunks()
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


class Histories(NamedTuple):
    events: pa.Table  # `log.rows` are rows of it
    log: Log
    profile_columns: list[str]


def read_histories(run: Run, data: Data, features: Features, item_ids: pa.Array) -> Histories:
    """With the events of every role that belongs in a history."""
    events = latest_events(run, features)
    users, columns = _users(run, data, events)
    log = Log.of(users, events[Columns.OWNER].to_numpy(), events, item_ids)
    keys = pa.array(event_keys(events))
    return Histories(events.select([Columns.TIME, Columns.POSITION]).append_column(Columns.KEY, keys), log, columns)
