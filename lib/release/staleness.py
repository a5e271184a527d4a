"""Whether a log has stopped arriving, by its own rhythm."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

DAY = timedelta(days=1)
PATIENCE = 1.5  # times the longest usual gap
RECENT = 70 * DAY  # before the newest event. An older gap, such as one after a stray early event, is no rhythm.
LATEST_DELIVERIES = 5
REGULAR = 3  # deliveries, on days of their own, from which a workspace is taken to be in daily use
LONGEST_DELAY = 7 * DAY  # a delivery that came later than this was an old file, read once


class Delivery(NamedTuple):
    """A release that first had some events."""

    published: datetime
    newest: datetime  # of its events; or where they have no times, `published`


def _longest_gap(moments: Iterable[datetime], latest: int | None = None) -> timedelta:
    ordered = sorted(set(moments), reverse=True)[:latest]
    return max((later - earlier for later, earlier in pairwise(ordered) if ordered[0] - earlier <= RECENT), default=DAY)


def _timely(deliveries: Sequence[Delivery]) -> list[Delivery]:
    return [each for each in deliveries if each.published - each.newest <= LONGEST_DELAY]


def is_in_regular_use(deliveries: Sequence[Delivery]) -> bool:
    return len({each.published.date() for each in _timely(deliveries)}) >= REGULAR


def allowed_age(deliveries: Sequence[Delivery], file_ends: Iterable[datetime], days: Iterable[datetime]) -> timedelta:
    """Of the newest event. `days` are those that have events, so a shop that closes at weekends gets longer.

    So does one whose files come weekly, or late.
    """
    timely = _timely(deliveries)
    gap = max(
        DAY,
        _longest_gap(days),
        _longest_gap(file_ends, LATEST_DELIVERIES),
        _longest_gap((each.newest for each in timely), LATEST_DELIVERIES),
    )
    delays = [each.published - each.newest for each in timely]
    return PATIENCE * gap + (median_low(delays) if delays else timedelta())


def in_words(age: timedelta) -> str:
    hours = age / timedelta(hours=1)
    if hours < 2:
        return "under 2 hours"
    return f"{hours:.0f} hours" if hours < 72 else f"{age / DAY:,.0f} days"
