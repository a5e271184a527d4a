"""The index of ingested logs. Content counts once under any name, and a changed file replaces its earlier rows."""

import logging
from collections.abc import Sequence

from sidflow.erasure.ingest import without_forgotten
from sidflow.lib.progress import progress
from sidflow.readers import files
from sidflow.readers.events import read_events, reading_settings
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import LogFile, LogIndex, fingerprint

logger = logging.getLogger(__name__)


def _read_log(run: Run, source: str, content: str, settings: str, stamp: str, queries: Sequence[str] = ()) -> LogFile:
    """`queries` are the contents of the files that its events' queries may be in."""

    def build(folder: str) -> LogFile:
        with without_forgotten(run.workspace, folder) as draft:
            reading = read_events(source, draft, run.config.inputs, run.config.events)
        ranges = [piece.time_range() for piece in store.pieces(run.at(folder, "events"))]
        times = [time for pair in ranges if pair for time in pair]
        first, last = min(times, default=None), max(times, default=None)
        return LogFile(
            folder=folder, content=content, settings=settings, stamp=stamp, reading=reading, first=first, last=last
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


def read_logs(run: Run, index: LogIndex) -> dict[str, LogFile]:
    """The entries that this run adds to the index or changes in it."""
    inputs, known = run.config.inputs, index.files
    settings = fingerprint(*reading_settings(inputs, run.config.events))
    by_content = {log.content: log for log in known.values() if log.settings == settings}
    sources, changed = _sources(run), {}
    for source in progress(sources, "ingest"):
        stamp, old = files.stamp(source), known.get(source)
        if old and (old.stamp, old.settings) == (stamp, settings):
            continue
        content = files.digest(source)
        if content not in by_content:
            by_content[content] = _read_log(run, source, content, settings, stamp)
        changed[source] = by_content[content].model_copy(update={"stamp": stamp})
    if queries := [log.content for log in changed.values() if log.reading.holds_queries]:
        for source in sources:  # their queries may have come now
            if source not in changed and known[source].reading.lacks_queries:
                changed[source] = _read_log(run, source, known[source].content, settings, known[source].stamp, queries)
    return changed


def without_superseded(run: Run, index: LogIndex) -> LogIndex:
    """A file that a Delta table has replaced takes its events with it, unlike a log that was rotated away."""
    gone = files.superseded(run.config.inputs.events, index.files)
    return LogIndex(files={source: log for source, log in index.files.items() if source not in gone})


def with_logs(index: LogIndex, changed: dict[str, LogFile]) -> LogIndex:
    """The index as it would be with this run's files."""
    names = {log.content: source for source, log in changed.items()}
    entries = {}
    for source, log in index.files.items():
        twin = names.get(log.content)
        if twin is None or source in changed:
            entries[source] = log
        elif store.exists(source):  # a copy: both names stand for the latest reading
            entries[source] = changed[twin].model_copy(update={"stamp": log.stamp})
        else:  # renamed: the old name must not keep these rows once the file changes
            entries[twin] = changed[twin]
    return LogIndex(files=entries | changed)
