"""Unusable rows: kept with their reason, and counted."""

import re
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from sidflow.readers.tables import Records
from sidflow.storage import store
from sidflow.storage.records import Reading

SCHEMA = pa.schema([("file", pa.string()), ("row", pa.int64()), ("reason", pa.string()), ("value", pa.string())])
MAX_ID_LENGTH = 512
IGNORED = "ignored"
_DATE = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}([ T][\d:.]{4,15}( ?[AP]M)?)?")


def id_problem(sql: str, name: str) -> str:
    """The WHEN clauses for an id that is present, but cannot be trusted."""
    return rf"""
        WHEN length({sql}) > {MAX_ID_LENGTH} THEN '{name} longer than {MAX_ID_LENGTH} characters'
        WHEN if(contains({sql}, '.') OR contains({sql}, ','), regexp_full_match({sql}, '\d[.,]\d+[eE]\+?\d+'), false)
            THEN '{name} rounded to a float; export it as text'
        WHEN prefix({sql}, '[') AND suffix({sql}, ']') THEN '{name} is a list; give each value a row of its own'"""


def _example(place: int, value: str | None, is_line: bool) -> str:
    """The text may be personal, and summaries travel. A mere date is shown, since its format has to be stated."""
    if is_line:
        return f"line {place}"
    return f"row {place}, {value}" if _DATE.fullmatch(value or "") else f"row {place}"


def sift(records: Records, query: str, reading: Reading, rejects: str, part: int = 0) -> Iterator[pa.Table]:
    """The rows of a query that have no `reason`. The rest go, with their `row` and `value`, to the rejects table.
    A `remark` column, if there is one, holds notes with a place for their number of rows."""
    refused = [SCHEMA.empty_table()]
    remarks: Counter[str] = Counter()
    for chunk in records.stream(query):
        if "remark" in chunk.column_names:
            for each in pc.value_counts(chunk["remark"].drop_null()).to_pylist():
                remarks[each["values"]] += each["counts"]
            chunk = chunk.drop_columns("remark")
        good = chunk
        bad = chunk.schema.empty_table()
        if chunk["reason"].null_count < len(chunk):
            good = chunk.filter(pc.field("reason").is_null())
            bad = chunk.filter(pc.field("reason") != IGNORED)
        reading.rows += len(good)
        reading.ignored += len(chunk) - len(good) - len(bad)
        refused.append(pa.table([pa.repeat(reading.source, len(bad)), bad["row"], bad["reason"], bad["value"]], SCHEMA))
        yield good.drop_columns(["reason", "value"])
    lines = [dict(zip(SCHEMA.names, (reading.source, *line), strict=True)) for line in records.malformed()]
    table = pa.concat_tables([*refused, pa.Table.from_pylist(lines, SCHEMA)])
    reasons = table.group_by("reason", use_threads=False).aggregate(
        [([], "count_all"), ("row", "first"), ("value", "first")]
    )
    reading.rejected = dict(Counter({row["reason"]: row["count_all"] for row in reasons.to_pylist()}).most_common())
    by_line = {line["reason"] for line in lines}
    for row in reasons.to_pylist():
        reading.examples[row["reason"]] = _example(row["row_first"], row["value_first"], row["reason"] in by_line)
    reading.notes += records.notes + [remark.format(f"{count:,}") for remark, count in remarks.items()]
    store.write_table(rejects, table, part)
