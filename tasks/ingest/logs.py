"""Reading the logs that are new or have changed. Known content is not read again, under any name."""

import logging
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sidflow.lib.kernels import side_by_side
from sidflow.readers import files
from sidflow.readers.events import reading_settings
from sidflow.run import Run
from sidflow.storage.records import LogFile, LogIndex, Withdrawal, fingerprint
from sidflow.tasks.ingest.counting import copy_notes, count_once
from sidflow.tasks.ingest.log_files import NewFile, read_log_files
from sidflow.tasks.ingest.versions import Versions

logger = logging.getLogger(__name__)
MOST_NOTES = 10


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
    inputs = run.config.inputs
    known = index.files
    settings = fingerprint(*reading_settings(inputs, run.config.events))
    by_content = {log.content: log for log in known.values() if log.settings == settings and not log.left_out}
    refused = {(each.source, each.stamp) for each in index.withdrawn}
    withdrawn = {each.content for each in index.withdrawn}
    again = []
    sources = _sources(run)
    stamps = {source: files.stamp(source) for source in sources}
    stale = [
        source
        for source, stamp in stamps.items()
        if (source, stamp) not in refused
        and not (source in known and (known[source].stamp, known[source].settings) == (stamp, settings))
    ]
    wanted = []
    unread = dict[str, NewFile]()
    for source, content in zip(stale, side_by_side(files.digest, stale, label="checksums"), strict=True):
        if content in withdrawn and not (source in known and known[source].content == content):  # a copy left in stays
            again.append(Withdrawal(source=source, content=content, stamp=stamps[source]))
            continue
        wanted.append(NewFile(source, content, stamps[source]))
        if content not in by_content:
            unread.setdefault(content, wanted[-1])
    by_content |= {log.content: log for log in read_log_files(run, list(unread.values()), settings)}
    changed = {file.source: by_content[file.content].but(stamp=file.stamp) for file in wanted}
    if queries := [log.content for log in changed.values() if log.reading.holds_queries]:
        lacking = [  # their queries may have come now
            NewFile(source, old.content, old.stamp)
            for source in sources
            if (old := known.get(source)) and old.reading.lacks_queries
            if source not in changed and old.stamp == stamps[source]
        ]
        changed |= zip((file.source for file in lacking), read_log_files(run, lacking, settings, queries), strict=True)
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
