"""An event that several files hold counts in the first of them that was ingested.

So a file that only repeats others adds nothing to a release, and nothing that reads the logs needs to know of copies.
"""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.digests import digests
from sidflow.readers.copies import FileEvents, copied_rows
from sidflow.run import Run
from sidflow.storage.records import LogFile, LogIndex
from sidflow.tasks.features.hours import day_checksums
from sidflow.tasks.ingest.stored_events import event_tables, part_of


class _Periods:
    def __init__(self, logs: Sequence[LogFile]) -> None:
        self.firsts = np.array([log.first.timestamp() if log.first else np.inf for log in logs])
        self.lasts = np.array([log.last.timestamp() if log.last else -np.inf for log in logs])

    def earlier_overlapping(self, number: int) -> Array:
        """(logs before it,): those that may have one of its events."""
        return np.asarray((self.firsts[:number] <= self.lasts[number]) & (self.lasts[:number] >= self.firsts[number]))


def _shared_period(log: LogFile, others: Sequence[LogFile]) -> tuple[datetime, datetime]:
    assert log.first and log.last
    first = min(each.first for each in others if each.first)
    last = max(each.last for each in others if each.last)
    return max(log.first, first), min(log.last, last)


def find_copies(run: Run, logs: Sequence[LogFile], wanted: Sequence[int]) -> list[Array]:
    """For each of the `wanted` logs, its (copies,) rows that an earlier one holds.

    One pass serves them all, and reads only the periods that they share with other logs.
    """
    periods = _Periods(logs)
    partners: dict[int, list[LogFile]] = {}
    for number in wanted:
        for other in np.flatnonzero(periods.earlier_overlapping(number)).tolist():
            partners.setdefault(number, []).append(logs[other])
            partners.setdefault(other, []).append(logs[number])
    numbers = sorted(partners)
    files = [
        FileEvents(logs[n].reading, event_tables(run, logs[n], _shared_period(logs[n], partners[n]))) for n in numbers
    ]
    found = dict(zip(numbers, copied_rows(files), strict=True)) if files else {}
    return [found.get(number, np.empty(0, np.int64)) for number in wanted]


def _without_rows(run: Run, log: LogFile, rows: Array, overlap: str) -> LogFile | None:
    if not len(rows):
        return None
    if len(rows) == log.events:
        return log.but(left_out=log.reading.rows)
    return part_of(run, log, overlap, lambda table: table.filter(~np.isin(table["row"].to_numpy(), rows)))


def count_once(run: Run, index: LogIndex) -> tuple[list[LogFile], LogIndex]:
    """The logs that add events, each with only those; and the index with what spares the next run this work."""
    logs = list({(log.content, log.left_out): log for log in index.files.values()}.values())
    periods = _Periods(logs)
    marks = digests(pa.array([log.folder for log in logs], pa.string()))
    overlaps = {}
    for number, log in enumerate(logs):
        if (earlier := periods.earlier_overlapping(number)).any():
            overlaps[number] = f"{log.folder} after {marks[:number][earlier].sum():016x}"
    parts = {overlap: index.parts[overlap] for overlap in overlaps.values() if overlap in index.parts}
    wanted = [number for number, overlap in overlaps.items() if overlap not in parts]
    for number, rows in zip(wanted, find_copies(run, logs, wanted), strict=True):
        parts[overlaps[number]] = _without_rows(run, logs[number], rows, overlaps[number])
    logs = [parts.get(overlaps.get(number, "")) or log for number, log in enumerate(logs)]
    logs = [log for log in logs if log.events or not log.left_out]
    folders = [log.folder for log in logs]
    days = day_checksums(run, index.days, index.counted, folders)
    return logs, index.model_copy(update={"parts": parts, "counted": folders, "days": days})


def copy_notes(changed: dict[str, LogFile], logs: list[LogFile], before: LogIndex) -> list[str]:
    """Of the files that this run has read. One that is only known content under another name is no news."""
    known = {log.content for log in before.files.values()}
    added = {log.content: log.events for log in logs}
    notes = []
    for source, log in changed.items():
        if log.content not in known and (copies := log.events - added.get(log.content, 0)):
            notes.append(f"{source}: {copies:,} of its {log.events:,} events are in earlier files, and count once.")
    return notes
