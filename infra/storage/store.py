"""Files and Parquet tables, on local disk and S3 alike. A location is an absolute path or an `s3://` URI.

A table is a folder of Parquet files. S3 takes its credentials, region and endpoint from the standard AWS
settings, such as AWS_ENDPOINT_URL.
"""

import json
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from pyarrow import fs

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.storage import s3
from sidflow.storage.s3 import s3_client

ROW_GROUP_BYTES = 32 << 20
BORROWED = "_borrowed.json"


def is_remote(location: str) -> bool:
    return location.startswith("s3://")


def locate(location: str) -> tuple[fs.FileSystem, str]:
    if is_remote(location):
        return s3.file_system(s3_address(location)["Bucket"]), location[5:].rstrip("/")
    return fs.LocalFileSystem(), location


def s3_address(location: str) -> dict[str, str]:
    bucket, _, key = location[5:].partition("/")
    return {"Bucket": bucket, "Key": key}


def kind(location: str) -> fs.FileType:
    system, path = locate(location)
    return system.get_file_info(path).type


def exists(location: str) -> bool:
    return bool(kind(location) != fs.FileType.NotFound)


def is_folder(location: str) -> bool:
    return bool(kind(location) == fs.FileType.Directory)


def children(folder: str, recursive: bool = False) -> list[str]:
    """Sorted locations: of a folder's entries, or with `recursive`, of all the files below it."""
    system, path = locate(folder)
    entries = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=recursive))
    scheme = "s3://" if is_remote(folder) else ""
    return sorted(scheme + entry.path for entry in entries if entry.is_file or not recursive)


def size(location: str) -> int:
    """The bytes of a file, or of all those below a folder."""
    system, path = locate(location)
    entries = system.get_file_info(fs.FileSelector(path, recursive=True) if is_folder(location) else [path])
    return sum(entry.size for entry in entries if entry.is_file)


def delete(location: str) -> None:
    system, path = locate(location)
    with suppress(FileNotFoundError):
        (system.delete_dir if is_folder(location) else system.delete_file)(path)


def read_bytes(location: str) -> bytes | None:
    """None if there is no such file."""
    if not is_remote(location):
        return Path(location).read_bytes() if os.path.exists(location) else None
    with suppress(s3_client().exceptions.NoSuchKey):
        return bytes(s3_client().get_object(**s3_address(location))["Body"].read())
    return None


def _flush(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(location: str) -> Iterator[str]:
    """A local path to write. The file appears at `location` whole, or not at all."""
    if is_remote(location):
        with tempfile.TemporaryDirectory() as folder:
            yield f"{folder}/file"
            s3_client().upload_file(f"{folder}/file", **s3_address(location))
        return
    target = Path(location)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield str(draft)
        _flush(draft)
        draft.replace(target)
        _flush(target.parent)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(location: str, data: bytes) -> None:
    with replacing(location) as path:
        Path(path).write_bytes(data)


def swap(location: str, expected: bytes | None, data: bytes) -> bool:
    """Write a small file only if it still holds `expected` (None: does not exist). Says whether it now holds `data`."""
    if not is_remote(location):
        with FileLock(Path(location).with_name(".lock")):
            if read_bytes(location) == expected:
                write_bytes(location, data)
            return read_bytes(location) == data
    client = s3_client()
    address = s3_address(location)
    condition = {"IfNoneMatch": "*"}
    try:
        if expected is not None:
            current = client.get_object(**address)
            if current["Body"].read() != expected:
                return False
            condition = {"IfMatch": current["ETag"]}
        client.put_object(**address, Body=data, **condition)
    except client.exceptions.ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] not in (409, 412):
            raise
        return read_bytes(location) == data  # a retry of a write that did land is refused too
    return True


def copy(source: str, target: str, share: bool = False) -> None:
    """Copy a file, or the files below a folder. With `share`, files that never change may be hard links instead."""
    files = children(source, recursive=True) if is_folder(source) else [source]
    for file in files:
        system, path = locate(file)
        with replacing(target + file[len(source) :]) as draft:
            with suppress(OSError):  # from S3, or another file system
                if share:
                    os.link(file, draft)
                    continue
            fs.copy_files(path, draft, source_filesystem=system, destination_filesystem=fs.LocalFileSystem())


@contextmanager
def fetched(location: str) -> Iterator[Path]:
    """A file or folder on local disk."""
    if not is_remote(location):
        yield Path(location)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy(location, f"{folder}/copy")
        yield Path(folder, "copy")


@contextmanager
def staged(folder: str) -> Iterator[Path]:
    """A local folder whose files go to `folder` at the end."""
    with tempfile.TemporaryDirectory() as draft:
        yield Path(draft)
        copy(draft, folder)


