"""The features that are kept: each period's events with their sessions. Only new or changed periods are built."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.digests import column_digests, combined
from sidflow.lib.features.periods import Moment, periods
from sidflow.lib.features.sessions import DAY, NO_DAY, is_ordinary, microseconds, with_sessions
from sidflow.run import Run
from sidflow.runners import Source
from sidflow.storage import store
from sidflow.storage.records import Data, LogFile
from sidflow.tasks.features.events import SCHEMA, EventPiece, day_number, load_piece
from sidflow.tasks.features.hours import events_by_day

logger = logging.getLogger(__name__)
QUIET_EVENTS = 400_000  # that several days may have between them, and still be one period
PART_EVENTS = 2_000_000  # a busier period is built in parts, by user
SLICE_EVENTS = 32_000, 500_000  # of a file. It has the fewer, the more parts run beside it.
MOST_READS = 3  # of each event, on average. Past that, the events are shuffled instead.
UNTIMED = range(NO_DAY, NO_DAY + 1)


class Slice(NamedTuple):
    """One file of a period."""

    last: Moment
    first: Moment
    file: str
    rows: int
    ordinary: int  # as in `is_ordinary`


class Built(BaseModel):
    folder: str
    slices: list[Slice]


class Period(NamedTuple):
    days: range  # since 1970
    events: float  # roughly, with impressions perhaps

    @property
    def parts(self) -> int:
        return max(1, math.ceil(self.events / PART_EVENTS))

    def overlaps(self, times: tuple[datetime, datetime] | None, has_untimed: bool) -> bool:
        if self.days == UNTIMED or times is None:
            return self.days == UNTIMED and (has_untimed or times is None)
        first, last = (day_number(time.date()) for time in times)
        return first < self.days.stop and last >= self.days.start

    def logs(self, data: Data) -> dict[int, LogFile]:
        numbered = enumerate(data.logs)
        return {
            n: log
            for n, log in numbered
            if self.overlaps((log.first, log.last) if log.first and log.last else None, bool(log.reading.timeless))
        }

    def inputs(self, data: Data) -> Any:
        """All that its features depend on."""
        is_cut = data.as_of and day_number(data.as_of.date()) in self.days
        suspect = [span for span in data.suspect if (day_number(span.day) if span.day else NO_DAY) in self.days]
        folders = [(number, log.folder) for number, log in self.logs(data).items()]
        return self.days.start, self.days.stop, folders, data.as_of if is_cut else None, suspect


def log_periods(run: Run, data: Data, start: datetime | None) -> list[Period]:
    """Those that may have events from `start` up to `as_of`, newest first. Events with no time are the oldest."""
    counts: Counter[int] = Counter()
    for log in data.logs:
        counts.update(events_by_day(run, log))
    untimed = sum(log.reading.timeless if log.first else log.events for log in data.logs)
    found = [Period(UNTIMED, untimed)] if untimed else []
    for days in periods(counts, QUIET_EVENTS):
        is_early = start and days.stop <= day_number(start.date())
        is_late = data.as_of and days.start > day_number(data.as_of.date())
        if not (is_early or is_late):
            found.append(Period(days, sum(count for day, count in counts.items() if day in days)))
    return found[::-1]


class _Buckets(NamedTuple):
    """Each part of some periods is a bucket."""

    starts: Array  # this and the rest: (periods,), oldest first
    stops: Array
    parts: Array

    @classmethod
    def of(cls, wanted: Sequence[Period]) -> Self:
        return cls(*np.array([(each.days.start, each.days.stop, each.parts) for each in wanted]).T)

    def numbers(self, events: pa.Table) -> Array:
        """(events,): -1 for one of another period."""
        days = microseconds(events) // DAY
        period = np.searchsorted(self.starts, days, "right") - 1
        numbers = (self.parts.cumsum() - self.parts)[period]
        if self.parts.max() > 1:  # an event with no user is alone, so that anonymous traffic does not pile up
            users = column_digests(events[Columns.USER])
            rows = combined(events[Columns.POSITION].to_numpy())
            numbers += (np.where(users != 0, users, rows) >> np.uint64(1)).astype(np.int64) % self.parts[period]
        return np.where((period >= 0) & (days < self.stops[period]), numbers, -1)


class _Wanted(NamedTuple):
    """An ingested row group, as a piece of a `Source`."""

    piece: EventPiece
    data: Data
    buckets: _Buckets

    def read(self, _: Sequence[str] | None = None) -> pa.Table:
        events = load_piece(self.piece, self.data)
        return events.filter(self.buckets.numbers(events) >= 0)


def _write_slices(root: str, folder: str, part: int, size: int, events: pa.Table) -> list[Slice]:
    events = with_sessions(events)
    slices = list[Slice]()
    for start in range(0, len(events), size):
        some = events[start : start + size]
        file = f"{folder}/days/part-{part:05}-{len(slices):03}.parquet"
        store.write_parquet(f"{root}/{file}", some.schema, [some], (Columns.TIME, Columns.POSITION), is_cache=True)
        last, first = ((int(microseconds(one)[0]), one[Columns.POSITION][0].as_py()) for one in (some[-1:], some[:1]))
        slices.append(Slice(last, first, file, len(some), int(is_ordinary(some).sum())))
    return slices


def _build(run: Run, data: Data, wanted: list[Period], folders: list[str]) -> list[Built]:
    """`wanted` are in order, oldest first."""
    logs = {number: log for period in wanted for number, log in period.logs(data).items()}
    pieces = [EventPiece(n, piece) for n, log in logs.items() for piece in store.pieces(run.at(log.folder, "events"))]
    spans = [(each.piece.time_range(), each.piece.timeless_rows() > 0) for each in pieces]
    reads = [[n for n, span in enumerate(spans) if period.overlaps(*span)] for period in wanted]
    homes = [(number, part) for number, period in enumerate(wanted) for part in range(period.parts)]
    root = run.workspace.root
    buckets = _Buckets.of(wanted)
    sources = {n: _Wanted(pieces[n], data, buckets) for own in reads for n in own}

    def write(bucket: int, events: pa.Table) -> list[Slice]:
        number, part = homes[bucket]
        size = int(np.clip(PART_EVENTS // wanted[number].parts, *SLICE_EVENTS))
        return _write_slices(root, folders[number], part, size, events)

    def read_and_write(bucket: int, home: tuple[int, int]) -> list[Slice]:
        tables = (sources[n].read() for n in reads[home[0]])
        own = [table.filter(buckets.numbers(table) == bucket) for table in tables]
        return write(bucket, pa.concat_tables([SCHEMA.empty_table(), *own]))

    rows = sum(pieces[n].piece.rows for n in sources)
    logger.info("features: reading %s new or changed events", f"{rows:,}")
    runner = run.events_runner(rows)
    if sum(pieces[n].piece.rows for number, _ in homes for n in reads[number]) <= MOST_READS * rows:
        written = runner.map(read_and_write, homes, "features")
    else:
        source = Source(list(sources.values()), SCHEMA)  # type: ignore[arg-type]
        written = runner.grouped(write, buckets.numbers, [source], len(homes), "features")
    built = [Built(folder=folder, slices=[]) for folder in folders]
    for (number, _), slices in zip(homes, written, strict=True):
        built[number].slices += slices
    return built


def build_periods(run: Run, data: Data, wanted: Sequence[Period]) -> list[Built]:
    """Those that earlier runs built are taken as they are."""
    wanted = sorted(wanted, key=lambda period: period.days.start)

    def build(missing: dict[int, str]) -> list[Built]:
        return _build(run, data, [wanted[number] for number in missing], list(missing.values()))

    return run.workspace.steps("days", [period.inputs(data) for period in wanted], Built, build)
