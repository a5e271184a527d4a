"""Write SID tables for other programs: Parquet, CSV, or the `.index.json` of generative recommenders."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.sids.changes import changes
from sidflow.lib.spreadsheets import escaped
from sidflow.storage import store
from sidflow.storage.records import Release
from sidflow.storage.workspace import Workspace

Writer = Callable[[str, pa.Schema, Iterable[pa.Table]], int]


def _cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), " ")
    return escaped(column) if column.type in (pa.string(), pa.large_string()) else column


def _flat(table: pa.Table) -> pa.Table:
    return pa.table(list(map(_cells, table.columns)), table.column_names)


def _write_csv(location: str, layout: pa.Schema, chunks: Iterable[pa.Table]) -> int:
    from pyarrow.csv import CSVWriter

    rows = 0
    with store.replacing(location) as path, CSVWriter(path, _flat(layout.empty_table()).schema) as writer:
        for chunk in chunks:
            writer.write_table(_flat(chunk))
            rows += len(chunk)
    return rows


def _write_index(location: str, _: pa.Schema, chunks: Iterable[pa.Table]) -> int:
    rows = 0
    with store.replacing(location) as path, open(path, "w", encoding="utf-8") as file:
        file.write("{")
        for chunk in filter(len, chunks):
            index = dict(zip(chunk[Columns.ITEM].to_pylist(), chunk["tokens"].to_pylist(), strict=True))
            if rows:
                file.write(", ")
            file.write(json.dumps(index, ensure_ascii=False)[1:-1])
            rows += len(chunk)
        file.write("}\n")
    return rows


def sid_writer(location: str) -> Writer:
    writers: dict[str, Writer] = {".parquet": store.write_parquet, ".csv": _write_csv, ".json": _write_index}
    if (suffix := Path(location).suffix.lower()) not in writers:
        raise InputError(f"Cannot tell the format of {location}. Its name must end in .parquet, .csv or .index.json.")
    if Path(location).is_dir():
        raise InputError(f"{location} is a folder. Name a file.")
    return writers[suffix]


def read_titles(workspace: Workspace, release: Release, item_ids: pa.Array) -> pa.ChunkedArray:
    """Null for an item that has none, or that the release lacks."""
    shown = store.read_table(workspace.at(release.vectors, "rows"), [Columns.ITEM, "title"])
    titles = pc.if_else(pc.equal(shown["title"], shown[Columns.ITEM]), None, shown["title"])
    return titles.take(pc.index_in(item_ids, shown[Columns.ITEM].combine_chunks()))


def export_sids(
    workspace: Workspace, release: Release, location: str, since: Release | None = None, titles: bool = False
) -> int:
    """With `since`, only the items that were added, retired or moved. Returns the rows written."""
    write = sid_writer(location)
    source = workspace.at(release.ids.folder, "sids")
    if titles and write is _write_index:
        raise InputError("An .index.json has no room for titles. Name a .parquet or a .csv file.")
    if since is None and not titles:
        return write(location, store.schema(source), (piece.read() for piece in store.pieces(source)))
    table = store.read_table(source)
    if since:
        old = store.read_table(workspace.at(since.ids.folder, "sids"), [Columns.ITEM, "sid"])
        table = changes(old, table).filter(pc.field("change") != "same")
    if titles:
        table = table.append_column("title", read_titles(workspace, release, table[Columns.ITEM]))
    return write(location, table.schema, [table])
