"""Reading the logs that are new or have changed. Known content is not read again, under any name."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sidflow.erasure.ingest import without_forgotten
from sidflow.lib.progress import progress
from sidflow.readers import files
from sidflow.readers.events import read_events, reading_settings
from sidflow.run import Run
from sidflow.storage.records import LogFile, LogIndex, Withdrawal, fingerprint
from sidflow.tasks.ingest.counting import copy_notes, count_once
from sidflow.tasks.ingest.stored_events import time_range
from sidflow.tasks.ingest.versions import Versions

logger = logging.getLogger(__name__)
MOST_NOTES = 10


def _read_log(run: Run, source: str, content: str, settings: str, stamp: str, queries: Sequence[str] = ()) -> LogFile:
    """`queries` are the contents of the files that its events' queries may be in."""

    def build(folder: str) -> LogFile:
        with without_forgotten(run.workspace, folder) as draft:
            reading = read_events(source, draft, run.config.inputs, run.config.events)
        return LogFile(
            folder=folder,
            content=content,
            settings=settings,
            stamp=stamp,
            reading=reading,
            lineage=content,
            **time_range(run, folder),
        )

    return run.workspace.step("events", (source, content, settings, queries), LogFile, build)


def _sources(run: Run) -> list[str]:
    inputs = run.config.inputs
    # Logs that an earlier run named may have been rotated away; their events are in the workspace.
    sources = files.find_files(inputs.events, optional=not run.workspace.given("inputs", "events"))
    if inputs.events and not sources:
        logger.warning("No log file is left at %s", ", ".join(inputs.events))
    # A log may double as the catalog when it is named, but a folder of logs does not take the catalog for one.
    others = set(files.find_files([*inputs.items, *inputs.users, *filter(None, [inputs.vectors])]))
    return [source for source in sources if source in inputs.events or source not in others]


def read_logs(run: Run, index: LogIndex) -> tuple[dict[str, LogFile], list[Withdrawal]]:
    """The entries that this run adds to the index or changes in it, and the files that bring withdrawn content."""
    inputs, known = run.config.inputs, index.files
    settings = fingerprint(*reading_settings(inputs, run.config.events))
    by_content = {log.content: log for log in known.values() if log.settings == settings and not log.left_out}
    refused = {(each.source, each.stamp) for each in index.withdrawn}
    withdrawn, again = {each.content for each in index.withdrawn}, []
    sources, changed = _sources(run), {}
    for source in progress(sources, "ingest"):
        stamp, old = files.stamp(source), known.get(source)
        if (source, stamp) in refused or (old and (old.stamp, old.settings) == (stamp, settings)):
            continue
        content = files.digest(source)
        if content in withdrawn and not (old and old.content == content):  # but a copy that was left in stays
            again.append(Withdrawal(source=source, content=content, stamp=stamp))
            continue
        if content not in by_content:
            by_content[content] = _read_log(run, source, content, settings, stamp)
        changed[source] = by_content[content].but(stamp=stamp)
    if queries := [log.content for log in changed.values() if log.reading.holds_queries]:
        for source in sources:  # their queries may have come now
            old = known.get(source)
            if old and old.reading.lacks_queries and source not in changed and old.stamp == files.stamp(source):
                changed[source] = _read_log(run, source, old.content, settings, old.stamp, queries)
    return changed, again


class Logs(NamedTuple):
    counted: list[LogFile]
    log_index: LogIndex
    notes: list[str]


def with_logs(run: Run, index: LogIndex, changed: dict[str, LogFile], withdrawn: list[Withdrawal]) -> Logs:
    """The logs as they would be with this run's files."""
    # A file that a Delta table has replaced takes its events with it, unlike a log that was rotated away.
    gone = files.superseded(run.config.inputs.events, index.files)
    versions = Versions(run, {source: log for source, log in index.files.items() if source not in gone}, changed)
    logs, updated = count_once(run, index.model_copy(update={"files": versions.files}).withdrawing(withdrawn))
    notes = [f"{each.source} was not read: its content has been withdrawn." for each in withdrawn]
    notes += versions.notes + copy_notes(changed, logs, index)
    if len(notes) > MOST_NOTES:
        notes[MOST_NOTES:] = [f"{len(notes) - MOST_NOTES:,} more such notes on log files are not shown."]
    return Logs(logs, updated, notes)


def log_fields(logs: list[LogFile], index: LogIndex, as_of: datetime | None) -> dict[str, Any]:
    """The fields of `Data` that come from the logs."""
    newest = max((log.last for log in logs if log.last), default=None)
    return {
        "logs": logs,
        "as_of": as_of,
        "horizon": as_of or (newest and min(newest, datetime.now(UTC))),
        "withdrawn": [each for each in index.withdrawn if each.took_events],
        "days": index.days,
    }
