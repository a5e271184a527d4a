"""The runs of days by which features are kept, and the choice of the newest events."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.features.sessions import is_ordinary, microseconds

LONGEST = 1 << 16  # days
Moment = tuple[int, int]  # an event's microseconds, and its position


def periods(counts: Mapping[int, float], most: float, length: int = LONGEST) -> list[range]:
    """Runs of days that cover these, oldest first: single days, or quiet ones that have `most` events between them.

    The calendar is cut in halves until that holds, so a new day changes only the last of them.
    """
    groups: dict[int, dict[int, float]] = {}
    for day in sorted(counts):
        groups.setdefault(day // length, {})[day] = counts[day]
    found = []
    for own in groups.values():
        if length == 1 or sum(own.values()) <= most:
            found.append(range(min(own), max(own) + 1))
        else:
            found += periods(own, most, length // 2)
    return found


def start_of_newest(events: pa.Table, most: int) -> Moment | None:
    """From which on there are `most` ordinary events, so that a flood crowds none out. None if that takes all."""
    ordinary = is_ordinary(events)
    times = microseconds(events)[ordinary]
    positions = events[Columns.POSITION].to_numpy()[ordinary]
    surplus = len(times) - most
    if surplus <= 0:
        return None
    time = np.partition(times, surplus)[surplus]
    return int(time), int(np.sort(positions[times == time])[surplus - (times < time).sum()])


def is_from(events: pa.Table, start: Moment) -> Array:
    times = microseconds(events)
    time, position = start
    return np.asarray((times > time) | ((times == time) & (events[Columns.POSITION].to_numpy() >= position)))
