"""From counts over the whole log to the plan by which each user's events are split."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.digests import column_digests
from sidflow.lib.errors import InputError
from sidflow.lib.evaluation.paired import FEWEST_CASES
from sidflow.lib.features.roles import NO_DAY, DayPlan, Split, SplitPlan

JUDGING_DAYS = 10  # at least, where the log has as many, so that a bad day cannot be its own judge
MOST_OF_A_DAY = 0.2  # that judges
MOST_OF_THE_LOG = 0.1
TIMED = 0.95  # of the events, for a split by time; the rest are the oldest
FREE_EVENTS = 50  # that any user or item may add to a day
USUAL_SESSIONS = 10  # that one user may add to a day, beyond that


class LogCounts(NamedTuple):
    """Of the positive events. Times are microseconds."""

    events: int
    timed: int
    with_user: int
    with_query: int
    users: int
    sessions: int  # pairs of a user and a day
    first: int | None
    last: int | None
    cutoff: int | None  # where validation would start, under a split by time


def choose_split(log: LogCounts, wanted: str) -> Split:
    """The split that `features.split` names, or for `auto` the first that the log allows."""
    possible: dict[Split, bool] = {
        "time": log.timed > TIMED * log.events and log.first != log.cutoff,
        "user": log.with_user >= 2 * log.users > 0,
        "query": log.with_query > 0,
        "none": True,
    }
    for split, is_possible in possible.items():
        if is_possible and wanted in ("auto", split):
            return split
    needs = {"time": "a time on nearly every event", "user": "users with several events", "query": "queries"}
    raise InputError(f"`features.split={wanted}` needs {needs[wanted]}. Use `auto`.")


def judging_budget(events: int, cases: int) -> float:
    """The events to keep for judging: none where the log is too small to spare enough."""
    budget = min(cases, MOST_OF_THE_LOG * events)
    return budget if budget >= FEWEST_CASES else 0


def judging_rates(daily_events: Array, cases: int) -> Array:
    """(days,) shares that judge, from (days,) counts, oldest first.

    As days are added or fill up, no earlier day's share rises. So an event that was learned from never comes to judge.
    """
    a_day = cases / max(1, min(JUDGING_DAYS, len(daily_events)))
    rates = np.minimum(MOST_OF_A_DAY, a_day / daily_events)
    kept = rates * daily_events
    on_later_days = kept.sum() - kept.cumsum()
    return np.where(on_later_days < judging_budget(int(daily_events.sum()), cases), rates, 0)


def _day_plan(days: pa.Table, cases: int) -> DayPlan:
    events, top = days["events"].to_numpy(), days["top_events"].to_numpy()
    numbers = days["day"].fill_null(NO_DAY).to_numpy()
    allowed = np.maximum(FREE_EVENTS, (events - top) / 2)  # a third of what is learned from that day
    top_rates = np.where(numbers == NO_DAY, 1, allowed / top)
    return DayPlan(numbers, judging_rates(events, cases), column_digests(days["top_item"]), top_rates)


def plan_split(log: LogCounts, days: pa.Table, split: Split, validation_share: float, cases: int) -> SplitPlan:
    """`days` has `day` (since 1970, in order, null first), `events`, `top_item` and `top_events`."""
    units = max(1, log.users if split == "user" else log.events)
    return SplitPlan(
        split=split,
        by_day=_day_plan(days, cases),
        validation_from=log.cutoff or 0,
        validation_rate=validation_share * log.events / units,
        judging_rate=judging_budget(log.events, cases) / units,
        largest_judge=MOST_OF_THE_LOG * log.events,
        session_limit=max(FREE_EVENTS, USUAL_SESSIONS * log.with_user // max(1, log.sessions)),
    )
