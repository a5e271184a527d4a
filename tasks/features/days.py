"""The days that are new to a release: which they are, a sample of each, and the figures that need no model."""

import re
from datetime import date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.digests import column_digests, combined, uniform
from sidflow.lib.encoder.documents import Documents, text_columns
from sidflow.lib.features.sessions import FREE_EVENTS
from sidflow.lib.models.common.log import by_user
from sidflow.lib.release.days import FEWEST_EVENTS, USUAL_DAYS, Day, Span, TopItem, usual_traffic
from sidflow.readers.times import FIRST_YEAR
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data
from sidflow.tasks.features.events import SCHEMA, EventPieces, in_span, midnight, rows_read
from sidflow.tasks.features.hours import changed_days, hourly_events

MOST_SPANS = 28  # that one run checks; of a longer backlog, the latest
TRAFFIC_DAYS = 28
SAMPLE = 30_000  # events of a day


def _last_day(data: Data) -> date | None:
    """The last that the data has any part of."""
    if data.as_of:
        return (data.as_of - timedelta(microseconds=1)).date()
    return data.horizon and data.horizon.date()


def is_past(span: Span, data: Data) -> bool:
    """Whether the data already went on beyond this day."""
    last = _last_day(data)
    return bool(span.day and last and span.day < last)


def _new_days(run: Run, old: Data, new: Data) -> list[date]:
    last = _last_day(new)
    if last is None:
        return []
    days = changed_days(run, old, new)
    if old.horizon and new.as_of != old.as_of:  # they came into view, or were waited for in vain
        first = old.horizon.date() if old.as_of else old.horizon.date() + timedelta(1)
        days |= {last - timedelta(ago) for ago in range(min(MOST_SPANS, (last - first).days + 1))}
    return sorted(day for day in days if day.year >= FIRST_YEAR and day <= last)


def _new_rows(old: Data, new: Data) -> list[Span]:
    """Of the files with no times. A file that has grown adds its last rows, and any that were suspect."""
    known = {log.content for log in old.logs}
    sound = {span.content: span.first_row - 1 for span in old.suspect}
    ends = {log.origin: sound.get(log.content, rows_read(log)) for log in old.logs}
    spans = []
    for log in new.logs:
        if log.last is None and log.content not in known:
            end = ends.get(log.origin, 0)
            first_row = end + 1 if end < rows_read(log) else 1
            spans.append(Span(source=log.reading.source, content=log.content, first_row=first_row))
    return spans


def new_spans(run: Run, old: Data, new: Data) -> list[Span]:
    """Oldest first. A suspect day whose events have changed is among them, and so is checked again."""
    spans = [Span(day=day) for day in _new_days(run, old, new)] + _new_rows(old, new)
    return [span for span in spans if span in old.suspect or span in spans[-MOST_SPANS:]]


def earlier_spans(old: Data) -> list[Span]:
    """What to compare with, where no days have been checked yet."""
    if last := _last_day(old):
        return [Span(day=last - timedelta(ago)) for ago in reversed(range(USUAL_DAYS))]
    return [Span(source=log.reading.source, content=log.content) for log in old.logs[-1:]]


def _hours_covered(data: Data, day: date, by_hour: dict[date, Array]) -> Array:
    """(24,): how much of each of a day's hours the data can have."""
    assert data.horizon
    times_are_dates = not any(hours[1:].any() for hours in by_hour.values())
    if times_are_dates:
        return np.ones(24)
    return np.asarray(np.clip((data.horizon - midnight(day)) / timedelta(hours=1) - np.arange(24), 0, 1))


def count_traffic(run: Run, data: Data, spans: list[Span], since: datetime | None) -> list[Day]:
    """Each span's events, and the usual number. Days before `since` say nothing of what is usual."""
    dates = [span.day for span in spans if span.day]
    by_hour = hourly_events(run, data, min(dates) - timedelta(TRAFFIC_DAYS)) if dates else {}
    rows = {log.content: rows_read(log) for log in data.logs}
    nothing = np.zeros(24)
    days = []
    for span in spans:
        if span.day is None:
            days.append(Day(span=span, events=rows.get(span.content or "", 0) - span.first_row + 1))
            continue
        covered = _hours_covered(data, span.day, by_hour)
        earlier = [span.day - timedelta(ago) for ago in range(1, TRAFFIC_DAYS + 1)]
        counts = [by_hour.get(day, nothing) @ covered for day in earlier if since is None or day >= since.date()]
        events = int(by_hour.get(span.day, nothing) @ np.ceil(covered))
        was_closed = not events and any(span.day < day <= (_last_day(data) or span.day) for day in by_hour)
        days.append(Day(span=span, events=events, usual_events=None if was_closed else usual_traffic(np.array(counts))))
    return days


def _first_of_each_user(events: pa.Table) -> pa.Table:
    events = by_user(events)
    owners = events[Columns.OWNER].to_numpy()
    return events.filter(np.arange(len(owners)) - np.searchsorted(owners, owners) < FREE_EVENTS)


def sample_events(run: Run, data: Data, days: list[Day]) -> list[pa.Table]:
    """For each day, the first events of a sample of its users, in the order of a log. No other day's files are read."""
    dates = [day.span.day for day in days if day.span.day]
    contents = {day.span.content for day in days}

    def is_needed(first: datetime | None, last: datetime | None, content: str) -> bool:
        return any(first.date() <= day <= last.date() for day in dates) if first and last else content in contents

    skip = frozenset(log.content for log in data.logs if not is_needed(log.first, log.last, log.content))
    pieces = EventPieces.of(run, data.suspecting([]), midnight(min(dates)) if dates else None, skip)
    parts: list[list[pa.Table]] = [[SCHEMA.empty_table()] for _ in days]
    for index in range(len(pieces.pieces)):
        events = pieces.load(index)
        users = column_digests(events[Columns.USER])
        rows = combined(events[Columns.POSITION].to_numpy())
        draws = uniform(np.where(users != 0, users, rows))
        for day, own in zip(days, parts, strict=True):
            own.append(events.filter(in_span(events, data.logs, day.span) & (draws * day.events < SAMPLE)))
    return [_first_of_each_user(pa.concat_tables(own)) for own in parts]


def _named_share(run: Run, data: Data, item: str, queries: pa.Array) -> float:
    """The share of the queries that have a word of the item's text."""
    pieces = store.pieces(run.at(data.catalog.folder, "rows"))
    row = pa.concat_tables(piece.read().filter(pc.field(Columns.ITEM) == item) for piece in pieces)
    text = " ".join(Documents.of_items(row, text_columns(row)[:1]).texts().to_pylist())
    words = (re.findall(r"\w{3,}|[^\x00-\x7f]+", query or "") for query in queries.to_pylist())
    return float(np.mean([any(word in text for word in own) for own in words]))


def top_item(run: Run, data: Data, sample: pa.Table) -> TopItem | None:
    if len(sample) < FEWEST_EVENTS:
        return None
    counts = pc.value_counts(sample[Columns.ITEM])
    top = counts[int(np.argmax(counts.field("counts")))].as_py()
    item = top["values"]
    share = top["counts"] / len(sample)
    named = 0.0
    if share > run.config.gates.max_item_share:  # only then does it matter, and it takes a pass over the catalog
        named = _named_share(run, data, item, sample.filter(pc.field(Columns.ITEM) == item)[Columns.QUERY])
    return TopItem(item, share, named)
