"""A CSV, JSON Lines, Parquet or spreadsheet file as a DuckDB view whose every field is text.

The view `records` has `row` (from 1), `broken` and the fields. No name or value of the user's enters SQL except
through `literal`.
"""

import csv
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import pyarrow as pa

from sidflow.config import Inputs
from sidflow.lib.errors import InputError, some
from sidflow.lib.spreadsheets import ESCAPED
from sidflow.readers import formats, quotes, text, totals
from sidflow.readers.headers import DELIMITERS, find_header, looks_like_a_row, plain

MAX_LINE_BYTES = 2 << 20
MAX_JSON_BYTES = 16 << 20
_OUR_EXPORT = {"item_id", "codes", "tokens", "sid"}  # its columns


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "") + "'"


def trimmed(sql: str) -> str:
    """Without spaces around it, and NULL if empty. DuckDB's `trim` is slow, and most values need none."""
    is_clean = f"strlen({sql}) = length({sql}) AND {sql} >= '!' AND NOT suffix({sql}, ' ')"
    return f"if({is_clean}, {sql}, nullif(trim({sql}), ''))"


def plain_spaces(sql: str) -> str:
    """With spaces for the no-break ones that web pages and spreadsheets put in text."""
    return f"replace(replace({sql}, chr(160), ' '), chr(8239), ' ')"


class MissingColumnError(InputError):
    """So that a caller who knows the table can add advice."""


@dataclass
class Records:
    source: str
    format: str
    database: duckdb.DuckDBPyConnection
    columns: list[tuple[str, str]] = field(default_factory=list)  # each one's name, and the SQL for its value
    floats: set[str] = field(default_factory=set)  # the SQL of Parquet columns that hold floats
    decimals: set[str] = field(default_factory=set)  # and of those that hold decimals
    lists: dict[str, str] = field(default_factory=dict)  # the columns that hold lists, with the SQL for them as JSON
    partitions: set[str] = field(default_factory=set)  # the columns that its folders give
    exploded: str | None = None  # the list whose elements have a row each, as `element`
    view: str = ""  # the SQL of `records`
    path: Path | None = None  # of the local copy
    notes: list[str] = field(default_factory=list)
    names_are_values: bool = False  # it seems to have no header, so no message may quote its columns

    def find(self, name: str) -> str | None:
        """The SQL for a column or a dotted path."""
        found = [sql for column, sql in self.columns if column == name]
        found = found or [sql for column, sql in self.columns if plain(column) == plain(name)]
        if len(found) > 1 and self.format != "json":
            raise InputError(f"{self.source} has {len(found)} columns named {name!r}. Rename all but one.")
        if len(found) > 1:
            return f"coalesce({', '.join(found)})"
        return found[0] if found else None

    def mapped(self, name: str, mapping: Mapping[str, str]) -> str | None:
        return (self.find(mapping[name]) if name in mapping else None) or self.find(name)

    def identifier(self, name: str, mapping: Mapping[str, str]) -> str | None:
        sql = self.mapped(name, mapping)
        if sql in self.floats:
            raise InputError(f"{self.source} holds {name} as floats, which lose digits. Save it as text or integers.")
        if sql in self.decimals:  # warehouses type a whole number as decimal(38, 10)
            return rf"regexp_replace({sql}, '\.0+$', '')"
        return sql

    def required(self, name: str, mapping: Mapping[str, str]) -> str:
        sql = self.identifier(name, mapping)
        if not self.columns:
            raise InputError(f"{self.source} is empty, or is not {self.format.upper()}.")
        if sql is None:
            found = f"Its columns are {some((column for column, _ in self.columns), 40)}."
            if self.names_are_values:
                found = "It starts with what looks like a row of values."
            raise MissingColumnError(
                f"{self.source} has no column {mapping.get(name, name)!r}. {found} "
                f"Name the right one with --column {name}=COLUMN."
            )
        return sql

    def any(self, condition: str) -> bool:
        return bool(self.database.execute(f"SELECT 1 FROM records WHERE {condition} LIMIT 1").fetchall())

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
        filler = "".join(DELIMITERS) + ' \n"'
        lines = [row for row in self.database.execute(query).fetchall() if row[2].strip(filler)]
        for line, reason, content in lines:
            if reason.startswith("line size"):
                raise text.too_long(self.source, line, MAX_LINE_BYTES)
            if "quote" in reason and "\n" in content.strip():
                raise InputError(f"A quote in line {line} of {self.source} never closes, and hides later lines.")
        return [(line, f"malformed line ({reason})", content.strip()) for line, reason, content in lines]

    def refuse_malformed(self) -> None:
        """For a file of which no row may be lost. Call it after reading."""
        if lines := self.malformed():
            line, reason, _ = lines[0]
            raise InputError(f"Line {line} of {self.source} is a {reason}.")


