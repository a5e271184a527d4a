"""Finding input files, telling whether they changed, and getting them onto local disk as UTF-8."""

import codecs
import hashlib
import io
import os
import re
import shutil
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

import pyarrow as pa
from charset_normalizer import from_bytes

from sidflow.lib.errors import InputError
from sidflow.storage import store

FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
DETECTION_BYTES = 32 << 20  # larger files are taken for UTF-8 unless told otherwise


def _compression(location: str) -> str | None:
    return COMPRESSIONS.get(PurePosixPath(location).suffix.lower())


def suffix(location: str) -> str:
    """In lower case, and past any that names a compression."""
    path = PurePosixPath(location.lower())
    return path.with_suffix("").suffix if _compression(location) else path.suffix


def _data_files(folder: str) -> list[str]:
    return [
        file
        for file in store.children(folder, recursive=True)
        if suffix(file) in FORMATS and not re.search(r"/[._]|/readme[^/]*$", file[len(folder.rstrip("/")) :].lower())
    ]


def _matches(pattern: str) -> list[str]:
    if not store.is_remote(pattern):
        return sorted(map(str, Path("/").glob(pattern.lstrip("/"))))
    root = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]
    deep = "**" in pattern
    files = [file for file in store.children(root, recursive=True) if deep or file.count("/") == pattern.count("/")]
    return [file for file in files if fnmatchcase(file, pattern.replace("**/", "*"))]


def find_files(locations: Iterable[str], optional: bool = False) -> list[str]:
    """The files that some paths, folders and globs name. A name with brackets is a file first, a glob second."""
    files: list[str] = []
    for location in locations:
        found = [location] if store.exists(location) else _matches(location) if re.search(r"[*?\[]", location) else []
        before = len(files)
        for entry in found:
            is_folder = store.is_folder(entry)
            hidden = entry != location and PurePosixPath(entry).name.startswith((".", "_"))
            files += [] if hidden else _data_files(entry) if is_folder else [entry]
        if len(files) == before and not optional:
            raise InputError(
                f"{location} holds no CSV, JSON Lines or Parquet file." if found else f"{location} does not exist."
            )
    return list(dict.fromkeys(files))


def stamp(location: str) -> str:
    """Changes whenever the content does, and costs no read."""
    if store.is_remote(location):
        return str(store.s3_client().head_object(**store.s3_address(location))["ETag"])
    status = os.stat(location)
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"


def _open(location: str) -> pa.NativeFile:
    system, path = store.locate(location)
    return system.open_input_stream(path, compression=_compression(location))


def digest(location: str) -> str:
    """Of the content, after any decompression."""
    try:
        with _open(location) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error}") from None


def fetch(location: str, target: Path, encoding: str | None = None, text: bool = True) -> str:
    """Decompress a file to `target`, and turn text into UTF-8 with plain line ends. Returns the encoding read."""
    if not text:
        with _open(location) as stream, target.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return "utf-8"
    cure = "Name it with --set inputs.encoding=NAME (gb18030, cp1251, cp1252, ...), or save the file as UTF-8."
    if encoding is None:
        with _open(location) as stream:
            head = stream.read(DETECTION_BYTES)
        likely = ["utf_8", "utf_16", "cp1252", "latin_1"]
        matches = from_bytes(head if len(head) < DETECTION_BYTES else b"", threshold=100, cp_isolation=likely)
        # Bytes are hardly ever valid UTF-8 by chance, however odd the text looks.
        match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
        if match is None or (match.encoding not in ("utf_8", "utf_16") and match.chaos > 0.2):
            raise InputError(f"Cannot tell the encoding of {location}. {cure}")
        encoding = match.encoding
    try:
        encoding = codecs.lookup(encoding).name
        codec = "utf-8-sig" if encoding == "utf-8" else encoding
        with io.TextIOWrapper(_open(location), codec) as stream, target.open("w", encoding="utf-8") as copy:
            shutil.copyfileobj(stream, copy, 1 << 20)
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read {location} in the encoding {encoding} ({error}). {cure}") from None
    return encoding
