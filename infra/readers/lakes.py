"""Folders that are tables. Their files include superseded ones, and only the table's own log tells them apart."""

import json
import os
import re
import tempfile
from contextlib import suppress
from urllib.parse import unquote

from sidflow.lib.errors import InputError
from sidflow.readers.formats import partitions
from sidflow.storage import store

_EXPORT = "Export its current rows to Parquet, and name that folder."


def _is_delta(folder: str, entered: str) -> bool:
    """Refuses the other kinds. `entered` is the name of the entry by which the folder was reached."""
    with suppress(OSError):  # a folder above the input need not be readable
        if store.is_folder(f"{folder}/_delta_log"):
            return True
        if store.is_folder(f"{folder}/.hoodie"):
            raise InputError(f"{folder} is a Hudi table, which cannot be read. {_EXPORT}")
        in_iceberg_layout = entered in ("data", "metadata") and store.is_folder(f"{folder}/metadata")
        if in_iceberg_layout and any(".metadata.json" in file for file in store.children(f"{folder}/metadata")):
            raise InputError(f"{folder} is an Iceberg table, which cannot be read. {_EXPORT}")
    return False


def delta_tables(files: list[str]) -> set[str]:
    """The Delta tables in which any of these files lie."""
    folders: dict[str, str] = {}
    for file in files:
        folder, _, name = file.rpartition("/")
        while folder not in ("", "s3:/"):
            if folder not in folders or name in ("data", "metadata"):
                folders[folder] = name
            folder, _, name = folder.rpartition("/")
    # A table has many partitions, none of which is a table, and on S3 each look is a request.
    return {folder for folder, name in folders.items() if not re.search("=[^/]*$", folder) and _is_delta(folder, name)}


def _copy_log(table: str, target: str) -> None:
    """From the last checkpoint on. With a local copy, deltalake needs no S3 client and credentials of its own."""
    checkpoint = store.read_bytes(f"{table}/_delta_log/_last_checkpoint")
    start = json.loads(checkpoint)["version"] if checkpoint else 0
    for entry in store.children(f"{table}/_delta_log"):
        name = entry.rpartition("/")[2]
        if name in ("_last_checkpoint", "_sidecars") or (name[:20].isdigit() and int(name[:20]) >= start):
            store.copy(entry, f"{target}/_delta_log/{name}", share=True)


def current_files(table: str) -> set[str]:
    """The files of a Delta table's current version."""
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    with tempfile.TemporaryDirectory() as copy:
        try:
            _copy_log(table, copy)
            delta = DeltaTable(copy)
            metadata = delta.metadata()
            features = delta.protocol().reader_features or []
            paths = delta.get_add_actions().column("path").to_pylist()
        except (DeltaError, OSError, ValueError, KeyError) as error:
            cause = str(error).splitlines()[0].replace(copy, table)
            raise InputError(f"Cannot read the log of the Delta table {table}: {cause}") from None
        try:
            masked = "deletionVectors" in features and delta.deletion_vectors().read_all().num_rows > 0
        except Exception:  # it raises no narrower kind when a vector lies in a file, which the copy lacks
            masked = True
    if masked:
        raise InputError(
            f"The Delta table {table} has deletion vectors, so its files hold deleted rows. "
            "Run REORG TABLE ... APPLY (PURGE) on it, or export its current rows to Parquet."
        )
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        raise InputError(f"The Delta table {table} uses column mapping, which cannot be read. {_EXPORT}")
    files = [unquote(path) for path in paths]
    for file in files:
        if ":/" in file or os.path.isabs(file):
            raise InputError(f"The Delta table {table} is a shallow clone, which cannot be read. {_EXPORT}")
        if not set(metadata.partition_columns) <= set(partitions(file)):
            raise InputError(f"The Delta table {table} has partitions that its folders do not name. {_EXPORT}")
    return {f"{table}/{file}" for file in files}
