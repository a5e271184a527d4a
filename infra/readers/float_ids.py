"""Whole-number ids that went through a float: pandas writes `1019.0` for a column once any of its values is missing."""

import duckdb

from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.storage.records import Reading

_FLOAT = r"-?(0|[1-9]\d*)\.0+"
_EXACT_UP_TO = 2**53


def mended(
    database: duckdb.DuckDBPyConnection, table: str, column: str, name: str, reading: Reading, stated: str | None
) -> str:
    """The SQL for the ids in `column`, which the user knows as `name`. `stated` is `inputs.float_ids`."""
    is_float = f"regexp_full_match({column}, '{_FLOAT}')"
    first = f"SELECT row, {column} FROM {table} WHERE contains({column}, '.0') AND {is_float} LIMIT 1"
    if stated == "text" or not (found := database.execute(first).fetchall()):
        return column
    row, example = found[0]
    is_personal = name == Columns.USER  # messages reach Prefect's log
    floats, integers, fractions, distinct, rounded = database.execute(rf"""
        SELECT count(*) FILTER ({is_float}), count(*) FILTER (regexp_full_match({column}, '-?\d+')),
            count(*) FILTER (regexp_full_match({column}, '\d+\.\d*[1-9]\d*')), count({column}),
            min({column}) FILTER (suffix({column}, '.0') AND try_cast({column} AS DOUBLE) > {_EXACT_UP_TO})
        FROM (SELECT DISTINCT {column} FROM {table})""").fetchall()[0]
    if stated is None:
        # Beside `2.5`, or among codes and names, `2.0` is text like any other. One name may be a placeholder.
        if fractions or distinct - floats - integers > max(1, distinct // 4):
            return column
        if integers and is_personal:
            raise InputError(
                f"{reading.source} has whole numbers for {name}, but row {row} has one that ends in '.0'. If that is "
                "a whole number too, add --set inputs.float_ids=integer; if not, add --set inputs.float_ids=text."
            )
        if integers:
            raise InputError(
                f"{reading.source} has whole numbers for {name}, but row {row} has {example!r}. If that is the id "
                f"{example.partition('.')[0]!r}, add --set inputs.float_ids=integer; if it is another, "
                "add --set inputs.float_ids=text."
            )
    if rounded:
        which = f"a {name} of 16 digits or more" if is_personal else f"the {name} {rounded!r}"
        raise InputError(f"{reading.source} has {which}, a float that lost digits. Export ids as text.")
    reading.notes.append(f"has {name}s written as floats, which were read as whole numbers (see `inputs.float_ids`)")
    return f"if({is_float}, split_part({column}, '.', 1), {column})"
