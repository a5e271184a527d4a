"""Ingest: the user's files become tables. Only new or changed files are read."""

import logging
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow import store
from sidflow.lib.arrays import to_lists
from sidflow.lib.errors import InputError
from sidflow.lib.progress import progress
from sidflow.lib.quantize.vectors import check_finite, spans
from sidflow.readers import files
from sidflow.readers.events import FIELDS, read_events
from sidflow.readers.snapshots import read_snapshot
from sidflow.readers.vectors import open_vectors
from sidflow.records import Data, LogFile, LogIndex, Reading, Snapshot
from sidflow.run import Run
from sidflow.tasks.validate import check_catalog, check_readings
from sidflow.workspace import fingerprint

logger = logging.getLogger(__name__)
INDEX = "logs.json"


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


def _read_logs(run: Run) -> dict[str, LogFile]:
    """The entries that this run adds to the index or changes in it."""
    inputs = run.config.inputs
    known = (run.workspace.read(LogIndex, INDEX) or LogIndex()).files
    settings = fingerprint({name: inputs.columns.get(name) for name in FIELDS}, inputs.encoding, run.config.events)
    others = set(files.find_files([*inputs.items, *inputs.users, *filter(None, [inputs.vectors])]))
    # A log may double as the catalog when it is named, but a folder of logs does not take the catalog for one.
    sources = files.find_files(inputs.events, optional=bool(known) and not run.workspace.given("inputs", "events"))
    sources = [source for source in sources if source in inputs.events or source not in others]
    by_content = {log.content: log for log in known.values() if log.settings == settings}
    changed = {}
    for source in progress(sources, "ingest"):
        stamp, old = files.stamp(source), known.get(source)
        if old and (old.stamp, old.settings) == (stamp, settings):
            continue
        content = files.digest(source)
        if content not in by_content:
            by_content[content] = _read_log(run, source, content, settings, stamp)
        changed[source] = by_content[content].model_copy(update={"stamp": stamp})
    return changed


def _enter(run: Run, changed: dict[str, LogFile]) -> list[LogFile]:
    def add(index: LogIndex | None) -> LogIndex:
        entries = dict(index.files if index else {})
        names = {log.content: source for source, log in changed.items()}
        renamed = {}
        for source, log in entries.items():
            if log.content in names and source not in changed:
                moved = not store.exists(source)  # its old name must not keep these rows once the file changes
                source, log = (
                    names[log.content] if moved else source,
                    changed[names[log.content]].model_copy(update={"stamp": log.stamp}),
                )
            renamed[source] = log
        return LogIndex(files=renamed | changed)

    index = run.workspace.update(LogIndex, INDEX, add) if changed else add(run.workspace.read(LogIndex, INDEX))
    return list({log.content: log for log in index.files.values()}.values())


def _snapshot(run: Run, locations: list[str], key: str) -> Snapshot | None:
    inputs, sources = run.config.inputs, files.find_files(locations)

    def build(folder: str) -> Snapshot:
        readings = read_snapshot(sources, key, run.at(folder), inputs)
        return Snapshot(
            folder=folder, content=identity, rows=sum(reading.rows for reading in readings), readings=readings
        )

    identity = fingerprint(key, list(map(files.digest, sources)), inputs.columns, inputs.encoding)
    return run.workspace.step(key.replace("_id", "s"), identity, Snapshot, build) if sources else None


def _vectors(run: Run) -> Snapshot | None:
    inputs = run.config.inputs
    if inputs.vectors is None:
        return None

    def build(folder: str) -> Snapshot:
        with open_vectors(inputs.vectors or "", inputs.vector_ids, inputs.columns) as (vectors, ids):
            for part, (span, block) in enumerate(spans(vectors)):
                rounded = block.astype(np.float32, copy=False)
                check_finite(rounded, span.start)
                store.write_table(
                    run.at(folder, "rows"), pa.table({"item_id": ids[span], "embedding": to_lists(rounded)}), part
                )
            return Snapshot(folder=folder, content=identity, rows=len(ids))

    sources = files.find_files(filter(None, [inputs.vectors, inputs.vector_ids]))
    identity = fingerprint(list(map(files.digest, sources)), inputs.columns)
    return run.workspace.step("given-vectors", identity, Snapshot, build)


def _implied_catalog(run: Run, logs: list[LogFile], vectors: Snapshot | None) -> Snapshot:
    """The items that have vectors, or else those in the events."""
    tables = [run.at(vectors.folder, "rows")] if vectors else [run.at(log.folder, "seen") for log in logs]
    as_of = None if vectors else run.config.as_of

    def build(folder: str) -> Snapshot:
        ids = [pa.array([], pa.string())]
        for piece in store.pieces(*tables):
            seen = piece.read(["item_id", "first"] if as_of else ["item_id"])
            seen = seen.filter(pc.field("first").is_null() | (pc.field("first") < as_of)) if as_of else seen
            ids += seen["item_id"].chunks
            ids = [pc.unique(pa.chunked_array(ids))] if sum(map(len, ids)) > 2 * len(ids[0]) else ids
        catalog = pa.table({"item_id": pc.unique(pa.chunked_array(ids))}).sort_by("item_id")
        store.write_table(run.at(folder, "rows"), catalog)
        return Snapshot(folder=folder, content="implied", rows=len(catalog))

    return run.workspace.step("implied-items", (tables, as_of), Snapshot, build)


def _check_mapping(run: Run, readings: list[Reading], logs_read: bool) -> None:
    """A misspelt --column must not pass for a file that lacks the column."""
    found = {name for reading in readings for name in reading.mapped} | {"item_id", "embedding"}
    for name, column in run.config.inputs.columns.items():
        if name not in found and (logs_read or name not in FIELDS) and run.workspace.given("inputs", "columns", name):
            raise InputError(
                f"--column {name}={column}: no file has the column {column!r}, "
                f"or {name!r} is not one of ours ({', '.join(FIELDS)}, or an item attribute)."
            )


def ingest(run: Run) -> Data:
    inputs, as_of = run.config.inputs, run.config.as_of
    if not (inputs.events or inputs.items or inputs.vectors):
        raise InputError("There is no input, and the workspace has had none. Name a log with --events.")
    changed = _read_logs(run)
    items, users = _snapshot(run, inputs.items, "item_id"), _snapshot(run, inputs.users, "user_id")
    readings = [log.reading for log in changed.values()]
    readings += [reading for snapshot in (items, users) if snapshot for reading in snapshot.readings]
    folders = {log.reading.source: log.folder for log in changed.values()}
    folders |= {each.source: snapshot.folder for snapshot in (items, users) if snapshot for each in snapshot.readings}
    _check_mapping(run, readings, any(log.reading.mapped for log in changed.values()))
    # Before the index changes: a bad file must not replace the rows of a good one.
    check_readings(run, readings, folders)
    vectors, logs = _vectors(run), _enter(run, changed)
    catalog = items or _implied_catalog(run, logs, vectors)
    check_catalog(run, catalog, implied=items is None)
    newest = max((log.last for log in logs if log.last), default=None)
    logger.info("ingest: %d new or changed log files; %s items", len(changed), f"{catalog.rows:,}")
    return Data(
        fingerprint=fingerprint(
            [(log.content, log.settings) for log in logs],
            [each and each.content for each in (catalog, users, vectors)],
            as_of,
        ),
        logs=logs,
        catalog=catalog,
        users=users,
        vectors=vectors,
        as_of=as_of,
        horizon=as_of or (newest and min(newest, datetime.now(UTC))),
    )
