"""The suites on a run's new events, its catalog and its users: ours, which only remark, and the user's own."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from sidflow.lib.column_types import typed
from sidflow.lib.columns import Columns
from sidflow.lib.models.common.profiles import as_columns
from sidflow.lib.release.findings import Code, Finding, hold, note
from sidflow.readers.events import FIELDS
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, Release, Snapshot
from sidflow.tasks.expectations import Result, failures, great_expectations, read_suite, validate, write_results

MOST_ROWS = 200_000  # that our own suites read, evenly spread. A user's suite reads them all.
FILLED_SHARE = 0.5  # of what a column had before


class Checked(BaseModel):
    report: str
    findings: list[Finding]


def _sample(tables: list[str], columns: list[str] | None, most: int | None) -> pa.Table:
    pieces = store.pieces(*tables)
    stride = 1 + sum(piece.rows for piece in pieces) // most if most else 1
    empty = store.schema(tables[0]).empty_table()
    read = [piece.read(columns) for piece in pieces[:: min(stride, max(1, len(pieces) // 4))]]
    table = pa.concat_tables(read) if read else empty.select(columns or empty.column_names)
    return as_columns(table[:: 1 + len(table) // most] if most else table)


def _with_types(table: pa.Table) -> pa.Table:
    """Ids stay text."""
    names = table.column_names
    return pa.table([table[0], *(typed(table[name].combine_chunks()) for name in names[1:])], names)


def new_logs(data: Data, parent: Release | None) -> list[str]:
    """Their folders. Where none is new, the last one's."""
    consumed = {log.content for log in parent.data.logs} if parent else set()
    return [log.folder for log in data.logs if log.content not in consumed] or [log.folder for log in data.logs[-1:]]


def _still_filled(before: pa.Table | None) -> Iterator[Any]:
    """Each column that had values must go on having them."""
    expect = great_expectations().expectations
    if before is not None and len(before):
        for name in before.column_names:
            if mostly := round(FILLED_SHARE * (1 - before[name].null_count / len(before)), 2):
                yield expect.ExpectColumnValuesToNotBeNull(column=name, mostly=mostly, severity="warning")


def _events_suite(run: Run, events: pa.Table, parent: Release | None) -> list[Any]:
    expect = great_expectations().expectations
    before = None
    if parent and parent.data.logs:
        optional = [name for name in FIELDS if name != Columns.ITEM]
        before = _sample([run.at(parent.data.logs[-1].folder, "events")], optional, MOST_ROWS)
    suite = list(_still_filled(before))
    if events[Columns.TIME].null_count < len(events):
        latest = datetime.now(UTC) + timedelta(days=1)
        text = "No event is in the future"
        suite.append(
            expect.ExpectColumnValuesToBeBetween(
                column=Columns.TIME, max_value=latest, severity="warning", description=text
            )
        )
    return suite


def _snapshot_suite(run: Run, table: pa.Table, before: Snapshot | None) -> list[Any]:
    """With nothing to compare it with, a column should at least have some value."""
    expect = great_expectations().expectations
    attributes = table.column_names[1:]
    if before is None:
        some = expect.ExpectColumnProportionOfNonNullValuesToBeBetween
        return [some(column=name, min_value=0, strict_min=True, severity="warning") for name in attributes]
    old = _sample([run.at(before.folder, "rows")], None, MOST_ROWS)
    kept = [name for name in old.column_names[1:] if name in attributes]
    suite = [expect.ExpectColumnToExist(column=name, severity="warning") for name in old.column_names[1:]]
    return [*suite, *_still_filled(old.select(kept))]


def _results(run: Run, data: Data, parent: Release | None) -> Iterator[Result]:
    own = run.config.validation.suites
    logs = [run.at(folder, "events") for folder in new_logs(data, parent)]
    if logs:
        events = _sample(logs, list(FIELDS), MOST_ROWS)
        if suite := _events_suite(run, events, parent):
            yield validate("the new events", events, suite)
        if "events" in own:
            yield validate("your suite of events", _sample(logs, list(FIELDS), None), read_suite(own["events"]))
    before = (parent.data.catalog, parent.data.users) if parent else (None, None)
    for name, snapshot, old in zip(("items", "users"), (data.catalog, data.users), before, strict=True):
        if snapshot is None:
            continue
        table = _sample([run.at(snapshot.folder, "rows")], None, MOST_ROWS)
        if suite := _snapshot_suite(run, table, old):
            yield validate(f"the {name}", table, suite)
        if name in own:
            whole = _with_types(_sample([run.at(snapshot.folder, "rows")], None, None))
            yield validate(f"your suite of {name}", whole, read_suite(own[name]))


def check_suites(run: Run, data: Data, parent: Release | None) -> Checked | None:
    """None where there is nothing to check, as with vectors alone."""
    if not (results := list(_results(run, data, parent))):
        return None
    folder = run.workspace.new_folder("input-checks")
    run.workspace.use(folder)
    write_results(run.at(folder), "Checks on the input", results)
    findings = [hold(Code.OWN_SUITE, each.text) if each.holds else note(each.text) for each in failures(results)]
    return Checked(report=f"{folder}/report.html", findings=findings)
