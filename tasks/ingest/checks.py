"""Check the input before any training."""

from collections.abc import Mapping
from itertools import chain

import pyarrow as pa

from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError, some
from sidflow.lib.idmap import positions
from sidflow.lib.release.findings import Code, Finding, hold, note
from sidflow.readers.events import UNKNOWN_TYPE, UNREADABLE_TIME
from sidflow.readers.snapshots import REPEATED
from sidflow.run import Run
from sidflow.runners import ROW_BYTES, Source, by_text
from sidflow.storage.records import Data, Reading, Release, Snapshot
from sidflow.tasks.features.events import before
from sidflow.tasks.ingest.suites import new_logs

_CURES = {
    UNKNOWN_TYPE: "Map each name with --set events.types.NAME=click (or impression, cart, purchase, ignore).",
    UNREADABLE_TIME: "Give the order of day and month, such as --set events.time_format='%d/%m/%Y %H:%M'.",
    f"{Columns.ITEM} {REPEATED}": "If those rows are variants of one product, add --set inputs.variants=true.",
    f"no {Columns.ITEM}": "If some rows are not events, name the type column with --column event_type=COLUMN, "
    "or leave them out with --set events.where=CONDITION.",
}


def rejections(reading: Reading) -> str:
    reasons = list(reading.rejected.items())
    shown = [f"{reason} ({count:,}; {reading.examples[reason]})" for reason, count in reasons[:6]]
    if len(reasons) > len(shown):
        shown.append(f"{len(reasons) - len(shown)} more reasons")
    return ", ".join(shown)


def check_readings(readings: list[Reading], bound: float, folders: Mapping[str, str]) -> None:
    """Ids present, times readable, types known and catalog ids unique, in all but a small share of each file."""
    rejected = [sum(reading.rejected.values()) for reading in readings]
    shares = [count / max(1, count + reading.rows) for count, reading in zip(rejected, readings, strict=True)]
    if max(shares, default=0) > bound:
        worst = shares.index(max(shares))
        reading = readings[worst]
        cures = [cure for start, cure in _CURES.items() if any(reason.startswith(start) for reason in reading.rejected)]
        raise InputError(
            f"{shares[worst]:.1%} of the rows of {reading.source} are unusable, and `validation.max_rejected` allows "
            f"{bound:.1%}: {rejections(reading)}. {' '.join([*cures, ''])}"
            + (f"The rows are listed in {folders[reading.source]}/rejects." if folders else "")
        )


def check_catalog(run: Run, catalog: Snapshot, implied: bool) -> None:
    if not catalog.rows:
        when = f" before {run.config.as_of:%Y-%m-%d %H:%M}" if run.config.as_of else ""
        raise InputError(f"The log is empty: it has no usable event{when}." if implied else "The catalog has no items.")


def validate_input(run: Run, data: Data, parent: Release | None) -> list[Finding]:
    """Whether the catalog has the items of the new events."""
    logs = new_logs(data, parent)
    catalog = Source.of(run.at(data.catalog.folder, "rows"), columns=[Columns.ITEM])
    seen = [Source.of(*(run.at(folder, "seen") for folder in logs))] if logs else []
    as_of = data.as_of
    runner = run.runner(data.catalog.rows)

    def count(_: int, items: pa.Table, *tables: pa.Table) -> tuple[int, int, list[str]]:
        if not tables:
            return 0, 0, []
        table = before(tables[0], "first", as_of)
        lacking = table.filter(positions(table[Columns.ITEM], items[Columns.ITEM]) < 0)
        return (
            table["events"].to_numpy().sum(),
            lacking["events"].to_numpy().sum(),
            lacking[Columns.ITEM][:3].to_pylist(),
        )

    buckets = run.buckets(runner, data.catalog.rows * ROW_BYTES)
    events, unknown, examples = zip(
        *runner.grouped(count, by_text(Columns.ITEM), [catalog, *seen], buckets, "validate"), strict=True
    )
    share = float(sum(unknown) / max(1, sum(events)))
    bound = run.config.validation.max_unknown
    finding = (
        f"{sum(unknown):,} events ({share:.1%}) name items that the catalog lacks, such as {some(chain(*examples), 3)}"
    )
    if share <= bound:
        return [note(f"{finding}. They are kept until the items appear.")] if share else []
    reason = f"{finding}; `validation.max_unknown` allows {bound:.0%}. Do both files hold the same kind of id?"
    return [hold(Code.INPUT, reason)]