class Piece(NamedTuple):
    """One row group: the unit of work of a Spark task."""

    file: str
    group: int
    rows: int
    size: int  # bytes, uncompressed
    skipped: Sequence[int] = ()  # rows of the group that a table which borrows it leaves out

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        with open_parquet(self.file) as file:
            table = file.read_row_group(self.group, columns, use_threads=False)
        return table.take(self._kept()) if self.skipped else table

    def _kept(self) -> Array:
        return np.delete(np.arange(self.rows + len(self.skipped)), self.skipped)

    def without(self, rows: Array) -> Piece:
        """Less these of its rows."""
        skipped = [*self.skipped, *self._kept()[rows].tolist()]
        return self._replace(rows=self.rows - len(rows), skipped=skipped)

    def _time_statistics(self) -> Any:
        with open_parquet(self.file) as file:
            return (
                file.metadata.row_group(self.group).column(file.schema_arrow.get_field_index(Columns.TIME)).statistics
            )

    def time_range(self) -> tuple[datetime, datetime] | None:
        """Of its `timestamp` column, from the file's statistics."""
        times = self._time_statistics()
        return (times.min, times.max) if times.has_min_max else None

    def timeless_rows(self) -> int:
        return int(self._time_statistics().null_count)


def open_parquet(location: str, **options: Any) -> pq.ParquetFile:
    system, path = locate(location)
    return pq.ParquetFile(path, filesystem=system, **options)


def read_file(location: str) -> pa.Table:
    with open_parquet(location) as file:
        return file.read(use_threads=False)


def table_files(table: str) -> list[str]:
    return [file for file in children(table) if file.endswith(".parquet")]


def file_pieces(file: str) -> list[Piece]:
    with open_parquet(file) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        return [
            Piece(file, n, group.num_rows, group.total_byte_size) for n, group in enumerate(groups) if group.num_rows
        ]


def _steps_folder(table: str) -> str:
    """Borrowed files are named from here, so that a workspace can be moved."""
    return table.rsplit("/", 2)[0] + "/"


def borrow(table: str, borrowed: Sequence[Piece]) -> None:
    """Make pieces of other steps' tables part of this one, with no copy. Only `pieces` and `read_table` see them."""
    named = [piece._replace(file=piece.file.removeprefix(_steps_folder(table))) for piece in borrowed if piece.rows]
    write_bytes(f"{table}/{BORROWED}", json.dumps(named).encode())


def pieces(*tables: str) -> list[Piece]:
    found = []
    for table in tables:
        for file in children(table):
            if file.endswith(".parquet"):
                found += file_pieces(file)
            elif file.endswith(f"/{BORROWED}"):
                borrowed = json.loads(read_bytes(file) or "[]")
                found += [Piece(_steps_folder(table) + name, *fields) for name, *fields in borrowed]
    return found


def schema(table: str) -> pa.Schema:
    files = table_files(table)
    if not files:
        raise FileNotFoundError(f"The table {table} is missing.")
    with open_parquet(files[0]) as file:
        return file.schema_arrow


def read_table(table: str, columns: Sequence[str] | None = None) -> pa.Table:
    empty = schema(table).empty_table()
    parts = [piece.read(columns) for piece in pieces(table)]
    return pa.concat_tables(parts) if parts else empty.select(columns or empty.column_names)


def write_parquet(
    location: str, layout: pa.Schema, chunks: Iterable[pa.Table], rising: Sequence[str] = (), is_cache: bool = False
) -> int:
    """Write one file from a stream of tables. Returns its rows. `rising` names columns of numbers that mostly rise."""
    rows = 0
    # Floats neither repeat nor compress, and trying costs more than writing them.
    plain = "embedding" in layout.names
    options: dict[str, Any] = {"use_dictionary": not plain, "compression": "none" if plain else "zstd"}
    if is_cache:  # it is read again and again, and mostly holds values that seldom repeat
        options = {"use_dictionary": False, "compression": "lz4", "write_statistics": False}
    if rising:  # their differences take less time and space than a dictionary that overflows
        options["use_dictionary"] = [name for name in layout.names if name not in rising and not is_cache]
        options["column_encoding"] = dict.fromkeys(rising, "DELTA_BINARY_PACKED")
    with replacing(location) as path, pq.ParquetWriter(path, layout, **options) as writer:
        for chunk in chunks:
            if len(chunk):
                writer.write_table(
                    chunk.cast(layout), max(1, min(1 << 20, len(chunk) * ROW_GROUP_BYTES // chunk.nbytes))
                )
                rows += len(chunk)
    return rows


def part_file(table: str, part: int) -> str:
    return f"{table}/part-{part:05}.parquet"


def write_table(table: str, data: pa.Table, part: int = 0) -> None:
    write_parquet(part_file(table, part), data.schema, [data])
