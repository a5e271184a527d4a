"""What becomes of a file's earlier events when its content changes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.features.sessions import DAY, microseconds
from sidflow.lib.features.versions import Change, change_by_rows, change_by_time, held_by
from sidflow.readers.copies import key_sql
from sidflow.readers.tables import database
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import LogFile
from sidflow.tasks.ingest.counting import find_copies
from sidflow.tasks.ingest.stored_events import event_tables, part_of

MOST_COMPARED = 2_000_000  # events of a file; of a larger one, a sample


class _Keys(NamedTuple):
    """(events,) arrays, in the order of the file."""

    keys: Array
    times: Array
    rows: Array


def _keys(tables: Iterable[pa.Table], key: str, condition: str) -> _Keys:
    parts = [_Keys(np.empty(0, np.uint64), np.empty(0, np.int64), np.empty(0, np.int64))]
    query = f"SELECT {key} AS key, coalesce(epoch_us({Columns.TIME}), 0) AS time, row FROM events WHERE {condition}"
    with database() as connection:
        for table in tables:
            connection.register("events", table)
            parts.append(_Keys(*map(np.asarray, connection.execute(query).fetchnumpy().values())))
    return _Keys(*map(np.concatenate, zip(*parts, strict=True)))


def _is_timed(log: LogFile) -> bool:
    return log.last is not None and 2 * log.reading.timeless <= log.reading.rows


def _share_a_period(old: LogFile, new: LogFile) -> bool:
    if not (old.first and old.last and new.first and new.last):
        return False
    return old.first <= new.last and new.first <= old.last


def _has_same_earlier_hours(run: Run, old: LogFile, new: LogFile) -> bool:
    """Tells from the digests alone that a long log has grown: only its last hour may differ."""
    before, after = (store.read_table(run.at(log.folder, "hours")).sort_by("hour").to_pylist() for log in (old, new))
    return old.first == new.first and len(before) > 2 and before[:-1] == after[: len(before) - 1]


def compare(run: Run, old: LogFile, new: LogFile) -> Change:
    is_timed = _is_timed(old) and _is_timed(new)
    if not old.events:
        return Change("grew")
    if not new.events or (is_timed and not _share_a_period(old, new)):
        return Change("rotated")
    if is_timed and new.events > old.events and _has_same_earlier_hours(run, old, new):
        return Change("grew")
    key = key_sql([old.reading, new.reading], is_timed)
    condition = f"row <= {MOST_COMPARED}"
    if is_timed:
        condition = f"{Columns.TIME} IS NOT NULL AND key % {1 + max(old.events, new.events) // MOST_COMPARED} = 0"
    before, after = (_keys(event_tables(run, log), key, condition) for log in (old, new))
    if not len(before.keys) or not len(after.keys):
        return Change("rotated")
    if is_timed:
        return change_by_time(before.keys, before.times, after.keys, after.times)
    return change_by_rows(before.keys, after.keys)


def _not_restated(run: Run, old: LogFile, new: LogFile, days: tuple[int, ...]) -> LogFile:
    """An export of the latest days may correct them, so it has the last word on those that it holds in full."""
    repeated = np.empty(0, np.int64)
    if old.reading.timeless and new.reading.timeless:
        key = key_sql([old.reading, new.reading])
        before, after = (_keys(event_tables(run, log), key, f"{Columns.TIME} IS NULL") for log in (old, new))
        repeated = before.rows[held_by(before.keys, after.keys)]
    if not days and not len(repeated):
        return old

    def keep(table: pa.Table) -> pa.Table:
        return table.filter(~np.isin(microseconds(table) // DAY, days) & ~np.isin(table["row"].to_numpy(), repeated))

    return part_of(run, old, ("before", new.folder), keep)


def kept_name(source: str, log: LogFile) -> str:
    """Under which the index keeps events that their file no longer has."""
    return f"{source}@{log.content[:8]}"


def _period(log: LogFile) -> str:
    return f" from {log.first:%Y-%m-%d %H:%M} to {log.last:%Y-%m-%d %H:%M}" if log.first and log.last else ""


class Versions:
    """Takes a run's new and changed files into the index. An event keeps its place in the order of files."""

    def __init__(self, run: Run, known: dict[str, LogFile], changed: dict[str, LogFile]) -> None:
        self.run = run
        self.known = known
        self.changed = dict(changed)
        self.arrived = {log.content: source for source, log in changed.items()}
        self.files: dict[str, LogFile] = {}
        self.notes: list[str] = []
        self._replaced: list[LogFile] = []  # by a correction, or by a reading with other settings
        for name, old in known.items():
            self._place(name, old)
        self.files |= self.changed
        self._drop_compacted()

    def _succeed(self, old: LogFile, source: str) -> None:
        self.files[source] = self.changed[source] = self.changed[source].but(lineage=old.origin)

    def _place(self, name: str, old: LogFile) -> None:
        if name in self.changed and self.changed[name].content == old.content:
            self._place_twin(name, old, name)
        elif old.content in self.arrived and not old.left_out:
            self._place_twin(name, old, self.arrived[old.content])
        elif name in self.changed:
            self._place_changed(name, old, name)
        elif (source := name.rpartition("@")[0]) in self.changed and name == kept_name(source, old):
            self._place_changed(name, old, source)
        else:
            self.files[name] = old

    def _place_twin(self, name: str, old: LogFile, twin: str) -> None:
        """The same content has come again: under another name, or read with other settings."""
        if old.settings != self.changed[twin].settings:
            self._replaced.append(old)
        self._succeed(old, twin)
        # The old name stays only for a copy. After a rename it must not keep these events once the file changes.
        if name not in self.changed and store.exists(name):
            self.files[name] = self.changed[twin].but(stamp=old.stamp)
        elif name in self.changed and name != twin:
            self._note_move(name, twin)

    def _note_move(self, source: str, holder: str) -> None:
        self.notes.append(f"{source} was rotated: its earlier events are in {holder}.")

    def _place_changed(self, name: str, old: LogFile, source: str) -> None:
        """`old` is what `source` held last, or with a `name` of its own, what it held before that."""
        new = self.changed[source]
        is_last = name == source
        change = compare(self.run, old, new) if is_last or _share_a_period(old, new) else Change("rotated")
        if change.kind == "rotated":
            self._keep(name, old, source, change)
            return
        self._succeed(old, source)
        if change.kind == "corrected":
            self._replaced.append(old)
            earlier = f"the {old.events:,} that it had{_period(old)}"
            self.notes.append(f"{source} was corrected: its {new.events:,} events replace {earlier}.")
        elif is_last and 0 < old.events < new.events:
            self.notes.append(f"{source} grew from {old.events:,} events to {new.events:,}.")

    def _successor(self, old: LogFile, source: str) -> str | None:
        """A live log mostly grows a little between the last run and its rotation to `events.csv.1`."""
        stem = source.rpartition("/")[2].partition(".")[0]
        for other, log in self.changed.items():
            is_namesake = other != source and other.rpartition("/")[2].startswith(stem)
            if is_namesake and log.events >= old.events and compare(self.run, old, log).kind == "grew":
                return other
        return None

    def _keep(self, name: str, old: LogFile, source: str, change: Change) -> None:
        new = self.changed[source]
        if name == source:
            copies = (
                other for other, log in self.known.items() if other not in self.changed and log.folder == old.folder
            )
            if holder := next(copies, None):
                self.files[holder] = self.known[holder]
            elif holder := self._successor(old, source):
                self._succeed(old, holder)
            if holder:
                self._note_move(source, holder)
                return
        kept = _not_restated(self.run, old, new, change.restated_days) if change.overlaps else old
        if kept.events:
            self.files[kept_name(source, old)] = kept
        if kept.events and name == source:
            what = "was rotated" if new.events else "has no events now"
            self.notes.append(
                f"{source} {what}, and {kept.events:,} earlier events{_period(kept)} are kept. "
                f"To take them out, run `sidflow withdraw {kept_name(source, old)}`."
            )

    def _drop_compacted(self) -> None:
        """Deleted files that were compacted into one which is now replaced would bring its old events back."""
        unchanged = {name: log for name, log in self.files.items() if name not in self.changed}
        for old in self._replaced:
            inside = (name for name, log in unchanged.items() if _share_a_period(old, log) and log.events <= old.events)
            gone = (name for name in inside if name in self.files and not store.exists(name))
            held = [name for name in gone if self._holds_all(old, unchanged[name])]
            for name in held:
                del self.files[name]
            if held:
                self.notes.append(f"{old.reading.source} replaces {len(held):,} deleted files whose events it held.")

    def _holds_all(self, holder: LogFile, log: LogFile) -> bool:
        stored = sum(len(table) for table in event_tables(self.run, log))  # fewer than were read, after `forget`
        return len(find_copies(self.run, [holder, log], [1])[0]) == stored
