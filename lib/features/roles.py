"""The split: every event gets one role, here and nowhere else."""

from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array, group_numbers
from sidflow.lib.columns import Columns
from sidflow.lib.digests import column_digests, combined, uniform

Split = Literal["time", "user", "query", "none"]
DAY = 86_400_000_000  # microseconds
NO_DAY = np.iinfo(np.int64).min // DAY  # of an event with no time
REPEATS_A_DAY = 5  # of one user's events of one type on one item
REPEATS_WITHOUT_TIMES = 50


class Role(IntEnum):
    TRAIN = 0
    VALIDATION = 1  # stops training and guides searches; a model then trains on it too
    JUDGE = 2  # decides whether a model is published, and does nothing else
    SURPLUS = 3  # more than a user or an item may add to a day: in the user's history, but never learned from
    REPEAT = 4  # a copy of another event, or one click too many on one item: in no history either


class DayPlan(NamedTuple):
    """(days,) arrays, in order of `days`."""

    days: Array  # since 1970, or NO_DAY
    judging_rates: Array  # the share of each day's sessions that judge
    top_items: Array  # the digest of each day's most chosen item
    top_rates: Array  # the share of its events that are learned from


class SplitPlan(NamedTuple):
    """What the split needs to know of the whole log. With it, each user's events can be split alone."""

    split: Split
    by_day: DayPlan
    validation_from: int  # microseconds, under a split by time
    validation_rate: float  # of the users, or of the queries
    judging_rate: float  # likewise; or of the events, where there is no split
    largest_judge: float  # events of one session, so that a tiny log is never held out whole
    session_limit: int  # events that a user may add to a day


def microseconds(events: pa.Table) -> Array:
    """(events,) times since 1970. An event with none is earlier than all others."""
    return np.asarray(events[Columns.TIME].cast(pa.int64()).fill_null(NO_DAY * DAY + DAY - 1))


def event_keys(events: pa.Table) -> Array:
    """(events,) uint64 that stay the same when a file is renamed or grows. Copies of an event share theirs."""
    texts = [column_digests(events[name]) for name in (Columns.USER, Columns.ITEM, Columns.QUERY, Columns.TYPE)]
    rows = events[Columns.POSITION].to_numpy() % Columns.ROWS_A_FILE
    return combined(*texts, np.where(events[Columns.TIME].is_valid(), microseconds(events), rows))


def later_in_group(*columns: Array) -> Array:
    """(rows,): how many later rows have the same values in all the columns, which hold integers from 0 up."""
    groups = group_numbers(np.column_stack(columns))
    order = np.argsort(groups, kind="stable")
    later = np.empty(len(groups), np.int64)
    later[order] = np.searchsorted(groups[order], groups[order], side="right") - np.arange(len(groups)) - 1
    return later


def _numbered(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _repeats(events: pa.Table, sessions: Array, keys: Array) -> Array:
    timed = np.asarray(events[Columns.TIME].is_valid())
    copies = timed & (later_in_group(sessions, _numbered(keys)) > 0)
    choices = _numbered(combined(column_digests(events[Columns.ITEM]), column_digests(events[Columns.TYPE])))
    later = later_in_group(sessions, choices, copies)
    return np.asarray(copies | (later >= np.where(timed, REPEATS_A_DAY, REPEATS_WITHOUT_TIMES)))


def _last_of_several(owners: Array, counted: Array) -> Array:
    several = np.bincount(owners, counted)[owners] > 1
    return np.asarray(counted & several & (later_in_group(owners, counted) == 0))


def assign_roles(events: pa.Table, keys: Array, plan: SplitPlan) -> Array:
    """(events,) roles. `events` hold whole users, in the order of a log; `keys` are their `event_keys`."""
    owners = events[Columns.OWNER].to_numpy()
    times = microseconds(events)
    days = np.searchsorted(plan.by_day.days, times // DAY)
    sessions = _numbered(group_numbers(np.column_stack([owners, days])))
    users = column_digests(events[Columns.USER])
    repeat = _repeats(events, sessions, keys)

    if plan.split == "time":
        draws = uniform(np.where(events[Columns.USER].is_valid(), combined(users, times // DAY), keys))
        judge = (draws < plan.by_day.judging_rates[days]) & (np.bincount(sessions)[sessions] <= plan.largest_judge)
        validation = times >= plan.validation_from
    elif plan.split == "none":
        judge = uniform(keys) < plan.judging_rate
        validation = np.zeros(len(events), bool)
    else:
        if plan.split == "user":
            eligible, draws = _last_of_several(owners, ~repeat), uniform(users)
        else:
            eligible = np.asarray(events[Columns.QUERY].is_valid())
            draws = uniform(column_digests(events[Columns.QUERY]))
        # From opposite ends, so that a change of one rate leaves the other's choice alone.
        judge = eligible & (draws >= 1 - plan.judging_rate)
        validation = eligible & (draws < plan.validation_rate)

    too_active = np.asarray(events[Columns.TIME].is_valid()) & (later_in_group(sessions, repeat) >= plan.session_limit)
    is_top = column_digests(events[Columns.ITEM]) == plan.by_day.top_items[days]
    too_popular = is_top & (uniform(combined(events[Columns.POSITION].to_numpy())) >= plan.by_day.top_rates[days])
    roles = np.full(len(events), Role.TRAIN, np.int8)
    roles[validation] = Role.VALIDATION
    roles[judge] = Role.JUDGE
    roles[too_active | too_popular] = Role.SURPLUS
    roles[repeat] = Role.REPEAT
    return roles


def with_history_columns(events: pa.Table, roles: Array) -> pa.Table:
    """Add each event's `role`, the events that follow it in its history (`later`), and the item before it.

    Only held-out events need that item, so the others have null.
    """
    owners = events[Columns.OWNER].to_numpy()
    in_history = np.flatnonzero(roles != Role.REPEAT)
    previous = np.full(len(events), -1)
    previous[in_history[1:]] = in_history[:-1]
    wanted = np.isin(roles, (Role.VALIDATION, Role.JUDGE)) & (previous >= 0) & (owners[previous] == owners)
    events = events.append_column(Columns.ROLE, pa.array(roles))
    events = events.append_column("later", pa.array(later_in_group(owners, roles == Role.REPEAT)))
    return events.append_column("previous_id", pc.take(events[Columns.ITEM], pa.array(previous, mask=~wanted)))
