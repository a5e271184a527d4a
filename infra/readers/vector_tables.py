"""Vectors in a table that cannot be streamed as it is, copied to Parquet that can: CSV, JSON Lines and Spark ML."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError, some
from sidflow.readers.tables import Records, open_records
from sidflow.storage import store

ROWS_AT_ONCE = 4096
_SPARK_FIELDS = {"type", "size", "indices", "values"}
_LAYOUT = pa.schema({Columns.ITEM: pa.string(), "embedding": pa.list_(pa.float64())})


def no_column(source: str, name: str, columns: Mapping[str, str], found: list[str]) -> InputError:
    return InputError(
        f"{source} has no column {columns.get(name, name)!r}. Its columns are {some(found, 40)}. "
        f"Name the right one with --column {name}=COLUMN."
    )


def is_spark_vector(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind)) and {field.name for field in kind} == _SPARK_FIELDS


def _dense(vectors: pa.StructArray, source: str) -> pa.Array:
    """Spark stores each vector as dense (type 1) or sparse (type 0), whichever is shorter."""
    values = pc.struct_field(vectors, "values")
    if not pc.any(pc.equal(pc.struct_field(vectors, "type"), 0)).as_py():
        return values
    rows = []
    for vector in vectors.to_pylist():
        if vector is None:
            raise InputError(f"{source} has a row with no vector.")
        row = np.array(vector["values"], np.float64)
        if vector["type"] == 0:
            row = np.zeros(vector["size"])
            row[vector["indices"]] = vector["values"]
        rows.append(row)
    return pa.array(rows)


def copy_spark_vectors(source: str, target: str, id_column: str | None, vector_column: str) -> None:
    with store.open_parquet(source) as file:
        ids = {Columns.ITEM: id_column} if id_column else {}
        layout = pa.schema(
            [*((ours, file.schema_arrow.field(name).type) for ours, name in ids.items()), _LAYOUT.field("embedding")]
        )
        batches = file.iter_batches(ROWS_AT_ONCE, columns=[*ids.values(), vector_column])
        chunks = (
            pa.table([*(batch[name] for name in ids.values()), _dense(batch[vector_column], source)], layout.names)
            for batch in batches
        )
        store.write_parquet(target, layout, chunks)


def _numbered_columns(records: Records) -> list[str]:
    """The SQL of columns such as `e0`, `e1`, ..., in order, if the file has one such series."""
    series: dict[str, dict[int, str]] = {}
    for name, sql in records.columns:
        if match := re.fullmatch(r"(.*?)(\d+)", name):
            series.setdefault(match[1], {})[int(match[2])] = sql
    whole = [each for each in series.values() if len(each) > 1 and max(each) - min(each) == len(each) - 1]
    return [sql for _, sql in sorted(whole[0].items())] if len(whole) == 1 else []


def _vector_sql(records: Records, columns: Mapping[str, str]) -> str:
    """A list of the numbers as text."""
    sql = records.mapped("embedding", columns)
    names = [name for name, _ in records.columns]
    # pandas names columns 0, 1, ...; any other line of numbers is a vector.
    numbers = [name for name in names if re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", name)]
    if sql is None and numbers and not records.mapped(Columns.ITEM, columns) and numbers[:2] != ["0", "1"]:
        raise InputError(f"{records.source} needs a header, such as item_id,e0,e1,e2.")
    if sql is None and "embedding" not in columns:
        if numbered := _numbered_columns(records):
            return f"[{', '.join(numbered)}]"
        if len(records.lists) == 1:
            sql = records.find(next(iter(records.lists)))
    if sql is None:
        raise no_column(records.source, "embedding", columns, names)
    # JSON, and what NumPy and Postgres print.
    return rf"regexp_split_to_array(trim({sql}, '[]{{}}() ' || chr(10)), '\s*[,;|]\s*|\s+')"


def _text_chunks(records: Records, columns: Mapping[str, str], with_ids: bool) -> Iterator[pa.Table]:
    vector = _vector_sql(records, columns)
    ids = records.required(Columns.ITEM, columns) if with_ids else "NULL::VARCHAR"
    query = f"""
        SELECT item_id, embedding, row, coalesce(list_count(embedding) = len(embedding), false) AS whole
        FROM (SELECT {ids} AS item_id, try_cast({vector} AS DOUBLE[]) AS embedding, row FROM records)"""
    for batch in records.database.sql(query).to_arrow_reader(ROWS_AT_ONCE):
        if len(faulty := batch.filter(pc.invert(batch["whole"]))):
            raise InputError(
                f"Row {faulty['row'][0]} of {records.source} has no vector, or one that is not all numbers."
            )
        yield pa.table(batch.columns[:2], _LAYOUT.names)
    records.refuse_malformed()


def copy_text_vectors(source: str, target: str, columns: Mapping[str, str], with_ids: bool) -> None:
    wanted = {each for name in _LAYOUT.names for each in (name, columns.get(name, name))}
    with open_records(source, wanted) as records:
        store.write_parquet(target, _LAYOUT, _text_chunks(records, columns, with_ids))
