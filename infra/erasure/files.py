"""Erasing users from the files below a folder. Each file is replaced whole, and only if it has something of theirs."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc
from safetensors.numpy import load, save

from sidflow.lib.columns import Columns
from sidflow.lib.forgotten import Forgotten
from sidflow.lib.models.erasure import without_users
from sidflow.storage import store

KEYED_FILES = ("weights.safetensors", "plan.safetensors")
_CATALOG = re.compile(r"(-items-[0-9a-f]{8}/rows|/catalog|/attributes)/[^/]+$")


def _plain_dictionaries(table: pa.Table) -> pa.Table:
    """A dictionary would still hold the values of the rows that are gone, and Parquet would write them."""
    columns = [each.cast(each.type.value_type) if pa.types.is_dictionary(each.type) else each for each in table.columns]
    return pa.table(columns, table.column_names)


def _rewrite(file: str, layout: pa.Schema, change: Callable[[pa.Table], pa.Table]) -> None:
    store.write_parquet(file, layout, (_plain_dictionaries(change(piece.read())) for piece in store.file_pieces(file)))


def _with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


def _erase_rows(file: str, layout: pa.Schema, users: Forgotten) -> int:
    def without_rows(table: pa.Table) -> pa.Table:
        return table.filter(~users.has(table[Columns.USER]))

    def without_cells(table: pa.Table) -> pa.Table:
        return _with_column(table, Columns.USER, pc.if_else(users.has(table[Columns.USER]), None, table[Columns.USER]))

    found = sum(int(users.has(piece.read([Columns.USER])[Columns.USER]).sum()) for piece in store.file_pieces(file))
    if found:  # an item must outlive its seller: it has an ID, and other tables have rows for it
        _rewrite(file, layout, without_cells if _CATALOG.search(file) else without_rows)
    return found


def _empty_rejects(file: str, layout: pa.Schema) -> int:
    """Everyone's: nothing says whose a damaged line is."""
    found = sum(len(piece.read(["value"]).drop_null()) for piece in store.file_pieces(file))
    if found:
        _rewrite(file, layout, lambda table: _with_column(table, "value", pa.nulls(len(table), pa.string())))
    return found


def _erase_keys(file: str, users: Forgotten) -> int:
    tensors, found = without_users(load(store.read_bytes(file) or b""), users.has_keys)
    if found:
        store.write_bytes(file, save(tensors))
    return found


def erase_file(file: str, users: Forgotten) -> int:
    """Returns the rows that it removed or emptied."""
    path = PurePosixPath(file)
    if path.name in KEYED_FILES:
        return _erase_keys(file, users)
    if path.suffix != ".parquet":
        return 0
    with store.open_parquet(file) as parquet:
        layout = parquet.schema_arrow
    if Columns.USER in layout.names:
        return _erase_rows(file, layout, users)
    return _empty_rejects(file, layout) if path.parent.name == "rejects" else 0


def erase_folder(folder: str, users: Forgotten) -> dict[str, int]:
    """The rows removed from each file that had any, by its path within the folder."""
    counts = {file[len(folder) + 1 :]: erase_file(file, users) for file in store.children(folder, recursive=True)}
    return {name: count for name, count in counts.items() if count}
