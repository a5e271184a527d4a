"""The log by the hour, from the small digest that each file has. No event is read."""

from collections import Counter
from collections.abc import Iterable
from datetime import date, timedelta

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, LogFile
from sidflow.tasks.features.events import EPOCH, day_number

SHORT_LOG_DAYS = 2
CHECKSUMS = 2**53 - 111  # a prime that any reader of JSON holds exactly


def _digest(run: Run, folder: str) -> Iterable[tuple[date, int, int, int]]:
    """The day, hour, events and checksum of each of a file's hours."""
    for row in store.read_table(run.at(folder, "hours")).to_pylist():
        day, hour = divmod(row["hour"], 24)
        yield EPOCH + timedelta(day), hour, row["events"], row.get("checksum", 0)  # format 2 has none


def hourly_events(run: Run, data: Data, since: date) -> dict[date, Array]:
    """The (24,) positive events of each day that has any, from `since` on."""
    days: dict[date, Array] = {}
    for log in data.logs:
        if log.last and log.last.date() >= since:
            for day, hour, events, _ in _digest(run, log.folder):
                days.setdefault(day, np.zeros(24))[hour] += events
    return days


def _differences(run: Run, old: list[str], new: list[str]) -> dict[date, int]:
    """Of the checksums of the days whose events differ between two sets of folders."""
    differences: Counter[date] = Counter()
    for sign, folders in (-1, set(old) - set(new)), (1, set(new) - set(old)):
        for folder in folders:
            for day, _, events, checksum in _digest(run, folder):
                differences[day] += sign * (events + (checksum << 40))
    return {day: difference for day, difference in differences.items() if difference}


def changed_days(run: Run, old: Data, new: Data) -> set[date]:
    """The days whose events differ between two sets of files."""
    return set(_differences(run, [log.folder for log in old.logs], [log.folder for log in new.logs]))


def day_checksums(run: Run, checksums: dict[int, int], old: list[str], new: list[str]) -> dict[int, int]:
    """Of the events in the `new` folders, by day since 1970, from the `checksums` of those in the `old`."""
    sums = Counter(checksums)
    sums.update({day_number(day): difference for day, difference in _differences(run, old, new).items()})
    return {day: total % CHECKSUMS for day, total in sorted(sums.items()) if total % CHECKSUMS}


def events_by_day(run: Run, log: LogFile) -> dict[int, int]:
    """Roughly, by day since 1970. That of a short log is worked out from its record alone."""
    if not log.first or not log.last:
        return {}
    days = range(day_number(log.first.date()), day_number(log.last.date()) + 1)
    if len(days) <= SHORT_LOG_DAYS:
        return dict.fromkeys(days, 1 + log.events // len(days))
    counts: Counter[int] = Counter()
    for day, _, events, _ in _digest(run, log.folder):
        counts[day_number(day)] += events
    return counts
