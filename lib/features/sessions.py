"""What can be said of an event from its own day alone. A session is a user's events of one day."""

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array, group_numbers, numbered, order_by
from sidflow.lib.columns import Columns
from sidflow.lib.digests import column_digests, combined, uniform

DAY = 86_400_000_000  # microseconds
NO_DAY = np.iinfo(np.int64).min // DAY  # of an event with no time
REPEATS_A_DAY = 5  # of one user's events of one type on one item
REPEATS_WITHOUT_TIMES = 50
FREE_EVENTS = 50  # that any user or item may add to a day
SESSION_EVENTS = "session_events"
LATER_IN_SESSION = "later_in_session"
TOO_POPULAR = "too_popular"


def microseconds(events: pa.Table) -> Array:
    """(events,) times since 1970. An event with none is earlier than all others."""
    return np.asarray(events[Columns.TIME].cast(pa.int64()).fill_null(NO_DAY * DAY + DAY - 1))


def event_keys(events: pa.Table) -> Array:
    """(events,) uint64 that stay the same when a file is renamed or grows. Copies of an event share theirs."""
    texts = [column_digests(events[name]) for name in (Columns.USER, Columns.ITEM, Columns.QUERY, Columns.TYPE)]
    rows = events[Columns.POSITION].to_numpy() % Columns.ROWS_A_FILE
    return combined(*texts, np.where(events[Columns.TIME].is_valid(), microseconds(events), rows))


def _numbers_of(keys: Array) -> Array:
    """(rows,) from 0 up, the same where the keys are."""
    return np.asarray(pa.array(keys).dictionary_encode().indices)


def later_in_group(*columns: Array) -> Array:
    """(rows,): how many later rows have the same values in all the columns, which hold integers from 0 up."""
    groups = numbered(group_numbers(np.column_stack(columns)))[1]
    later = np.empty(len(groups), np.int64)
    sizes = np.bincount(groups)
    later[order_by(groups)] = sizes.cumsum().repeat(sizes) - np.arange(len(groups)) - 1
    return later


def _repeats(events: pa.Table, sessions: Array, items: Array, keys: Array) -> Array:
    """(events,): copies of a later event, and clicks too many on one item."""
    timed = np.asarray(events[Columns.TIME].is_valid())
    copies = timed & (later_in_group(_numbers_of(combined(sessions, keys))) > 0)
    choices = _numbers_of(combined(sessions, items, column_digests(events[Columns.TYPE]), copies))
    return np.asarray(copies | (later_in_group(choices) >= np.where(timed, REPEATS_A_DAY, REPEATS_WITHOUT_TIMES)))


def _too_popular(days: Array, items: Array, positions: Array) -> Array:
    """(events,): enough of those of each day's top item to leave it a third of the day."""
    day_numbers = _numbers_of(days)
    pairs = _numbers_of(combined(day_numbers, items))
    own = np.bincount(pairs)[pairs]
    totals = np.bincount(day_numbers)[day_numbers]
    allowed = np.maximum(FREE_EVENTS, (totals - own) / 2)
    return np.asarray((days != NO_DAY) & (uniform(combined(positions)) * own >= allowed))


def with_sessions(events: pa.Table) -> pa.Table:
    """Whole sessions, oldest first and without repeats, with each event's `key` and the three columns above."""
    events = events.take(np.lexsort((events[Columns.POSITION].to_numpy(), microseconds(events))))
    days = microseconds(events) // DAY
    positions = events[Columns.POSITION].to_numpy()
    users = np.where(events[Columns.USER].is_valid(), column_digests(events[Columns.USER]), combined(positions))
    sessions = _numbers_of(combined(users, days))
    items = column_digests(events[Columns.ITEM])
    keys = event_keys(events)
    kept = ~_repeats(events, sessions, items, keys)
    columns = {
        Columns.KEY: keys[kept],
        SESSION_EVENTS: np.bincount(sessions)[sessions[kept]].astype(np.int32),
        LATER_IN_SESSION: later_in_group(sessions[kept]).astype(np.int32),
        TOO_POPULAR: _too_popular(days[kept], items[kept], positions[kept]),
    }
    events = events if kept.all() else events.filter(kept)
    return pa.table([*events.columns, *columns.values()], [*events.column_names, *columns])


def is_ordinary(events: pa.Table) -> Array:
    """(events,): those that no flood is likely to have brought."""
    is_busy = (events[LATER_IN_SESSION].to_numpy() >= FREE_EVENTS) & np.asarray(events[Columns.TIME].is_valid())
    return np.asarray(~is_busy & ~np.asarray(events[TOO_POPULAR]))
