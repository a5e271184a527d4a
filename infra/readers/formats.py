"""What a file's name says of its content."""

import re
from pathlib import PurePosixPath
from urllib.parse import unquote

FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".inter"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
# In a folder these are more often something else, or a second copy, so they are read only when named.
NAMED_FORMATS = {
    **dict.fromkeys((".dat", ".data", ".item", ".user"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "sheet"),
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_ROTATED = re.compile(r"(\.[a-z]+)[._-]\d[\d._-]*$")  # events.csv.1, events.csv-20260901


def compression(location: str) -> str | None:
    return COMPRESSIONS.get(PurePosixPath(location).suffix.lower())


def suffix(location: str) -> str:
    """In lower case, and past any that names a compression or numbers a rotated log."""
    path = PurePosixPath(location.lower())
    name = path.stem if compression(location) else path.name
    return PurePosixPath(_ROTATED.sub(r"\1", name)).suffix


def partitions(location: str) -> dict[str, str | None]:
    """The columns that `key=value` folders give to a file."""
    columns: dict[str, str | None] = {}
    for folder in location.split("/")[:-1]:
        key, equals, value = map(unquote, folder.partition("="))
        if key and equals:
            columns[key] = None if value in ("", "__HIVE_DEFAULT_PARTITION__") else value
    return columns
