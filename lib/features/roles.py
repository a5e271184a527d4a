"""The split: every event gets one role, here and nowhere else."""

from enum import IntEnum
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.digests import column_digests, combined, uniform
from sidflow.lib.features.sessions import DAY, LATER_IN_SESSION, SESSION_EVENTS, TOO_POPULAR, microseconds
from sidflow.lib.idmap import sorted_positions

Split = Literal["time", "user", "query", "none"]


class Role(IntEnum):
    TRAIN = 0
    VALIDATION = 1  # stops training and guides searches; a model then trains on it too
    JUDGE = 2  # decides whether a model is published, and does nothing else
    SURPLUS = 3  # more than a user or an item may add to a day: in the user's history, but never learned from


class SplitPlan(NamedTuple):
    """What the split needs to know of the latest events as a whole. With it, any part of the log can be split alone."""

    split: Split
    judging_days: dict[int, float]  # the share of a day's sessions that judge, by day since 1970, in order
    validation_from: int  # microseconds, under a split by time
    validation_rate: float  # of the users, or of the queries
    judging_rate: float  # likewise; or of the events, where there is no split
    largest_judge: float  # events of one session, so that a tiny log is never held out whole
    session_limit: int  # events that a user may add to a day

    def of_older_events(self) -> Self:
        """A user's last event among them is not their last."""
        return self._replace(validation_rate=0, judging_rate=0) if self.split == "user" else self


def later_in_history(owners: Array) -> Array:
    """(events,): those after each, in the order of a log."""
    return np.asarray(np.bincount(owners).cumsum()[owners] - np.arange(len(owners)) - 1)


def _judging_sessions(events: pa.Table, plan: SplitPlan) -> Array:
    days = microseconds(events) // DAY
    users = events[Columns.USER]
    draws = uniform(np.where(users.is_valid(), combined(column_digests(users), days), events[Columns.KEY].to_numpy()))
    places = sorted_positions(days, np.array(list(plan.judging_days), np.int64))
    rates = np.array([*plan.judging_days.values(), 0])[places]
    return np.asarray((draws < rates) & (events[SESSION_EVENTS].to_numpy() <= plan.largest_judge))


def assign_roles(events: pa.Table, plan: SplitPlan) -> Array:
    """(events,) roles. They are in the order of a log, and have the columns of `with_sessions`."""
    if plan.split == "time":
        judge = _judging_sessions(events, plan)
        validation = microseconds(events) >= plan.validation_from
    elif plan.split == "none":
        judge = uniform(events[Columns.KEY].to_numpy()) < plan.judging_rate
        validation = np.zeros(len(events), bool)
    else:
        if plan.split == "user":
            owners = events[Columns.OWNER].to_numpy()
            eligible = (later_in_history(owners) == 0) & (np.bincount(owners)[owners] > 1)
            draws = uniform(column_digests(events[Columns.USER]))
        else:
            eligible = np.asarray(events[Columns.QUERY].is_valid())
            draws = uniform(column_digests(events[Columns.QUERY]))
        # From opposite ends, so that a change of one rate leaves the other's choice alone.
        judge = eligible & (draws >= 1 - plan.judging_rate)
        validation = eligible & (draws < plan.validation_rate)

    is_timed = np.asarray(events[Columns.TIME].is_valid())
    too_active = is_timed & (events[LATER_IN_SESSION].to_numpy() >= plan.session_limit)
    roles = np.full(len(events), Role.TRAIN, np.int8)
    roles[validation] = Role.VALIDATION
    roles[judge] = Role.JUDGE
    roles[too_active | np.asarray(events[TOO_POPULAR])] = Role.SURPLUS
    return roles
