"""The catalog and the user profiles: one row an id, with any other columns as text."""

import os
import tempfile
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from sidflow.config import Inputs
from sidflow.lib.columns import Columns, attribute_name
from sidflow.readers import float_ids, formats, hints, lists, text
from sidflow.readers.events import FIELDS
from sidflow.readers.rejects import SCHEMA as REJECTS
from sidflow.readers.rejects import id_problem, sift
from sidflow.readers.tables import Records, database, literal, open_records, plain_spaces
from sidflow.storage import store
from sidflow.storage.records import Reading

MAX_FIELD_LENGTH = 10_000
REPEATED = "repeated with other values"
_NOT_JSON = "not valid JSON"
_TITLES = ("title", "name", "product_name", "product_title", "item_name", "item_title")
_LAYOUT = pa.schema(
    {"id": pa.string(), "part": pa.int32(), "row": pa.int64(), "attributes": pa.map_(pa.string(), pa.string())}
)


def table_name(key: str) -> str:
    return "items" if key == Columns.ITEM else "users"


def _attributes(records: Records, key: str, inputs: Inputs) -> dict[str, str]:
    mapping = inputs.columns
    renamed = {name: sql for name, column in mapping.items() if name not in FIELDS and (sql := records.find(column))}
    taken = {records.mapped(key, mapping), *renamed.values()}
    # `day=2026-09-01/` in the path that the user gave picks a snapshot, and says nothing of any one row.
    picked = {name for location in (*inputs.items, *inputs.users) for name in formats.partitions(f"{location}/")}
    taken |= {sql for name, sql in records.columns if name in records.partitions & picked}
    names = {attribute_name(name): sql for name, sql in records.columns if sql not in taken}
    return {name: sql for name, sql in (names | renamed).items() if name and name != key}


def _mend_ids(records: Records, file: str, key: str, reading: Reading, inputs: Inputs) -> None:
    table = f"read_parquet({literal(file)}, hive_partitioning=false)"
    ids = float_ids.mended(records.database, table, "id", key, reading, inputs.float_ids)
    if ids != "id":
        store.write_parquet(f"{file}.new", _LAYOUT, records.stream(f"SELECT * REPLACE ({ids} AS id) FROM {table}"))
        os.replace(f"{file}.new", file)


def _note_ending(records: Records, reading: Reading) -> None:
    """The gates tell by this whether the file was cut off. Ask after reading."""
    if records.format not in ("csv", "json") or not records.path or not (line := text.open_line(records.path)):
        return
    reading.ends_open = True
    if records.format == "csv":
        reading.ends_broken = any(content.endswith(line) for _, _, content in records.malformed()[-1:])
    elif _NOT_JSON in reading.rejected:
        reading.ends_broken = records.any("broken AND row = (SELECT max(row) FROM records)")


def _read_file(source: str, key: str, inputs: Inputs, draft: str, rejects: str, part: int) -> Reading:
    reading = Reading(source=source)
    with open_records(source, {key, inputs.columns.get(key, key)}, inputs, table_name(key)) as records:
        lists.expose(records, [column for name, column in inputs.columns.items() if name == key or name not in FIELDS])
        with hints.advising(records, [key], inputs.columns, table_name(key)):
            key_sql = records.required(key, inputs.columns)
        attributes = _attributes(records, key, inputs)
        reading.mapped = [key, *attributes]
        names = ", ".join(map(literal, attributes))
        values = ", ".join(f"left({plain_spaces(sql)}, {MAX_FIELD_LENGTH})" for sql in attributes.values())
        query = f"""
            SELECT {key_sql} AS id, {part} AS part, row, map([{names}]::VARCHAR[], [{values}]::VARCHAR[]) AS attributes,
                CASE WHEN broken THEN '{_NOT_JSON}' WHEN id IS NULL THEN 'no {key}'
                {id_problem("id", key)} END AS reason,
                id AS value
            FROM records"""
        file = store.part_file(draft, part)
        store.write_parquet(file, _LAYOUT, sift(records, query, reading, rejects, part))
        _note_ending(records, reading)
        _mend_ids(records, file, key, reading, inputs)
    return reading


def _is_variant(key: str, names: list[str], inputs: Inputs) -> str:
    """Shops export a row for each size or colour, with the product's title repeated or left blank."""
    if key != Columns.ITEM:
        return "false"
    if inputs.variants:
        return "true"
    compared = [name for name in _TITLES if name in names][:1] or names
    same = [
        f"(attributes[{name}] IS NULL OR attributes[{name}] IS NOT DISTINCT FROM kept[{name}])"
        for name in map(literal, compared)
    ]
    return " AND ".join(["part = first_part", *same])


def _write_order(draft: str, key: str, folder: str) -> None:
    """The ids as the files have them, so that a later feed that is just their start can be told."""
    layout = pa.schema({key: pa.string(), "part": pa.int32()})
    chunks = (piece.read(["id", "part"]).rename_columns(layout.names) for piece in store.pieces(draft))
    store.write_parquet(store.part_file(f"{folder}/order", 0), layout, chunks)


def read_snapshot(sources: Sequence[str], key: str, folder: str, inputs: Inputs) -> list[Reading]:
    """Write the tables `rows`, in order of id, `order` and `rejects`. An id keeps its first row; a later one that
    differs is a variant or is rejected. Users' attributes stay together in a `profile` map, so that their names never
    reach Spark SQL."""
    with tempfile.TemporaryDirectory() as draft, database() as connection:
        readings = [_read_file(source, key, inputs, draft, f"{folder}/rejects", n) for n, source in enumerate(sources)]
        _write_order(draft, key, folder)
        names = list(dict.fromkeys(name for reading in readings for name in reading.mapped[1:]))
        connection.execute(f"""
            CREATE VIEW numbered AS SELECT *, row_number() OVER same AS turn, first(attributes) OVER same AS kept,
                first(part) OVER same AS first_part
            FROM read_parquet({literal(draft + "/*.parquet")}) WINDOW same AS (PARTITION BY id ORDER BY part, row)""")
        repeats = connection.execute(f"""
            SELECT part, row, id, attributes != kept, {_is_variant(key, names, inputs)}
            FROM numbered WHERE turn > 1 ORDER BY 1, 2""")
        refused = []
        variants: Counter[int] = Counter()
        for part, row, value, differs, is_variant in repeats.fetchall():
            if differs and is_variant:
                variants[part] += 1
                differs = False
            reading = readings[part]
            reason = f"{key} {REPEATED}"
            reading.rows -= 1
            if not differs:
                reading.ignored += 1
            else:
                reading.rejected[reason] = reading.rejected.get(reason, 0) + 1
                reading.examples.setdefault(reason, f"row {row}")
                refused.append({"file": reading.source, "row": row, "reason": reason, "value": value})
        store.write_table(f"{folder}/rejects", pa.Table.from_pylist(refused, REJECTS), len(sources))
        for part, count in variants.items():
            readings[part].notes.append(
                f"has variant rows that repeat an id ({count:,}); each item keeps its first row"
            )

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
