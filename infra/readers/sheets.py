"""A spreadsheet as CSV."""

import csv
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from sidflow.lib.errors import InputError, some
from sidflow.readers.headers import HEADER_WITHIN, plain


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        # A sheet keeps 15 digits. A longer number is written as it is shown, which is rejected as an id.
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.14E}"
    return str(cell)


def to_csv(path: Path, source: str, wanted: set[str]) -> list[str]:
    """Replace the workbook at `path` with its sheet that names a wanted column. Returns notes."""
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"Cannot read {source}: {error}") from None
    filled = [name for name, rows in sheets.items() if rows]
    named = [
        name
        for name in filled
        if any(plain(str(cell)) in wanted for row in sheets[name][:HEADER_WITHIN] for cell in row)
    ]
    if len(named) > 1:
        raise InputError(
            f"The sheets {some(named)} of {source} all have ids. Save the right ones as files of their own."
        )
    chosen = next(iter(named or filled), "")
    with path.open("w", encoding="utf-8") as copy:
        writer = csv.writer(copy, lineterminator="\n")
        for number, row in enumerate(sheets.get(chosen, [])):
            cells = [_text(cell).replace("\r\n", "\n").replace("\r", "\n") for cell in row]
            if number < HEADER_WITHIN and wanted & set(map(plain, cells)):  # a header must be one line
                cells = [cell.replace("\n", " ") for cell in cells]
            writer.writerow(cells)
    return [f"was read from its sheet {chosen!r}"] if len(filled) > 1 else []
