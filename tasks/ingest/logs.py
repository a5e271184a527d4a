"""The index of ingested logs. Content counts once under any name, and a changed file replaces its earlier rows."""

import logging

from sidflow.lib.progress import progress
from sidflow.readers import files
from sidflow.readers.events import read_events, reading_settings
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import LogFile, LogIndex, fingerprint

logger = logging.getLogger(__name__)


def _read_log(run: Run, source: str, content: str, settings: str, stamp: str) -> LogFile:
    def build(folder: str) -> LogFile:
        reading = read_events(source, run.at(folder), run.config.inputs, run.config.events)
        ranges = [piece.time_range() for piece in store.pieces(run.at(folder, "events"))]
        times = [time for pair in ranges if pair for time in pair]
        first, last = min(times, default=None), max(times, default=None)
        return LogFile(
            folder=folder, content=content, settings=settings, stamp=stamp, reading=reading, first=first, last=last
        )

    return run.workspace.step("events", (source, content, settings), LogFile, build)


def _sources(run: Run) -> list[str]:
    inputs = run.config.inputs
    # Logs that an earlier run named may have been rotated away; their events are in the workspace.
    sources = files.find_files(inputs.events, optional=not run.workspace.given("inputs", "events"))
    if inputs.events and not sources:
        logger.warning("No log file is left at %s", ", ".join(inputs.events))
    for note in files.passed_over([*inputs.events, *inputs.items, *inputs.users]):
        logger.warning("%s", note)
    # A log may double as the catalog when it is named, but a folder of logs does not take the catalog for one.
    others = set(files.find_files([*inputs.items, *inputs.users, *filter(None, [inputs.vectors])]))
    return [source for source in sources if source in inputs.events or source not in others]


def read_logs(run: Run, index: LogIndex) -> dict[str, LogFile]:
    """The entries that this run adds to the index or changes in it."""
    inputs, known = run.config.inputs, index.files
    settings = fingerprint(*reading_settings(inputs, run.config.events))
    by_content = {log.content: log for log in known.values() if log.settings == settings}
    changed = {}
    for source in progress(_sources(run), "ingest"):
        stamp, old = files.stamp(source), known.get(source)
        if old and (old.stamp, old.settings) == (stamp, settings):
            continue
        content = files.digest(source)
        if content not in by_content:
            by_content[content] = _read_log(run, source, content, settings, stamp)
        changed[source] = by_content[content].model_copy(update={"stamp": stamp})
    return changed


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
