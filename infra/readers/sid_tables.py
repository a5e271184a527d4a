"""A table of semantic IDs, ours or another tool's."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.config import absolute
from sidflow.lib.arrays import group_numbers, to_lists
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError, some
from sidflow.lib.sids.parsing import Parsed, code_matrix, parse_ids
from sidflow.lib.sids.scheme import SIZES_KEY
from sidflow.readers import files, formats, text
from sidflow.storage import store

ID_COLUMNS = ("tokens", "sid", "semantic_id", "codes")
SFT_TABLE, SFT_RELEASE = "sids.parquet", "release.json"  # in the folder of `export sft`


def _read(source: str, spelt: bool) -> pa.Table:
    """Of a Parquet file, only what gives the tokens if `spelt`, and otherwise the codes."""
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
            if spelt and "tokens" in names:
                return file.read([name for name in names if name in (Columns.ITEM, "tokens", "generation")])
            unneeded = {"embedding", "tokens"} if {"codes", "sid"} <= set(names) else {"embedding"}
            return file.read([name for name in names if name not in unneeded])
    from sidflow.readers.tables import open_records

    with open_records(source, {Columns.ITEM, *ID_COLUMNS}) as records:
        wanted = Columns.ITEM, "title", "generation", *ID_COLUMNS
        found = {name: sql for name in wanted if (sql := records.find(name))}
        columns = found if set(found) & set(ID_COLUMNS) else dict(records.columns)
        table = records.database.sql(f"SELECT {', '.join(columns.values()) or 'NULL'} FROM records").to_arrow_table()
        records.refuse_malformed()
        return table.rename_columns(list(columns) or [""])


def _read_all(location: str, spelt: bool) -> tuple[pa.Table, list[str]]:
    """The table, and which of ID_COLUMNS it has."""
    try:
        table = pa.concat_tables(_read(source, spelt) for source in files.find_files([location])).combine_chunks()
    except InputError:
        raise
    except (ValueError, EOFError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {location}: {error}") from None
    names = [name for name in ID_COLUMNS if name in table.column_names]
    if not names or not len(table):
        found = f"Its columns are {some(table.column_names, 40)}, and it has {len(table):,} rows."
        raise InputError(f"{location} needs rows with one of the columns {', '.join(ID_COLUMNS)}. {found}")
    return table, names


def read_sid_table(location: str, sizes: Sequence[int] | None) -> tuple[Parsed, pa.Array | None]:
    """The codes, and titles or ids to show beside them."""
    table, names = _read_all(location, spelt=False)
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


class SidTokens(NamedTuple):
    item_ids: pa.Array
    tokens: pa.Array
    generation: int | None


def _token_lists(ids: pa.Array, location: str) -> pa.Array:
    if pa.types.is_string(ids.type) or pa.types.is_large_string(ids.type):
        ids = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(pc.replace_substring(ids, "><", "> <")))
    is_whole = pa.types.is_nested(ids.type) and not ids.null_count and not pc.list_flatten(ids).null_count
    if not is_whole or not pc.min(pc.list_value_length(ids)).as_py():
        raise InputError(f"Every item of {location} needs an ID that is text or a list of tokens, but some have none.")
    return ids.cast(pa.large_list(pa.string()))


def _generation(table: pa.Table, location: str, stated: bytes | None) -> int | None:
    found = set(map(str, pc.unique(table["generation"]).to_pylist())) if "generation" in table.column_names else set()
    if stated:
        found.add(str(json.loads(stated)["generation"]))
    if len(found) > 1:
        raise InputError(f"{location} mixes the generations {some(sorted(found))}, whose IDs name different items.")
    return next((int(each) for each in found if each.isdecimal()), None)


def read_ids(location: str) -> SidTokens:
    """Each item's ID as the table spells it. `location` may be the folder of `export sft`."""
    location = absolute(location)
    stated = None
    if formats.suffix(location) not in formats.FORMATS and (stated := store.read_bytes(f"{location}/{SFT_RELEASE}")):
        location = f"{location}/{SFT_TABLE}"
    table, names = _read_all(location, spelt=True)
    if Columns.ITEM not in table.column_names or table[Columns.ITEM].null_count:
        raise InputError(f"Every row of {location} needs an item_id.")
    item_ids = table[Columns.ITEM].combine_chunks().cast(pa.string())
    return SidTokens(item_ids, table[names[0]].combine_chunks(), _generation(table, location, stated))


def read_sid_tokens(location: str) -> SidTokens:
    """As `read_ids`, with a list of strings for each ID."""
    table = read_ids(location)
    return table._replace(tokens=_token_lists(table.tokens, location))
