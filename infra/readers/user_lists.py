"""A list of users: one id a line, or a table with a `user_id` column."""

import tempfile
from pathlib import Path

from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.readers import formats, text
from sidflow.readers.tables import open_records
from sidflow.storage import store


def _from_table(source: str) -> list[str]:
    with open_records(source, {Columns.USER}) as records:
        sql = records.identifier(Columns.USER, {})
        if sql is None:
            raise InputError(f"{source} has no column `user_id`. Name it so, or give a .txt file with one id a line.")
        rows = records.database.execute(f"SELECT row, {sql} FROM records").fetchall()
        # A row that is passed over would be a user who stays.
        records.refuse_malformed()
    for row, user in rows:
        if user is None:
            raise InputError(f"Row {row} of {source} has no user_id.")
    return [user for _, user in rows]


def read_user_list(source: str) -> list[str]:
    if not store.exists(source) or store.is_folder(source):
        raise InputError(f"There is no file {source}.")
    if formats.suffix(source) in (formats.FORMATS | formats.NAMED_FORMATS).keys() - {".txt", ".dat", ".data"}:
        return _from_table(source)
    with tempfile.TemporaryDirectory() as folder:
        text.fetch_text(source, Path(folder, "ids"))
        return [line.strip() for line in Path(folder, "ids").read_text("utf-8").split("\n") if line.strip()]
