"""A table of semantic IDs, ours or another tool's."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import group_numbers, to_lists
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError, some
from sidflow.lib.sids.parsing import Parsed, code_matrix, parse_ids
from sidflow.lib.sids.scheme import SIZES_KEY
from sidflow.readers import files, formats, text
from sidflow.storage import store

ID_COLUMNS = ("tokens", "sid", "semantic_id", "codes")


def _read(source: str) -> pa.Table:
    kind = formats.suffix(source)
    if kind == ".npy":
        with store.fetched(source) as path:
            codes = np.load(path, allow_pickle=False)
        if codes.ndim != 2 or codes.dtype.kind not in "iu":
            raise InputError(f"{source} must hold integer codes, a row an item, not {codes.dtype} {codes.shape}.")
        return pa.table({"codes": to_lists(codes)})
    if kind == ".json":
        with tempfile.TemporaryDirectory() as folder:
            text.fetch_text(source, Path(folder, "ids"))
            index = json.loads(Path(folder, "ids").read_bytes())
        if not isinstance(index, dict):
            raise InputError(f"{source} must map each item id to its tokens.")
        return pa.table({Columns.ITEM: list(index), "tokens": list(index.values())})
    if formats.FORMATS.get(kind) == "parquet":
        with store.open_parquet(source) as file:
            names = file.schema_arrow.names
            unneeded = {"embedding", "tokens"} if {"codes", "sid"} <= set(names) else {"embedding"}
            return file.read([name for name in names if name not in unneeded])
    from sidflow.readers.tables import open_records

    with open_records(source, {Columns.ITEM, *ID_COLUMNS}) as records:
        found = {name: sql for name in (Columns.ITEM, "title", *ID_COLUMNS) if (sql := records.find(name))}
        columns = found if set(found) & set(ID_COLUMNS) else dict(records.columns)
        table = records.database.sql(f"SELECT {', '.join(columns.values()) or 'NULL'} FROM records").to_arrow_table()
        for line, reason, _ in records.malformed():
            raise InputError(f"Line {line} of {source} is a {reason}.")
        return table.rename_columns(list(columns) or [""])


def read_sid_table(location: str, sizes: Sequence[int] | None) -> tuple[Parsed, pa.Array | None]:
    """The codes, and titles or ids to show beside them."""
    try:
        table = pa.concat_tables(_read(source) for source in files.find_files([location])).combine_chunks()
    except InputError:
        raise
    except (ValueError, EOFError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {location}: {error}") from None
    names = [name for name in ID_COLUMNS if name in table.column_names]
    if not names or not len(table):
        found = f"Its columns are {some(table.column_names, 40)}, and it has {len(table):,} rows."
        raise InputError(f"{location} needs rows with one of the columns {', '.join(ID_COLUMNS)}. {found}")
    stated = (table.schema.metadata or {}).get(SIZES_KEY)
    sizes = sizes or (stated and [int(size) for size in stated.split(b",")])
    parsed = parse_ids(
        table[names[-1]].chunk(0), sizes or None, may_end_with_separator=len(names) == 1 or "codes" not in names
    )
    if "sid" in names:
        parsed = parsed._replace(distinct_ids=pc.count_distinct(table["sid"]).as_py())
    elif len(names) > 1:
        parsed = parsed._replace(distinct_ids=len(np.unique(group_numbers(code_matrix(table[names[0]].chunk(0))))))
    return parsed, next((table[name] for name in ("title", Columns.ITEM) if name in table.column_names), None)
