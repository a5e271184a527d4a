"""One log file into the events table."""

import os
import unicodedata
from collections.abc import Iterable
from typing import Any, get_args

import duckdb
import pyarrow as pa

from sidflow.config import Events, EventType, Inputs
from sidflow.lib.columns import Columns
from sidflow.readers import float_ids, hints, lists, placeholders, times, ubi
from sidflow.readers.rejects import IGNORED, id_problem, sift
from sidflow.readers.tables import Records, literal, open_records, plain_spaces, trimmed
from sidflow.readers.where import column_names, kept_rows
from sidflow.storage import store
from sidflow.storage.records import Reading

FIELDS = (Columns.ITEM, Columns.USER, Columns.QUERY, Columns.TIME, Columns.TYPE)
SCHEMA = pa.schema(
    [(name, pa.timestamp("us", "UTC") if name == Columns.TIME else pa.string()) for name in (*FIELDS, "file")]
    + [("row", pa.int64())]
)
MAX_QUERY_LENGTH = 1000
UNKNOWN_TYPE = "unknown event type"
UNREADABLE_TIME = "unreadable timestamp"

_FLAGS = {
    "purchase": ("is_purchased", "is_purchase", "purchased", "is_ordered", "is_order", "is_buy", "bought"),
    "cart": ("is_cart", "is_carted", "added_to_cart"),
    "click": ("is_clicked", "is_click", "clicked", "click", "was_clicked"),
}
_UNTYPED = "has rows with no type among typed rows, which were ignored ({}; see `events.untyped`)"
_TIMELESS = "has times such as the year 1, 1970 or 2099, which count as no time ({})"


def _type_from_flags(records: Records) -> str | None:
    flags = {kind: name for kind, names in _FLAGS.items() for name in names if records.find(name)}
    if not flags:
        return None
    otherwise = "impression" if "click" in flags else "click"
    records.notes.append(
        f"has event types in the flags {', '.join(flags.values())}; rows with none set are {otherwise}s"
    )
    tests = ""
    for kind, name in flags.items():
        text = records.find(name)
        truth = f"coalesce(try_cast({text} AS DOUBLE) > 0, try_cast({text} AS BOOLEAN))"
        tests += f" WHEN {truth} THEN '{kind}'"
        tests += f" WHEN {text} IS NOT NULL AND {truth} IS NULL THEN {literal(name + '=')} || {text}"
    return f"CASE {tests} ELSE '{otherwise}' END"


def _fields(records: Records, mapping: dict[str, str]) -> dict[str, str | None]:
    """The SQL for each of our columns."""
    fields = {name: records.mapped(name, mapping) for name in FIELDS}
    fields[Columns.ITEM] = records.required(Columns.ITEM, mapping)
    fields[Columns.USER] = records.identifier(Columns.USER, mapping)
    fields[Columns.TYPE] = fields[Columns.TYPE] or _type_from_flags(records)
    return fields


def _filled(records: Records, fields: dict[str, str | None]) -> set[str]:
    """Which of the time and the type have a value in any row. One look at the first rows mostly tells for both."""
    tests = {name: f"{fields[name]} IS NOT NULL" for name in (Columns.TIME, Columns.TYPE) if fields[name]}
    if len(tests) > 1 and records.any(" AND ".join(tests.values())):
        return set(tests)
    return {name for name, test in tests.items() if records.any(test)}


def _select(records: Records, reading: Reading, inputs: Inputs, settings: Events) -> str:
    insights = ubi.recognises(records)
    mapping = ubi.COLUMNS | inputs.columns if insights else inputs.columns
    no_event = lists.explode(records, mapping.get(Columns.ITEM, Columns.ITEM))
    lists.expose(records, [*mapping.values(), *column_names(settings.where)])
    with hints.advising(records, FIELDS, mapping, "events"):
        fields = _fields(records, mapping)
    types: dict[str, str] = {name: name for name in get_args(EventType)}
    for form in "NFC", "NFD":  # macOS writes an accent as a character of its own
        types |= {unicodedata.normalize(form, name.strip().lower()): kind for name, kind in settings.types.items()}
    if insights:
        fields, types = ubi.completed(records, reading, fields, types, inputs)
        no_event = f"{fields['item_id']} IS NULL"
    reading.mapped = [name for name, sql in fields.items() if sql]
    filled = _filled(records, fields)
    # A folder with no type lies among folders that have one.
    in_folders = any(sql == fields[Columns.TYPE] for name, sql in records.columns if name in records.partitions)
    if not fields[Columns.TYPE]:
        reading.notes.append("has no event_type column, so every row counted as a click")
    elif Columns.TYPE not in filled and not in_folders:
        reading.notes.append("has no event_type in any row, so every row counted as a click")
        fields[Columns.TYPE] = None
    if lacking := [name for name in (Columns.USER, Columns.QUERY, Columns.TIME) if not fields[name]]:
        reading.notes.append(f"has no {' or '.join(lacking)} column")
    reading.notes += hints.unused_columns(records, fields)
    kinds = " ".join(f"WHEN {literal(name)} THEN '{kind}'" for name, kind in types.items())
    kept = kept_rows(settings.where, records) if settings.where else "true"
    # The items of one list need a place each in the order of events. A reject keeps the row of the file.
    row = "if(reason IS NULL, row_number() OVER (), row)" if records.exploded else "row"
    return f"""
        SELECT item_id, user_id, left({plain_spaces("query")}, {MAX_QUERY_LENGTH}) AS query,
            if(timeless, NULL, time) AS timestamp, event_type, {literal(records.source)} AS file, {row} AS row, reason,
            CASE WHEN reason IS NULL THEN NULL WHEN time IS NULL THEN coalesce(time_text, item_id) ELSE item_id END
                AS value,
            CASE
                WHEN named_type IS NULL AND event_type = 'ignore' AND NOT skipped AND NOT broken THEN '{_UNTYPED}'
                WHEN timeless AND reason IS NULL THEN '{_TIMELESS}'
            END AS remark
        FROM (
            SELECT *, {times.is_stand_in("time_text", "time")} AS timeless,
                CASE
                    WHEN broken THEN 'not valid JSON'
                    WHEN skipped OR event_type = 'ignore' THEN '{IGNORED}'
                    WHEN item_id IS NULL THEN 'no item_id'
                    {id_problem("item_id", "item_id")} {id_problem("user_id", "user_id")}
                    WHEN event_type IS NULL THEN '{UNKNOWN_TYPE} ' || left(nfc_normalize(named_type), 40)
                    WHEN time IS NULL AND time_text IS NULL AND {Columns.TIME in filled} THEN 'no timestamp'
                    WHEN time IS NULL AND NOT timeless THEN '{UNREADABLE_TIME}'
                END AS reason
            FROM (
                SELECT *, {times.parsed("time_text", settings.time_format)} AS time,
                    if(named_type IS NULL, '{settings.untyped}', CASE named_type {kinds} END) AS event_type
                FROM (
                    SELECT *, {trimmed("raw_time")} AS time_text, lower({trimmed("raw_type")}) AS named_type
                    FROM (
                        SELECT row, broken, ({no_event}) OR NOT coalesce({kept}, false) AS skipped,
                            {fields["item_id"]} AS item_id,
                            ({fields["user_id"] or "NULL"})::VARCHAR AS user_id,
                            ({fields["query"] or "NULL"})::VARCHAR AS query,
                            ({fields["timestamp"] or "NULL"})::VARCHAR AS raw_time,
                            ({fields["event_type"] or literal("click")})::VARCHAR AS raw_type
                        FROM records
                    )
                )
            )
        ) {"ORDER BY row" if insights else ""}"""


