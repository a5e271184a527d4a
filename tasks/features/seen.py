"""What a model has learned from. An event may judge it only if it is known not to be among that."""

from datetime import datetime
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.features.roles import Role
from sidflow.lib.features.sessions import DAY, microseconds
from sidflow.lib.release.days import Span
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, Withdrawal
from sidflow.tasks.features.events import SCHEMA, in_span, rows_read
from sidflow.tasks.features.split import Features

FILE = "seen.json"


class Seen(BaseModel):
    """Every event up to a point, but for those that were spared. It holds whatever the split later becomes."""

    until: datetime | None
    rows: dict[str, int]  # of each log file, by its origin and by its content
    readings: dict[str, str] = {}  # how each content was read
    spared: list[int] = []  # keys of events
    suspect: list[Span] = []
    days: dict[int, int] = {}  # a checksum of each day's events
    withdrawn: list[Withdrawal] = []  # before it trained

    @classmethod
    def everything(cls, data: Data, until: datetime | None) -> Self:
        rows = {name: rows_read(log) for log in data.logs for name in (log.origin, log.content)}
        readings = {log.content: log.settings for log in data.logs}
        return cls(
            until=until, rows=rows, readings=readings, suspect=data.suspect, days=data.days, withdrawn=data.withdrawn
        )

    def has_withdrawn_events(self, data: Data) -> bool:
        """Whether it may have learned from events that have been withdrawn since."""
        later = (each for each in data.withdrawn if each not in self.withdrawn)
        return any(not (each.since and self.until and each.since > self.until) for each in later)

    def _of_unchanged_days(self, data: Data, events: pa.Table) -> Array:
        """(events,): those of a day that has the events it had, in whichever files."""
        same = [day for day, checksum in data.days.items() if self.days.get(day) == checksum]
        return np.isin(microseconds(events) // DAY, same)

    def _past_the_end(self, data: Data, events: pa.Table) -> Array:
        """(events,): those in a file that it did not have, or in rows that were added to one."""
        files, rows = np.divmod(events[Columns.POSITION].to_numpy(), Columns.ROWS_A_FILE)
        ends = [np.inf if log.content in self.rows else self.rows.get(log.origin, -1) for log in data.logs]
        return np.asarray(rows > np.array(ends)[files])

    def _read_otherwise(self, data: Data, events: pa.Table) -> Array:
        """(events,): those of files that are now read with other settings, which may give them other times."""
        differs = [self.readings.get(log.content, log.settings) != log.settings for log in data.logs]
        return np.asarray(np.array(differs, bool)[events[Columns.POSITION].to_numpy() // Columns.ROWS_A_FILE])

    def lacks(self, data: Data, events: pa.Table) -> Array:
        """(events,): those that it has surely not seen: later than its last, by time or else by row, or spared."""
        later = pc.greater(events[Columns.TIME], pa.scalar(self.until, SCHEMA.field(Columns.TIME).type))
        later = np.asarray(pc.coalesce(later, pa.array(self._past_the_end(data, events))))
        spared = pc.is_in(events[Columns.KEY], pa.array(self.spared, pa.uint64()))
        return np.asarray((later & ~self._read_otherwise(data, events)) | np.asarray(spared))

    def may_lack(self, data: Data, events: pa.Table) -> Array:
        """(events,): those too that came late, were read in another way, or were suspect when it trained.

        To a model with withdrawn events all are new, so that its successor starts from nothing.
        """
        if self.has_withdrawn_events(data):
            return np.ones(len(events), bool)
        late = self._past_the_end(data, events) & ~self._of_unchanged_days(data, events)
        new = self.lacks(data, events) | late | self._read_otherwise(data, events)
        for span in self.suspect:
            new |= in_span(events, data.logs, span)
        return np.asarray(new)


def read_seen(run: Run, folder: str | None) -> Seen | None:
    return run.workspace.read(Seen, f"{folder}/{FILE}") if folder else None


def unseen(data: Data, events: pa.Table, *records: Seen | None) -> Array:
    """(events,): those that none of the records has."""
    lacking = np.ones(len(events), bool)
    for record in filter(None, records):
        lacking &= record.lacks(data, events)
    return lacking


def record_seen(run: Run, folder: str, data: Data, features: Features, *sources: Seen | None) -> Seen:
    """Store what a model has seen, once it has learned from `features`, and from whatever saw the `sources`."""
    judging = store.read_table(run.at(features.table(Role.JUDGE)))
    spared = judging[Columns.KEY].filter(unseen(data, judging, *sources))
    # One event with a date in the future must not make all others look old.
    until = min(features.newest, data.horizon) if features.newest and data.horizon else None
    seen = Seen.everything(data, until).model_copy(update={"spared": pc.unique(spared).to_pylist()})
    run.workspace.write(f"{folder}/{FILE}", seen)
    return seen
