"""From counts over the latest events to the plan by which the log is split."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.evaluation.paired import FEWEST_CASES
from sidflow.lib.features.roles import Split, SplitPlan
from sidflow.lib.features.sessions import DAY, FREE_EVENTS, LATER_IN_SESSION, microseconds

JUDGING_DAYS = 10  # at least, where the log has as many, so that a bad day cannot be its own judge
MOST_OF_A_DAY = 0.2  # that judges
MOST_OF_THE_LOG = 0.1
TIMED = 0.95  # of the events, for a split by time; the rest are the oldest
USUAL_SESSIONS = 10  # that one user may add to a day, if that is more than FREE_EVENTS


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
    by_day: dict[int, int]  # events, by day since 1970, in order

    @classmethod
    def of(cls, events: pa.Table, validation_share: float) -> Self:
        """They have the columns of `with_sessions`, and an `owner`."""
        times = microseconds(events)
        named = np.asarray(events[Columns.USER].is_valid())
        days, counts = np.unique(times // DAY, return_counts=True)
        times = times[np.asarray(events[Columns.TIME].is_valid())]
        is_timed = len(times) > 0
        return cls(
            events=len(events),
            timed=len(times),
            with_user=int(named.sum()),
            with_query=len(events) - events[Columns.QUERY].null_count,
            users=int(np.count_nonzero(np.bincount(events[Columns.OWNER].to_numpy()[named]))),
            sessions=int((named & (events[LATER_IN_SESSION].to_numpy() == 0)).sum()),
            first=int(times.min()) if is_timed else None,
            last=int(times.max()) if is_timed else None,
            cutoff=int(np.quantile(times, 1 - validation_share, method="inverted_cdf")) if is_timed else None,
            by_day=dict(zip(days.tolist(), counts.tolist(), strict=True)),
        )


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


def plan_split(log: LogCounts, split: Split, validation_share: float, cases: int) -> SplitPlan:
    rates = judging_rates(np.array(list(log.by_day.values())), cases)
    units = max(1, log.users if split == "user" else log.events)
    return SplitPlan(
        split=split,
        judging_days={day: float(rate) for day, rate in zip(log.by_day, rates, strict=True) if rate},
        validation_from=log.cutoff or 0,
        validation_rate=validation_share * log.events / units,
        judging_rate=judging_budget(log.events, cases) / units,
        largest_judge=MOST_OF_THE_LOG * log.events,
        session_limit=max(FREE_EVENTS, USUAL_SESSIONS * log.with_user // max(1, log.sessions)),
    )
