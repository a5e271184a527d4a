"""One log file into the events table."""

from typing import get_args

import pyarrow as pa

from sidflow.config import Events, EventType, Inputs
from sidflow.lib.columns import Columns
from sidflow.readers import ubi
from sidflow.readers.rejects import IGNORED, id_problem, sift
from sidflow.readers.tables import Records, literal, open_records
from sidflow.readers.where import condition_sql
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
_TIME_FORMATS = [
    *(f"%Y-%m-%d{gap}%H:%M:%S{fraction} %z" for gap in " T" for fraction in ("", ".%f")),
    *(
        f"{date}{time}"
        for date in ("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
        for time in ("", " %H:%M", " %H:%M:%S")
    ),
    *("%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "%d/%b/%Y:%H:%M:%S %z"),
]


def _time(text: str, time_format: str | None) -> str:
    """Epoch numbers by their size, and text only where the order of day and month is beyond doubt."""
    number = f"try_cast({text} AS DECIMAL(28, 6))"
    return rf"""coalesce(
        {f"try_strptime({text}, {literal(time_format)})::TIMESTAMPTZ" if time_format else "NULL"},
        CASE
            WHEN regexp_matches({text}, '^\d{{4}}[-/]') THEN try_cast({text} AS TIMESTAMPTZ)
            WHEN regexp_full_match({text}, '(19|20)\d{{6}}(T?\d{{6}}Z?)?')
                THEN try_strptime(translate({text}, 'TZ', ''), ['%Y%m%d', '%Y%m%d%H%M%S'])::TIMESTAMPTZ
            WHEN {number} BETWEEN 1e8 AND 5e9 THEN make_timestamptz(({number} * 1000000)::BIGINT)
            WHEN {number} BETWEEN 1e11 AND 5e12 THEN make_timestamptz(({number} * 1000)::BIGINT)
            WHEN {number} BETWEEN 1e14 AND 5e15 THEN make_timestamptz({number}::BIGINT)
            WHEN {number} BETWEEN 1e17 AND 5e18 THEN make_timestamptz({number}::BIGINT // 1000)
        END,
        try_strptime({text}, {_TIME_FORMATS})::TIMESTAMPTZ)"""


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
    fields[Columns.ITEM], fields[Columns.USER] = (
        records.required(Columns.ITEM, mapping),
        records.identifier(Columns.USER, mapping),
    )
    fields[Columns.TYPE] = fields[Columns.TYPE] or _type_from_flags(records)
    return fields


def _select(records: Records, reading: Reading, inputs: Inputs, settings: Events) -> str:
    insights = ubi.recognises(records)
    fields = _fields(records, ubi.COLUMNS | inputs.columns if insights else inputs.columns)
    types: dict[str, str] = {name: name for name in get_args(EventType)}
    types |= {name.strip().lower(): kind for name, kind in settings.types.items()}
    if insights:
        fields, types = ubi.completed(records, fields, types)
    no_event = f"{fields['item_id']} IS NULL" if insights else "false"
    reading.mapped = [name for name, sql in fields.items() if sql]
    if not fields[Columns.TYPE]:
        reading.notes.append("has no event_type column, so every row counted as a click")
    if lacking := [name for name in (Columns.USER, Columns.QUERY, Columns.TIME) if not fields[name]]:
        reading.notes.append(f"has no {' or '.join(lacking)} column")
    kinds = " ".join(f"WHEN {literal(name)} THEN '{kind}'" for name, kind in types.items())
    kept = condition_sql(settings.where, records) if settings.where else "true"
    timed = (
        fields[Columns.TIME]
        and records.database.execute(f"FROM records WHERE {fields['timestamp']} IS NOT NULL LIMIT 1").fetchall()
    )
    return f"""
        SELECT item_id, user_id, left(query, {MAX_QUERY_LENGTH}) AS query, timestamp, event_type,
            {literal(records.source)} AS file, row,
            CASE
                WHEN broken THEN 'not valid JSON'
                WHEN skipped OR event_type = 'ignore' THEN '{IGNORED}'
                WHEN item_id IS NULL THEN 'no item_id'
                {id_problem("item_id", "item_id")} {id_problem("user_id", "user_id")}
                WHEN event_type IS NULL THEN '{UNKNOWN_TYPE} ' || left(named_type, 40)
                WHEN timestamp IS NULL AND {bool(timed)} THEN if(time_text IS NULL, 'no timestamp', '{UNREADABLE_TIME}')
            END AS reason,
            if(timestamp IS NULL AND time_text IS NOT NULL, time_text, item_id) AS value
        FROM (
            SELECT *, {_time("time_text", settings.time_format)} AS timestamp, CASE named_type {kinds} END AS event_type
            FROM (
                SELECT row, broken, ({no_event}) OR NOT coalesce({kept}, false) AS skipped,
                    {fields["item_id"]} AS item_id,
                    ({fields["user_id"] or "NULL"})::VARCHAR AS user_id,
                    ({fields["query"] or "NULL"})::VARCHAR AS query,
                    trim(({fields["timestamp"] or "NULL"})::VARCHAR) AS time_text,
                    coalesce(lower(trim(({fields["event_type"] or "NULL"})::VARCHAR)), 'click') AS named_type
                FROM records
            )
        ) {"ORDER BY row" if insights else ""}"""


def read_events(source: str, folder: str, inputs: Inputs, settings: Events) -> Reading:
    """Write the tables `events` and `rejects`, and two digests that spare later runs from reading the events:
    `seen` (each item's events and first time) and `hours` (events in each hour, and their checksum)."""
    reading = Reading(source=source)
    wanted = {Columns.ITEM, inputs.columns.get(Columns.ITEM, Columns.ITEM)}
    with open_records(source, wanted, inputs.encoding) as records, store.staged(folder) as draft:
        query = _select(records, reading, inputs, settings) if records.columns else None
        if query is None and records.database.execute("FROM records LIMIT 1").fetchall():
            records.required(Columns.ITEM, inputs.columns)
        events = store.part_file(f"{draft}/events", 0)
        store.write_parquet(events, SCHEMA, sift(records, query, reading, f"{draft}/rejects") if query else [])
        for name, digest in {
            "seen": "item_id, count(*) AS events, min(timestamp) AS first FROM read_parquet(?) GROUP BY item_id",
            "hours": "epoch_us(timestamp) // 3600000000 AS hour, count(*) AS events, "
            "sum(hash(item_id, user_id, query) % 1000003)::BIGINT AS checksum FROM read_parquet(?) "
            "WHERE timestamp IS NOT NULL AND event_type != 'impression' GROUP BY hour",
        }.items():
            store.write_table(
                f"{draft}/{name}", records.database.sql(f"SELECT {digest}", params=[events]).to_arrow_table()
            )
    return reading
