"""The row of totals that people add below a table."""

import math
import os
import re
from pathlib import Path

import duckdb

from sidflow.readers.headers import plain, split

_LABELS = {"total", "totals", "grandtotal", "subtotal", "sum", "summe", "gesamt", "totale", "totaal", "合计", "合計"}
_NUMBER = re.compile(r"[\W\d]*\d[\W\d]*([eE][-+]?\d+)?")
TAIL_BYTES = 1 << 16


def _last_cells(path: Path, delimiter: str) -> list[str]:
    with path.open("rb") as file:
        file.seek(max(0, os.path.getsize(path) - TAIL_BYTES))
        tail = file.read().decode(errors="replace")
    line = next((line for line in reversed(tail.split("\n")) if line.strip(f'{delimiter} "')), "")
    return [] if line.count('"') % 2 else split(line, delimiter)


def total_row(
    database: duckdb.DuckDBPyConnection, view: str, path: Path, delimiter: str, names: list[str], wanted: set[str]
) -> int | None:
    """The last row of the view, if it has a label such as `Total`, no other id, and otherwise only numbers.

    `Total` may be a real id, so the row must also leave a cell blank, or hold the sum of a column.
    """
    cells = _last_cells(path, delimiter)
    words = [cell for cell in cells if cell and not _NUMBER.fullmatch(cell)]
    if len(cells) != len(names) or len(words) != 1 or plain(words[0]) not in _LABELS:
        return None
    if any(cell not in ("", words[0]) for name, cell in zip(names, cells, strict=True) if plain(name) in wanted):
        return None
    numbers = [f"try_cast(c{n} AS DOUBLE)" for n in range(len(cells))]
    last, sums, own = database.execute(
        f"SELECT max(row), [{', '.join(f'sum({each})' for each in numbers)}], "
        f"arg_max([{', '.join(numbers)}], row) FROM ({view})"
    ).fetchall()[0]
    if last is None:
        return None
    adds_up = any(
        value and math.isclose(2 * value, total, rel_tol=1e-4) for value, total in zip(own, sums, strict=True)
    )
    has_blank = any(name and not cell for name, cell in zip(names, cells, strict=True))
    return int(last) if adds_up or has_blank else None
