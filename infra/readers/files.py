"""Finding input files, and telling whether they changed."""

import hashlib
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from sidflow.lib.errors import InputError, some
from sidflow.readers import lakes
from sidflow.readers.formats import FORMATS, partitions, suffix
from sidflow.readers.text import open_bytes
from sidflow.storage import store
from sidflow.storage.s3 import s3_client

_WILDCARD = re.compile(r"[*?\[]")
_HOW_TO_READ = "To read such a file, name it or match it with a glob; unpack an archive first."


class _Found(NamedTuple):
    files: list[str]
    others: list[str]  # in a folder, with a name that does not say that it is a table
    delta: dict[str, set[str]]  # each Delta table's current files


def _is_hidden(name: str) -> bool:
    """Markers, and the folders where writers stage unfinished files. `_day=1` is a partition, as it is to Spark."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _visible_files(folder: str) -> list[str]:
    files = []
    for file in store.children(folder, recursive=True):
        names = file[len(folder.rstrip("/")) + 1 :].split("/")
        if not any(map(_is_hidden, names)) and not names[-1].lower().startswith("readme"):
            files.append(file)
    return files


def _matches(pattern: str) -> list[str]:
    root = _WILDCARD.split(pattern)[0].rpartition("/")[0]
    if store.is_remote(pattern):
        deep = "**" in pattern
        files = [file for file in store.children(root, True) if deep or file.count("/") == pattern.count("/")]
        found = [file for file in files if fnmatchcase(file, pattern.replace("**/", "*"))]
    else:
        found = sorted(map(str, Path("/").glob(pattern.lstrip("/"))))
    spelt_out = set(pattern.split("/"))
    return [entry for entry in found if not any(map(_is_hidden, set(entry[len(root) :].split("/")) - spelt_out))]


def _find(location: str) -> _Found:
    exists = store.exists(location)
    if exists and not store.is_folder(location):
        return _Found([location], [], {})
    entries = []
    if exists:
        entries = [location]
    elif _WILDCARD.search(location):
        entries = _matches(location)
    files: list[str] = []
    others: list[str] = []
    folders = []
    for entry in entries:
        if store.is_folder(entry):
            folders.append(entry.rstrip("/") + "/")
            for file in _visible_files(entry):
                if suffix(file) in FORMATS:
                    files.append(file)
                else:
                    others.append(file)
        else:
            files.append(entry)
    parquet = [file for file in files if FORMATS.get(suffix(file)) == "parquet" or ".metadata.json" in file]
    # A table whose rows were all deleted may have no file left to find it by.
    delta = {table: lakes.current_files(table) for table in lakes.delta_tables(parquet + folders)}
    for table, current in delta.items():
        if lost := sorted(file for file in current - set(files) if file.startswith(tuple(folders))):
            names = some(file.removeprefix(f"{table}/") for file in lost)
            raise InputError(f"The Delta table {table} lacks files of its current version: {names}.")
        files = [file for file in files if file in current or not file.startswith(f"{table}/")]
    return _Found(files, others, delta)


def find_files(locations: Iterable[str], optional: bool = False) -> list[str]:
    """The files that some paths, folders and globs name. A name with brackets is a file first, a glob second."""
    files: list[str] = []
    for location in locations:
        found = _find(location)
        files += found.files
        if found.files or optional:
            continue
        if found.delta:
            raise InputError(f"{location} holds no file of the Delta table's current version.")
        if not store.exists(location) and not found.others:
            raise InputError(f"{location} does not exist.")
        others = f" It has {some(_names(found.others))}. {_HOW_TO_READ}" if found.others else ""
        raise InputError(f"{location} holds no CSV, JSON Lines or Parquet file.{others}")
    return list(dict.fromkeys(files))


def _names(files: list[str]) -> list[str]:
    return [file.rpartition("/")[2] for file in files]


def passed_over(locations: Iterable[str]) -> list[str]:
    """A sentence for each of these folders that holds files which none of the locations reads."""
    found = {location: _find(location) for location in locations}
    read = {file for each in found.values() for file in each.files}
    notes = []
    for location, each in found.items():
        if others := [file for file in each.others if file not in read]:
            notes.append(f"Not read in {location} ({len(others):,}): {some(_names(others), 10)}. {_HOW_TO_READ}")
    return notes


def superseded(locations: Iterable[str], known: Iterable[str]) -> set[str]:
    """Those of the `known` files that lie in a Delta table at these locations, and not in its current version.
    Unlike a log that was rotated away, such a file must take its events with it."""
    found = [_find(location) for location in locations]
    tables = tuple(f"{table}/" for each in found for table in each.delta)
    kept = {file for each in found for files in (each.files, *each.delta.values()) for file in files}
    return {file for file in known if file.startswith(tables) and file not in kept}


def stamp(location: str) -> str:
    """Changes whenever the content does, and costs no read."""
    if store.is_remote(location):
        return str(s3_client().head_object(**store.s3_address(location))["ETag"])
    status = os.stat(location)
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"


def digest(location: str) -> str:
    """Of the content, after any decompression, and with the columns that its folders give."""
    try:
        with open_bytes(location) as stream:
            content = hashlib.file_digest(stream, "sha256")
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error}") from None
    if columns := partitions(location):
        content.update(repr(columns).encode())
    return content.hexdigest()
