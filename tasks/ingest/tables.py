"""Ingest: the user's files become tables. Only new or changed files are read."""

import logging
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.config import Inputs
from sidflow.erasure.ingest import without_forgotten
from sidflow.erasure.register import read_register
from sidflow.lib.arrays import to_lists
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.quantize.vectors import check_finite, spans
from sidflow.readers import files
from sidflow.readers.events import FIELDS
from sidflow.readers.snapshots import read_snapshot, table_name
from sidflow.readers.vectors import open_vectors
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, LogFile, LogIndex, Reading, Snapshot, fingerprint
from sidflow.tasks.features.events import before
from sidflow.tasks.ingest.checks import check_catalog, check_readings
from sidflow.tasks.ingest.logs import log_fields, read_logs, with_logs

logger = logging.getLogger(__name__)


def _snapshot(run: Run, locations: list[str], key: str) -> Snapshot | None:
    inputs = run.config.inputs
    sources = files.find_files(locations)

    def build(folder: str) -> Snapshot:
        with without_forgotten(read_register(run.workspace), run.workspace.root, folder) as draft:
            readings = read_snapshot(sources, key, draft, inputs)
        return Snapshot(
            folder=folder, content=identity, rows=sum(reading.rows for reading in readings), readings=readings
        )

    options = inputs.stated_options(table_name(key))
    identity = fingerprint(key, list(map(files.digest, sources)), inputs.columns, inputs.encoding, *options)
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
                    run.at(folder, "rows"), pa.table({Columns.ITEM: ids[span], "embedding": to_lists(rounded)}), part
                )
            return Snapshot(folder=folder, content=identity, rows=len(ids))

    sources = files.find_files(filter(None, [inputs.vectors, inputs.vector_ids]))
    identity = fingerprint(list(map(files.digest, sources)), inputs.columns)
    return run.workspace.step("given-vectors", identity, Snapshot, build)


def implied_catalog(run: Run, logs: list[LogFile], vectors: Snapshot | None, as_of: datetime | None) -> Snapshot:
    """The items that have vectors, or else those in the events."""
    tables = [run.at(vectors.folder, "rows")] if vectors else [run.at(log.folder, "seen") for log in logs]
    as_of = None if vectors else as_of

    def build(folder: str) -> Snapshot:
        ids = [pa.array([], pa.string())]
        for piece in store.pieces(*tables):
            seen = piece.read([Columns.ITEM, "first"] if as_of else [Columns.ITEM])
            ids += before(seen, "first", as_of)[Columns.ITEM].chunks
            if sum(map(len, ids)) > 2 * len(ids[0]):
                ids = [pc.unique(pa.chunked_array(ids))]
        catalog = pa.table({Columns.ITEM: pc.unique(pa.chunked_array(ids))}).sort_by(Columns.ITEM)
        store.write_table(run.at(folder, "rows"), catalog)
        return Snapshot(folder=folder, content="implied", rows=len(catalog))

    return run.workspace.step("implied-items", (tables, as_of), Snapshot, build)


def _check_mapping(run: Run, readings: list[Reading], logs_read: bool) -> None:
    """A misspelt --column must not pass for a file that lacks the column."""
    found = {name for reading in readings for name in reading.mapped} | {Columns.ITEM, "embedding"}
    for name, column in run.config.inputs.columns.items():
        if name not in found and (logs_read or name not in FIELDS) and run.workspace.given("inputs", "columns", name):
            raise InputError(
                f"--column {name}={column}: no file has the column {column!r}, "
                f"or {name!r} is not one of ours ({', '.join(FIELDS)}, or an item attribute)."
            )


def require_input(inputs: Inputs) -> None:
    if not (inputs.events or inputs.items or inputs.vectors):
        raise InputError("There is no input, and the workspace has had none. Name a log with --events.")


class Ingested(NamedTuple):
    data: Data
    logs: LogIndex
    notes: list[str]  # on files that changed, or that repeat others


def ingest(run: Run, index: LogIndex) -> Ingested:
    """Read the run's inputs, beside the logs of `index`. It changes nothing that another run reads."""
    inputs = run.config.inputs
    as_of = run.config.as_of
    require_input(inputs)
    changed, withdrawn = read_logs(run, index)
    items = _snapshot(run, inputs.items, Columns.ITEM)
    users = _snapshot(run, inputs.users, Columns.USER)
    readings = [log.reading for log in changed.values()]
    readings += [reading for snapshot in (items, users) if snapshot for reading in snapshot.readings]
    folders = {log.reading.source: log.folder for log in changed.values()}
    folders |= {each.source: snapshot.folder for snapshot in (items, users) if snapshot for each in snapshot.readings}
    _check_mapping(run, readings, any(log.reading.mapped for log in changed.values()))
    check_readings(readings, run.config.validation.max_rejected, {name: run.at(each) for name, each in folders.items()})
    vectors = _vectors(run)
    logs, index, notes = with_logs(run, index, changed, withdrawn)
    catalog = items or implied_catalog(run, logs, vectors, as_of)
    check_catalog(run, catalog, implied=items is None)
    logger.info("ingest: %d new or changed log files; %s items", len(changed), f"{catalog.rows:,}")
    data = Data.of(catalog=catalog, users=users, vectors=vectors, **log_fields(logs, index, as_of))
    return Ingested(data, index, notes)
