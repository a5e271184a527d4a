"""The catalog and the user profiles: one row an id, with any other columns as text."""

import re
import tempfile
from collections.abc import Sequence

import pyarrow as pa

from sidflow.config import Inputs
from sidflow.lib.columns import Columns
from sidflow.readers.events import FIELDS
from sidflow.readers.rejects import SCHEMA as REJECTS
from sidflow.readers.rejects import id_problem, sift
from sidflow.readers.tables import Records, database, literal, open_records
from sidflow.storage import store
from sidflow.storage.records import Reading

MAX_FIELD_LENGTH = 10_000
REPEATED = "repeated with other values"


def _attributes(records: Records, key: str, key_sql: str, mapping: dict[str, str]) -> dict[str, str]:
    renamed = {name: sql for name, column in mapping.items() if name not in FIELDS and (sql := records.find(column))}
    taken = {key_sql, *renamed.values()}
    names = {re.sub(r"\W+", "_", name.casefold()).strip("_"): sql for name, sql in records.columns if sql not in taken}
    return {name: sql for name, sql in (names | renamed).items() if name and name != key}


def _read_file(source: str, key: str, inputs: Inputs, draft: str, rejects: str, part: int) -> Reading:
    reading = Reading(source=source)
    with open_records(source, {key, inputs.columns.get(key, key)}, inputs.encoding) as records:
        key_sql = records.required(key, inputs.columns)
        attributes = _attributes(records, key, key_sql, inputs.columns)
        reading.mapped = [key, *attributes]
        names = ", ".join(map(literal, attributes))
        values = ", ".join(f"left({sql}, {MAX_FIELD_LENGTH})" for sql in attributes.values())
        query = f"""
            SELECT {key_sql} AS id, {part} AS part, row, map([{names}]::VARCHAR[], [{values}]::VARCHAR[]) AS attributes,
                CASE WHEN broken THEN 'not valid JSON' WHEN id IS NULL THEN 'no {key}'
                {id_problem("id", key)} END AS reason,
                id AS value
            FROM records"""
        layout = pa.schema(
            {"id": pa.string(), "part": pa.int32(), "row": pa.int64(), "attributes": pa.map_(pa.string(), pa.string())}
        )
        store.write_parquet(store.part_file(draft, part), layout, sift(records, query, reading, rejects, part))
    return reading


def read_snapshot(sources: Sequence[str], key: str, folder: str, inputs: Inputs) -> list[Reading]:
    """Write the tables `rows`, in order of id, and `rejects`. An id keeps its first row; a later one that differs
    is rejected. Users' attributes stay together in a `profile` map, so that their names never reach Spark SQL."""
    with tempfile.TemporaryDirectory() as draft, database() as connection:
        readings = [_read_file(source, key, inputs, draft, f"{folder}/rejects", n) for n, source in enumerate(sources)]
        connection.execute(f"""
            CREATE VIEW numbered AS SELECT *, row_number() OVER same AS turn, first(attributes) OVER same AS kept
            FROM read_parquet({literal(draft + "/*.parquet")}) WINDOW same AS (PARTITION BY id ORDER BY part, row)""")
        repeats = connection.execute(
            "SELECT part, row, id, attributes != kept FROM numbered WHERE turn > 1 ORDER BY 1, 2"
        )
        refused = []
        for part, row, value, differs in repeats.fetchall():
            reading, reason = readings[part], f"{key} {REPEATED}"
            reading.rows, reading.ignored = reading.rows - 1, reading.ignored + (not differs)
            if differs:
                reading.rejected[reason] = reading.rejected.get(reason, 0) + 1
                reading.examples.setdefault(reason, f"row {row}: {value!r}")
                refused.append({"file": reading.source, "row": row, "reason": reason, "value": value})
        store.write_table(f"{folder}/rejects", pa.Table.from_pylist(refused, REJECTS), len(sources))

        names = list(dict.fromkeys(name for reading in readings for name in reading.mapped[1:]))
        columns = (
            {name: f"attributes[{literal(name)}]" for name in names}
            if key == Columns.ITEM
            else {"profile": "attributes"}
        )
        query = f"SELECT {', '.join(['id', *columns.values()])} FROM numbered WHERE turn = 1 ORDER BY id"
        batches = connection.sql(query).to_arrow_reader(100_000)
        layout = pa.schema(zip([key, *columns], batches.schema.types, strict=True))
        chunks = (pa.table(batch.columns, layout) for batch in batches)
        store.write_parquet(store.part_file(f"{folder}/rows", 0), layout, chunks)
    return readings
