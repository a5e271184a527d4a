"""Telling the same event in two files."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.readers.tables import database, literal, trimmed
from sidflow.storage.records import Reading

# Most shared events are once in each of two files, and spare the costly numbering.
# An event with no time is known only by its company: it is a copy where its file repeats most of the other's events.
_COPIES = """
    WITH matches AS MATERIALIZED (
        SELECT key, min(file) AS holder, max(file) AS last, arg_max(row, file) AS row,
            count(*) = 2 AND bool_and(timed) AS is_pair
        FROM keys GROUP BY key HAVING holder < last
    ), shared AS MATERIALIZED (
        FROM keys WHERE key IN (SELECT key FROM matches WHERE NOT is_pair)
    ), turns AS MATERIALIZED (
        SELECT *, row_number() OVER (PARTITION BY key, file ORDER BY row) AS turn FROM shared
    ), copies AS MATERIALIZED (
        SELECT file, row, min(file) OVER (PARTITION BY key, turn) AS holder FROM turns WHERE timed QUALIFY holder < file
        UNION ALL SELECT last, row, holder FROM matches WHERE is_pair
    ), repeated AS (
        SELECT file, holder FROM copies GROUP BY file, holder
        HAVING 2 * count(*) >= least($timed[file + 1], $timed[holder + 1])
    ), supply AS (
        SELECT repeated.file, key, count(*) AS events FROM shared JOIN repeated ON shared.file = holder
        WHERE NOT timed GROUP BY ALL
    )
    SELECT file, row FROM copies
    UNION ALL SELECT file, row FROM turns JOIN supply USING (file, key) WHERE turn <= events
    ORDER BY file"""


class FileEvents(NamedTuple):
    reading: Reading
    tables: Iterable[pa.Table]  # with `row` and our five columns. Events that no other file can have may be left out.


def key_sql(readings: Sequence[Reading], with_time: bool = True) -> str:
    """A hash of an event, the same in any of these files and in any format."""
    values = [Columns.ITEM, Columns.TYPE, *([f"epoch_us({Columns.TIME})"] if with_time else [])]
    for name, sql in {Columns.USER: Columns.USER, Columns.QUERY: trimmed(Columns.QUERY)}.items():
        # A month has enough guests to show that `guest` is a placeholder, where one of its days has not.
        if blanks := sorted({value for reading in readings for value in reading.placeholders.get(name, ())}):
            sql = f"if({name} IN ({', '.join(map(literal, blanks))}), NULL, {sql})"
        values.append(sql)
    return f"hash({', '.join(values)})"


def copied_rows(files: Sequence[FileEvents]) -> list[Array]:
    """For each file, the (copies,) rows whose events an earlier one holds. What is left of an event, over all the
    files, is the most that any one of them has."""
    key = key_sql([file.reading for file in files])
    with database() as connection:
        connection.execute("CREATE TABLE keys (file INTEGER, row BIGINT, timed BOOLEAN, key UBIGINT)")
        for number, file in enumerate(files):
            for table in file.tables:
                connection.register("events", table)
                connection.execute(
                    f"INSERT INTO keys SELECT {number}, row, {Columns.TIME} IS NOT NULL, {key} FROM events"
                )
        timed = [file.reading.rows - file.reading.timeless for file in files]
        found = connection.execute(_COPIES, {"timed": timed}).fetchnumpy()
    return np.split(np.asarray(found["row"]), np.searchsorted(found["file"], np.arange(1, len(files))))