def _is_json_list(value: str) -> bool:
    try:
        return value.startswith("[") and isinstance(json.loads(value), list)
    except ValueError, RecursionError:
        return False


def _csv(records: Records, path: Path, wanted: set[str], stated_names: list[str], quoting: str | None) -> str:
    text.check_line_lengths(path, records.source, MAX_LINE_BYTES)
    line, delimiter, names, sample = find_header(path, wanted, stated_names)
    records.notes += quotes.settle(path, records.source, delimiter, len(names), quoting, MAX_LINE_BYTES)
    records.columns = [(name, f"c{n}") for n, name in enumerate(names) if name]
    records.names_are_values = looks_like_a_row(names, sample)
    if set(names) >= _OUR_EXPORT:
        records.columns = [(name, rf"regexp_replace({sql}, {literal(ESCAPED)}, '\1')") for name, sql in records.columns]
    for n, name in enumerate(names):  # warehouses export a list as JSON text
        if name and any(_is_json_list(row[n]) for row in sample if n < len(row)):
            as_list = f"try_cast(if(prefix(c{n}, '['), c{n}, NULL) AS JSON)"
            records.lists[name] = f"coalesce({as_list}, to_json(c{n}))"
    fields = [f"c{n}" for n in range(max(1, len(names)))]
    values = ", ".join(f"{trimmed(name)} AS {name}" for name in fields)
    repeated_header = " AND ".join(f"{sql} IS NOT DISTINCT FROM {literal(name)}" for name, sql in records.columns)
    view = f"""
        FROM (
            SELECT row_number() OVER () AS row, false AS broken, {values}
            FROM read_csv({literal(str(path))}, auto_detect=false, header=false, skip={line},
                delim={literal(delimiter)}, quote='"', escape='"', columns={dict.fromkeys(fields, "VARCHAR")},
                store_rejects=true, max_line_size={MAX_LINE_BYTES})
        ) WHERE coalesce({", ".join(fields)}) IS NOT NULL AND NOT ({repeated_header or "false"})"""
    if row := totals.total_row(records.database, view, path, delimiter, names, wanted):
        records.notes.append("ends with a row of totals, which was passed over")
        return f"{view} AND row != {row}"
    return view


def json_pointer(keys: tuple[str, ...]) -> str:
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys))


def json_paths(structure: object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], bool]]:
    """The keys that lead to each value, and whether it is a list."""
    if isinstance(structure, dict):
        for key, value in structure.items():
            yield from json_paths(value, (*path, key))
    elif path:
        yield path, isinstance(structure, list)


def _json(records: Records, path: Path) -> str:
    with path.open(encoding="utf-8") as file:
        is_array = file.read(4096).lstrip().startswith("[")
    if not is_array:
        text.check_line_lengths(path, records.source, MAX_JSON_BYTES)
    layout = "format='array'" if is_array else "format='newline_delimited', ignore_errors=true"
    objects = f"read_json_objects({literal(str(path))}, {layout}, maximum_object_size={MAX_JSON_BYTES})"
    shapes = records.database.execute(f"SELECT DISTINCT json_structure(json) FROM {objects} WHERE json IS NOT NULL")
    paths = {path for (shape,) in shapes.fetchall() for path in json_paths(json.loads(shape))}
    for keys in sorted({keys for keys, _ in paths}):
        records.columns.append((".".join(keys), f"nullif(json->>{json_pointer(keys)}, '')"))
        if (keys, True) in paths:
            records.lists[".".join(keys)] = f"(json->{json_pointer(keys)})"
    return f"SELECT row_number() OVER () AS row, json IS NULL AS broken, json FROM {objects}"


