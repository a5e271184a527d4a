"""Getting a file onto local disk: decompressed, and if it is text, as UTF-8 with plain line ends."""

import codecs
import io
import mmap
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from charset_normalizer import from_bytes

from sidflow.lib.errors import InputError
from sidflow.readers.formats import compression
from sidflow.storage import store

DETECTION_BYTES = 32 << 20
BLOCK_BYTES = 1 << 20
_CURE = "Name it with --set inputs.encoding=NAME (gb18030, cp1251, cp1252, ...), or save the file as UTF-8."
Content = mmap.mmap | bytes


def open_bytes(location: str) -> pa.NativeFile:
    system, path = store.locate(location)
    return system.open_input_stream(path, compression=compression(location))


def head(location: str, size: int = 1 << 16) -> bytes:
    with open_bytes(location) as stream:
        return bytes(stream.read(size))


def fetch_bytes(location: str, target: Path) -> None:
    with open_bytes(location) as stream, target.open("wb") as copy:
        shutil.copyfileobj(stream, copy)


def _first_damaged_line(location: str) -> int:
    with io.TextIOWrapper(open_bytes(location), "utf-8", "surrogateescape") as lines:
        return next((number for number, line in enumerate(lines, 1) if re.search("[\udc80-\udcff]", line)), 1)


def _detect(location: str) -> str:
    """For a file that is not valid UTF-8. Blocks of plain ASCII say nothing, so it is judged by the others."""
    sample = b""
    with open_bytes(location) as stream:
        while len(sample) < DETECTION_BYTES and (block := stream.read(BLOCK_BYTES)):
            if not block.isascii() or b"\0" in block:
                sample += block
    as_utf_8 = sample.decode("utf-8", "replace")
    faults = as_utf_8.count("\ufffd")
    if b"\0" not in sample and len(as_utf_8) - len(as_utf_8.encode("ascii", "ignore")) > 2 * faults:
        # Any other encoding would garble all its good letters.
        raise InputError(
            f"{location} is UTF-8 but for damaged characters, first in line {_first_damaged_line(location)}. "
            f"Mend or remove them. If it is in another encoding: {_CURE}"
        )
    match = from_bytes(sample, threshold=100, cp_isolation=["utf_16", "cp1252", "latin_1"]).best()
    if match is None or (match.encoding != "utf_16" and match.chaos > 0.2):
        raise InputError(f"Cannot tell the encoding of {location}. {_CURE}")
    return match.encoding


def _recode(location: str, target: Path, encoding: str) -> str:
    encoding = codecs.lookup(encoding).name
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    with io.TextIOWrapper(open_bytes(location), codec) as stream, target.open("w", encoding="utf-8") as copy:
        shutil.copyfileobj(stream, copy, BLOCK_BYTES)
    return encoding


def fetch_text(location: str, target: Path, encoding: str | None = None) -> str:
    """Returns the encoding read."""
    if encoding is None:
        try:  # bytes are hardly ever valid UTF-8 by chance, however odd the text looks
            return _recode(location, target, "utf-8")
        except UnicodeError:
            encoding = _detect(location)
    try:
        return _recode(location, target, encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read {location} in the encoding {encoding} ({error}). {_CURE}") from None


@contextmanager
def mapped(path: Path) -> Iterator[Content]:
    """A file's bytes, without holding them in memory."""
    if not path.stat().st_size:
        yield b""
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content


def open_line(path: Path) -> str:
    """The end of the last line, if no line break follows it."""
    with mapped(path) as content:
        return content[-BLOCK_BYTES:].rpartition(b"\n")[2].decode(errors="ignore").strip()


def line_at(content: Content, offset: int) -> int:
    blocks = (content[start : min(offset, start + BLOCK_BYTES)] for start in range(0, offset, BLOCK_BYTES))
    return 1 + sum(block.count(b"\n") for block in blocks)


def too_long(source: str, line: int, limit: int) -> InputError:
    return InputError(f"Line {line} of {source} is longer than the limit, {limit:,} bytes. Shorten or remove it.")


def check_line_lengths(path: Path, source: str, limit: int) -> None:
    """DuckDB drops a line that overflows its buffer without a word."""
    with mapped(path) as content:
        start = 0
        while start + limit < len(content):
            end = content.rfind(b"\n", start, start + limit)
            if end < 0:
                raise too_long(source, line_at(content, start), limit)
            start = end + 1
