"""A CSV, JSON Lines or Parquet file as a DuckDB view whose every field is text.

The view `records` has `row` (from 1), `broken` and the fields. No name or value of the user's enters SQL except
through `literal`.
"""

import csv
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import duckdb
import pyarrow as pa

from sidflow.lib.errors import InputError, some
from sidflow.readers import files

MAX_LINE_BYTES = 2 << 20
HEADER_WITHIN = 50  # lines
DELIMITERS = ",\t;|"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "") + "'"


def plain(name: str) -> str:
    """`Item ID`, `itemId` and `item_id` name one column."""
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass
class Records:
    source: str
    format: str
    database: duckdb.DuckDBPyConnection
    columns: list[tuple[str, str]] = field(default_factory=list)  # each one's name, and the SQL for its value
    floats: set[str] = field(default_factory=set)  # the SQL of Parquet columns that hold floats
    notes: list[str] = field(default_factory=list)

    def find(self, name: str) -> str | None:
        """The SQL for a column or a dotted path."""
        found = [sql for column, sql in self.columns if column == name]
        found = found or [sql for column, sql in self.columns if plain(column) == plain(name)]
        if len(found) > 1 and self.format != "json":
            raise InputError(f"{self.source} has {len(found)} columns named {name!r}. Rename all but one.")
        return f"coalesce({', '.join(found)})" if len(found) > 1 else found[0] if found else None

    def mapped(self, name: str, mapping: Mapping[str, str]) -> str | None:
        return (self.find(mapping[name]) if name in mapping else None) or self.find(name)

    def identifier(self, name: str, mapping: Mapping[str, str]) -> str | None:
        sql = self.mapped(name, mapping)
        if sql in self.floats:
            raise InputError(f"{self.source} holds {name} as floats, which lose digits. Save it as text or integers.")
        return sql

    def required(self, name: str, mapping: Mapping[str, str]) -> str:
        sql = self.identifier(name, mapping)
        if not self.columns:
            raise InputError(f"{self.source} is empty, or is not {self.format.upper()}.")
        if sql is None:
            raise InputError(
                f"{self.source} has no column {mapping.get(name, name)!r}. Its columns are "
                f"{some((column for column, _ in self.columns), 40)}. Name the right one with --column {name}=COLUMN."
            )
        return sql

    def stream(self, query: str) -> Iterator[pa.Table]:
        """The result in file order, in pieces."""
        for batch in self.database.sql(query).to_arrow_reader(250_000):
            yield pa.Table.from_batches([batch])

    def malformed(self) -> list[tuple[int, str, str]]:
        """Line, reason and text of the CSV lines that the reader could not split. Ask after reading."""
        if self.format != "csv":
            return []
        query = (
            "SELECT line, min(lower(error_type::VARCHAR)), min(csv_line) FROM reject_errors GROUP BY line ORDER BY line"
        )
        lines = [row for row in self.database.execute(query).fetchall() if row[2].strip(DELIMITERS + ' \n"')]
        for line, reason, text in lines:
            if reason.startswith("line size"):
                raise InputError(f"Line {line} of {self.source} is longer than the limit, {MAX_LINE_BYTES:,} bytes.")
            if "quote" in reason and "\n" in text.strip():
                raise InputError(f"A quote in line {line} of {self.source} never closes, and hides later lines.")
        return [(line, f"malformed line ({reason})", text.strip()) for line, reason, text in lines]


def _header(path: Path, wanted: set[str]) -> tuple[int, str, list[str]]:
    """The first line that names a wanted column, which passes over any title; or else the widest of the first lines."""
    with path.open(encoding="utf-8") as file:
        lines = list(islice(iter(lambda: file.readline(100_000), ""), HEADER_WITHIN))
    splits = [
        (
            number,
            delimiter,
            [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))],
        )
        for number, line in enumerate(lines, 1)
        for delimiter in DELIMITERS
    ]
    named = [split for split in splits if wanted & set(map(plain, split[2]))]
    first = [split for split in named if split[0] == named[0][0]] or splits[:20]
    return max(first, key=lambda split: sum(map(bool, split[2])), default=(0, ",", []))


