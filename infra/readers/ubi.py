"""OpenSearch User Behavior Insights logs: queries, events and bulk headers, in one file or in files of their own."""

from functools import lru_cache

import pyarrow as pa

from sidflow.config import Inputs
from sidflow.lib.columns import Columns
from sidflow.lib.errors import some
from sidflow.readers import files, formats, text
from sidflow.readers.tables import Records, open_records
from sidflow.storage import store
from sidflow.storage.records import Reading

COLUMNS = {Columns.ITEM: "event_attributes.object.object_id", Columns.TYPE: "action_name"}
TYPES = {"item_click": "click", "add_to_cart": "cart"}
Fields = dict[str, str | None]


def recognises(records: Records) -> bool:
    return all(records.find(name) for name in COLUMNS.values())


def _first(*choices: str | None) -> str | None:
    return f"coalesce({', '.join(filter(None, choices))})" if any(choices) else None


def holds_only_queries(records: Records, inputs: Inputs) -> bool:
    has_items = recognises(records) or records.mapped(Columns.ITEM, inputs.columns)
    return bool(records.find("user_query") and records.find("query_id") and not has_items)


def count_queries(records: Records, reading: Reading) -> None:
    reading.ignored = records.database.execute("SELECT count(*) FROM records").fetchall()[0][0]
    reading.holds_queries = True
    reading.notes.append("holds User Behavior Insights queries, which are joined to events by query_id")


@lru_cache(maxsize=4096)
def _mentions_queries(source: str, stamp: str) -> bool:
    """A look at the start of a file, which spares reading the many that hold only events. `stamp` keys the cache."""
    if formats.FORMATS.get(formats.suffix(source)) == "parquet":
        with store.open_parquet(source) as file:
            start = " ".join(file.schema_arrow.names).encode()
    else:
        start = text.head(source).replace(b"\0", b"")
    return b"user_query" in start and b"action_name" not in start


@lru_cache(maxsize=1)  # a run asks for the same ones for each file of events
def _read_queries(stamps: tuple[tuple[str, str], ...], options: str) -> pa.Table:
    tables = [pa.schema({"id": pa.string(), "text": pa.string()}).empty_table()]
    for source, _ in stamps:
        with open_records(source, {"query_id"}, Inputs.model_validate_json(options)) as records:
            query = records.find("user_query")
            query_id = records.find("query_id")
            if query and query_id:
                tables += records.stream(f"SELECT {query_id} AS id, {query} AS text FROM records")
    return pa.concat_tables(tables)


def _queries_elsewhere(source: str, inputs: Inputs) -> pa.Table:
    others = [file for file in files.find_files(inputs.events, optional=True) if file != source]
    stamps = tuple(pair for pair in zip(others, map(files.stamp, others), strict=True) if _mentions_queries(*pair))
    return _read_queries(stamps, inputs.model_dump_json(include={"encoding", "quotes"}))


def _joined_query(records: Records, reading: Reading, fields: Fields, inputs: Inputs) -> str | None:
    own = _first(records.find("user_query"), fields[Columns.QUERY])
    query_id = records.find("query_id")
    if not query_id:
        return own
    database = records.database
    database.register("elsewhere", _queries_elsewhere(records.source, inputs))
    database.execute(f"""
        CREATE TABLE asked AS SELECT asked_id, min(asked_text) AS asked_text FROM (
            SELECT {query_id} AS asked_id, {own or "NULL::VARCHAR"} AS asked_text FROM records
            UNION ALL SELECT id, text FROM elsewhere WHERE id IN (SELECT {query_id} FROM records)
        ) GROUP BY asked_id""")
    query = _first(own, f"(SELECT asked_text FROM asked WHERE asked_id = {query_id})")
    unanswered = f"{fields['item_id']} IS NOT NULL AND {query_id} IS NOT NULL AND {query} IS NULL"
    reading.lacks_queries = database.execute(f"SELECT count(*) FROM records WHERE {unanswered}").fetchall()[0][0]
    if reading.lacks_queries:
        reading.notes.append(f"has events whose query_id has no query in any file ({reading.lacks_queries:,})")
    return query


def completed(
    records: Records, reading: Reading, fields: Fields, types: dict[str, str], inputs: Inputs
) -> tuple[Fields, dict[str, str]]:
    """With queries joined by `query_id`. Such logs record every action on a page, so unknown ones are ignored."""
    query = _joined_query(records, reading, fields, inputs)
    actions = f"SELECT DISTINCT lower(trim({fields['event_type']})) FROM records WHERE {fields['item_id']} IS NOT NULL"
    types = TYPES | types
    others = sorted(name for (name,) in records.database.execute(actions).fetchall() if name and name not in types)
    ignored = f"; the actions {some(others, 20)} were ignored (see `events.types`)" if others else ""
    records.notes.append(f"is a User Behavior Insights log{ignored}")
    user = _first(fields[Columns.USER], records.find("client_id"))
    return fields | {Columns.QUERY: query, Columns.USER: user}, types | dict.fromkeys(others, "ignore")
