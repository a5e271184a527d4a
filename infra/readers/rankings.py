"""A user's own rankings, to be scored beside our models."""

from collections import defaultdict

import pyarrow as pa

from sidflow.config import Inputs
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.text import normalize_queries
from sidflow.readers.files import find_files
from sidflow.readers.tables import Records, open_records, trimmed

Rankings = dict[tuple[str | None, str | None], list[str]]  # by user and normalised query, best first


def _order(records: Records) -> str:
    """By `rank` or `score`, where the file has one."""
    for name, direction in ("rank", "ASC"), ("score", "DESC"):
        if column := records.find(name):
            number = f"try_cast({column} AS DOUBLE)"
            unusable = f"SELECT row FROM records WHERE {number} IS NULL OR isnan({number}) LIMIT 1"
            if found := records.database.execute(unusable).fetchone():
                raise InputError(f"Row {found[0]} of {records.source} needs a {name} that is a number, such as 12.5.")
            return f"{number} {direction}, row"
    return "row"


def _select(records: Records, mapping: dict[str, str]) -> str:
    user = records.identifier(Columns.USER, mapping)
    query = records.mapped(Columns.QUERY, mapping)
    if not (user or query):
        raise InputError(f"{records.source} needs the column user_id or query, to say whom each ranking is for.")
    user, query = (f"({sql or 'NULL'})::VARCHAR" for sql in (user, query))
    keys = f"{trimmed(user)} AS user_id, {query} AS query"
    if "item_ids" in records.lists:
        return f"""SELECT {keys}, from_json({records.lists["item_ids"]}, '["VARCHAR"]') FROM records ORDER BY row"""
    item = trimmed(f"({records.required(Columns.ITEM, mapping)})::VARCHAR")
    return f"SELECT {keys}, [{item}] FROM records ORDER BY {_order(records)}"


def read_rankings(location: str, inputs: Inputs) -> Rankings:
    """A row has `user_id` or `query`, and either the list `item_ids`, or one `item_id` with its `rank` or `score`."""
    rankings: Rankings = defaultdict(list)
    for source in find_files([location]):
        with open_records(source, {Columns.USER, Columns.QUERY, *inputs.columns.values()}, inputs) as records:
            for table in records.stream(_select(records, inputs.columns)):
                queries = normalize_queries(table[1].combine_chunks().cast(pa.string())).to_pylist()
                for user, query, items in zip(table[0].to_pylist(), queries, table[2].to_pylist(), strict=True):
                    rankings[user, query] += items or ()
            records.refuse_malformed()
    return {key: list(dict.fromkeys(items)) for key, items in rankings.items()}