def _with_text_for_bytes(kind: duckdb.sqltypes.DuckDBPyType, sql: str) -> str:
    """Hive, Impala and older Spark write strings as bare bytes. Bytes that are not text stay escaped."""
    if kind.id == "blob":
        return f"coalesce(try(decode({sql})), {sql}::VARCHAR)"
    if kind.id == "list" and str(kind) == "BLOB[]":
        return f"list_transform({sql}, lambda each: coalesce(try(decode(each)), each::VARCHAR))"
    return sql


def _parquet(records: Records, path: Path) -> str:
    def add(name: str, sql: str, kind: duckdb.sqltypes.DuckDBPyType) -> None:
        if kind.id == "struct":
            for child, child_kind in kind.children:
                assert isinstance(child_kind, duckdb.sqltypes.DuckDBPyType)
                add(f"{name}.{child}", f"struct_extract({sql}, {literal(child)})", child_kind)
            return
        sql = _with_text_for_bytes(kind, sql)
        value = f"nullif({sql}::VARCHAR, '')"
        records.columns.append((name, value))
        if kind.id in ("float", "double"):
            records.floats.add(value)
        elif kind.id == "decimal":
            records.decimals.add(value)
        elif kind.id in ("list", "array"):
            records.lists[name] = f"to_json({sql})"
        elif kind.id == "map":
            records.lists[name] = f"to_json(map_entries({sql}))"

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


def _format(source: str) -> str:
    suffix = formats.suffix(source)
    if kind := (formats.FORMATS | formats.NAMED_FORMATS).get(suffix):
        return kind
    # Hive and Firehose give their files no suffix.
    start = text.head(source, 4096)
    if start.startswith(b"PAR1"):
        return "parquet"
    if start.lstrip().startswith(b"{"):
        return "json"
    if suffix in ("", ".log") and b"\0" not in start:
        return "csv"
    cure = "Unpack it first." if suffix in (".zip", ".tar", ".tgz", ".7z", ".rar", ".xz") else ""
    names = ", ".join(formats.FORMATS | formats.NAMED_FORMATS)
    raise InputError(f"Cannot tell the format of {source}. {cure or f'Its name must end in {names}.'}")


def _view(records: Records, path: Path, wanted: set[str], inputs: Inputs, table: str) -> str:
    if records.format in ("parquet", "sheet"):
        text.fetch_bytes(records.source, path)
    elif (encoding := text.fetch_text(records.source, path, inputs.encoding)) not in ("utf-8", "ascii"):
        records.notes.append(f"was read in the encoding {encoding}")
    if records.format == "parquet":
        return _parquet(records, path)
    if records.format == "json":
        return _json(records, path)
    quoting = inputs.quotes
    if records.format == "sheet":
        from sidflow.readers import sheets

        records.notes += sheets.to_csv(path, records.source, wanted)
        records.format = "csv"
        quoting = "doubled"
    return _csv(records, path, wanted, inputs.header_of(table), quoting)


def _add_partitions(records: Records) -> None:
    """A column in the file itself wins."""
    own = {plain(name) for name, _ in records.columns}
    for name, value in formats.partitions(records.source).items():
        if own and plain(name) not in own:
            # The name keeps the SQL of two folders with one value apart.
            sql = f"{{'value': {literal(value or '')}, 'key': {literal(name)}}}.value"
            records.columns.append((name, f"nullif({sql}, '')"))
            records.partitions.add(name)


@contextmanager
def open_records(source: str, wanted: set[str], inputs: Inputs | None = None, table: str = "") -> Iterator[Records]:
    """`wanted` holds names of which the header has at least one. `table` is the file's key in `inputs.header`."""
    wanted = {plain(part) for name in wanted for part in (name, name.partition(".")[0])}
    with tempfile.TemporaryDirectory() as folder, database() as connection:
        records = Records(source, _format(source), connection)
        path = Path(folder, "input")
        try:
            records.view = _view(records, path, wanted, inputs or Inputs(), table)
            records.path = path
            connection.execute(f"CREATE VIEW records AS {records.view}")
            _add_partitions(records)
            yield records
        except (duckdb.Error, csv.Error, pa.ArrowInvalid) as error:
            cause = str(error).splitlines()[0].replace(str(path), source)
            raise InputError(f"Cannot read {source}: {cause}") from None