def write_events(file: str, chunks: Iterable[pa.Table]) -> int:
    return store.write_parquet(file, SCHEMA, chunks, rising=(Columns.TIME, "row"))


def _correct(records: Records, events: str, reading: Reading, inputs: Inputs, settings: Events) -> None:
    """Mend what shows only in a column as a whole. The written table is quick to scan, and is seldom written again."""
    table = f"read_parquet({literal(events)}, hive_partitioning=false)"
    columns = {name: name for name in SCHEMA.names}
    for name in Columns.ITEM, Columns.USER:
        if name in reading.mapped:
            columns[name] = float_ids.mended(records.database, table, name, name, reading, inputs.float_ids)
    for name in Columns.USER, Columns.QUERY:
        if name in reading.mapped:
            columns[name] = placeholders.blanked(records.database, table, name, columns[name], reading, settings)
    if any(sql != name for name, sql in columns.items()):
        values = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
        write_events(f"{events}.new", records.stream(f"SELECT {values} FROM {table}"))
        os.replace(f"{events}.new", events)


def reading_settings(inputs: Inputs, settings: Events) -> tuple[Any, ...]:
    """The settings on which the reading of a log depends. One that came later counts only if it is stated, so that an
    upgrade leaves the logs of a workspace as they are."""
    first = {"where", "types", "time_format"}
    stated = settings.model_dump(include=first) | settings.model_dump(exclude=first, exclude_defaults=True)
    columns = {name: inputs.columns.get(name) for name in FIELDS}
    return columns, inputs.encoding, stated, *inputs.stated_options("events")


def write_digests(database: duckdb.DuckDBPyConnection, events: str, folder: str) -> None:
    """Two tables that spare later runs from reading the local file `events`: `seen` (each item's events and first
    time) and `hours` (events in each hour, and their checksum)."""
    for name, digest in {
        "seen": "item_id, count(*) AS events, min(timestamp) AS first FROM read_parquet(?) GROUP BY item_id",
        "hours": "epoch_us(timestamp) // 3600000000 AS hour, count(*) AS events, "
        "sum(hash(item_id, user_id, query) % 1000003)::BIGINT AS checksum FROM read_parquet(?) "
        "WHERE timestamp IS NOT NULL AND event_type != 'impression' GROUP BY hour",
    }.items():
        store.write_table(f"{folder}/{name}", database.sql(f"SELECT {digest}", params=[events]).to_arrow_table())


def read_events(source: str, folder: str, inputs: Inputs, settings: Events) -> Reading:
    """Write the tables `events` and `rejects`, and their digests."""
    reading = Reading(source=source)
    wanted = {Columns.ITEM, inputs.columns.get(Columns.ITEM, Columns.ITEM)}
    with open_records(source, wanted, inputs, "events") as records, store.staged(folder) as draft:
        query = None
        if ubi.holds_only_queries(records, inputs):
            ubi.count_queries(records, reading)
        elif records.columns:
            query = _select(records, reading, inputs, settings)
        elif records.any("true"):
            records.required(Columns.ITEM, inputs.columns)
        events = store.part_file(f"{draft}/events", 0)
        write_events(events, sift(records, query, reading, f"{draft}/rejects") if query else [])
        _correct(records, events, reading, inputs, settings)
        write_digests(records.database, events, str(draft))
        if 0 < (timeless := sum(piece.timeless_rows() for piece in store.file_pieces(events))) < reading.rows:
            reading.timeless = timeless
    return reading