def _csv(records: Records, path: Path, wanted: set[str]) -> str:
    line, delimiter, names = _header(path, wanted)
    records.columns = [(name, f"c{n}") for n, name in enumerate(names) if name]
    fields = [f"c{n}" for n in range(max(1, len(names)))]
    values = ", ".join(f"nullif(trim({name}), '') AS {name}" for name in fields)
    repeated_header = " AND ".join(f"{sql} IS NOT DISTINCT FROM {literal(name)}" for name, sql in records.columns)
    return f"""
        FROM (
            SELECT row_number() OVER () AS row, false AS broken, {values}
            FROM read_csv({literal(str(path))}, auto_detect=false, header=false, skip={line},
                delim={literal(delimiter)}, quote='"', escape='"', columns={dict.fromkeys(fields, "VARCHAR")},
                store_rejects=true, max_line_size={MAX_LINE_BYTES})
        ) WHERE coalesce({", ".join(fields)}) IS NOT NULL AND NOT ({repeated_header or "false"})"""


def _json_paths(structure: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(structure, dict):
        for key, value in structure.items():
            yield from _json_paths(value, (*path, key))
    elif path:
        yield path


def _json(records: Records, path: Path, _: set[str]) -> str:
    import json

    with path.open(encoding="utf-8") as file:
        layout = (
            "format='array'"
            if file.read(4096).lstrip().startswith("[")
            else "format='newline_delimited', ignore_errors=true"
        )
    objects = f"read_json_objects({literal(str(path))}, {layout}, maximum_object_size={8 * MAX_LINE_BYTES})"
    shapes = records.database.execute(f"SELECT DISTINCT json_structure(json) FROM {objects} WHERE json IS NOT NULL")
    for keys in sorted({keys for (shape,) in shapes.fetchall() for keys in _json_paths(json.loads(shape))}):
        pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
        records.columns.append((".".join(keys), f"nullif(json->>{literal(pointer)}, '')"))
    return f"SELECT row_number() OVER () AS row, json IS NULL AS broken, json FROM {objects}"


def _parquet(records: Records, path: Path, _: set[str]) -> str:
    def add(name: str, sql: str, kind: duckdb.sqltypes.DuckDBPyType) -> None:
        if kind.id == "struct":
            for child, child_kind in kind.children:
                assert isinstance(child_kind, duckdb.sqltypes.DuckDBPyType)
                add(f"{name}.{child}", f"struct_extract({sql}, {literal(child)})", child_kind)
            return
        records.columns.append((name, f"nullif({sql}::VARCHAR, '')"))
        if kind.id in ("float", "double"):
            records.floats.add(records.columns[-1][1])

    relation = records.database.read_parquet(str(path), hive_partitioning=False)
    fields = [f"c{n}" for n in range(len(relation.columns))]
    for name, sql, kind in zip(relation.columns, fields, relation.types, strict=True):
        add(name, sql, kind)
    table = f"read_parquet({literal(str(path))}, hive_partitioning=false) AS file({', '.join(fields)})"
    return f"SELECT row_number() OVER () AS row, false AS broken, * FROM {table}"


@contextmanager
def database() -> Iterator[duckdb.DuckDBPyConnection]:
    """An embedded database with bounded memory, that fetches no extension."""
    with tempfile.TemporaryDirectory() as spill:
        settings = {"memory_limit": "1GB", "temp_directory": spill, "autoinstall_known_extensions": False}
        with duckdb.connect(config=settings) as connection:  # type: ignore[arg-type]
            yield connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")


@contextmanager
def open_records(source: str, wanted: set[str], encoding: str | None = None) -> Iterator[Records]:
    """`wanted` holds names of which the header has at least one."""
    kind = files.FORMATS.get(files.suffix(source))
    if kind is None:
        raise InputError(f"Cannot tell the format of {source}. Its name must end in {', '.join(files.FORMATS)}.")
    with tempfile.TemporaryDirectory() as folder, database() as connection:
        records, path = Records(source, kind, connection), Path(folder, "input")
        if (read_as := files.fetch(source, path, encoding, text=kind != "parquet")) not in ("utf-8", "ascii"):
            records.notes.append(f"was read in the encoding {read_as}")
        try:
            reader = {"csv": _csv, "json": _json, "parquet": _parquet}[kind]
            connection.execute(f"CREATE VIEW records AS {reader(records, path, set(map(plain, wanted)))}")
            yield records
        except (duckdb.Error, csv.Error, pa.ArrowInvalid) as error:
            cause = str(error).splitlines()[0].replace(str(path), source)
            raise InputError(f"Cannot read {source}: {cause}") from None
