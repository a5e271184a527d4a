"""Quotes in delimited text, settled before DuckDB reads it.

A CSV reader takes any quote at the start of a field for an opening one, and reads on to the next, over however many
rows. So fields that start with a quote are looked at first, and those that are not standard CSV are rewritten as such.
Line numbers do not change.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.errors import InputError
from sidflow.readers.text import Content, line_at, mapped, too_long

MANY_ROWS = 5  # in one field: more than prose gives by chance
MANY_FIELDS = 10  # of several lines: enough to trust the file's writer with line breaks
LONG_FIELD = 50  # lines: even from a trusted writer, this many that look like rows are in doubt
_INSIDE = {
    "doubled": rb'(?:[^"]++|"")*+',
    "backslash": rb'(?:[^"\\]++|\\[\s\S])*+',
    "text": rb'(?:[^"\n]++|"")*+',
}


def _fields(delimiter: bytes, style: str) -> re.Pattern[bytes]:
    """Matches a field that starts with a quote. `inside` is its content, or None if it is not properly quoted."""
    sign = re.escape(delimiter)
    # The quote comes first, which lets the search skip to it. DuckDB allows one space before it.
    start = rb'"(?:(?<![^\n]")|(?<=%b")|(?<=\n ")|(?<=%b "))' % (sign, sign)
    end = rb"(?=%b|\n|\Z)" % sign
    return re.compile(rb'%b(?:(?P<inside>%b)" *%b|[^\n]*?%b)' % (start, _INSIDE[style], end, end))


def _is_standard(content: Content, delimiter: bytes, lines: int) -> bool:
    """Whether it is all standard CSV, with no field of more `lines`. Arrow tells many times faster than `re`."""
    sign = re.escape(delimiter.decode()).replace("\\\t", "\t")
    line = r'(?:[^"\n]|"")*'
    field = rf'(?: ?"{line}(?:\n{line}){{0,{lines - 1}}}" *| ?(?:[^ "{sign}\n][^{sign}\n]*)?)'
    offsets = pa.array([0, len(content)], pa.int64()).buffers()[1]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(content)])
    return bool(pc.match_substring_regex(whole, rf"\A{field}(?:(?:{sign}|\n){field})*\z")[0].as_py())


def _escapes_with_backslashes(content: Content, delimiter: bytes) -> bool:
    """As Spark does. The reading that leaves fewer quotes unexplained is the writer's."""
    backslash = content.find(b"\\")  # one byte is found far faster than two
    first = content.find(b'\\"', backslash) if backslash >= 0 else -1
    if first < 0:
        return False
    sample = content[0 if first < 1 << 20 else content.rfind(b"\n", 0, first) + 1 : first + (1 << 20)]

    def explained(style: str) -> int:
        fields = _fields(delimiter, style).finditer(sample)
        return sum(field[0].count(b'"') for field in fields if field["inside"] is not None)

    def breaks(style: str) -> int:
        return sum(field[0].count(b"\n") for field in _fields(delimiter, style).finditer(sample))

    return (explained("backslash"), -breaks("backslash")) > (explained("doubled"), -breaks("doubled"))


def _rows_within(content: Content, field: re.Match[bytes], delimiter: bytes, width: int) -> int:
    """How many later lines of a quoted field look like rows of the file, if most do."""
    end = content.find(b"\n", field.end())
    text = content[content.rfind(b"\n", 0, field.start()) + 1 : end if end >= 0 else len(content)]
    lines = [line for line in text.split(b"\n") if line.strip()]
    if not any(line.count(delimiter) >= width - 1 for line in lines[1:]):
        return 0
    first, *later = (line.split(delimiter) for line in lines)

    def numbered(values: list[bytes]) -> set[int]:
        """The places with a digit, from the left and from the right, since a query may hold the delimiter."""
        places = [place for place, value in enumerate(values) if b'"' not in value and re.search(rb"\d", value)]
        return {*places, *(place - len(values) for place in places)}

    # Prose may have the right number of commas by chance, but has no ids or times where the rows have them.
    if places := numbered(first):
        rows = sum(len(values) >= width and bool(places & numbered(values)) for values in later)
    else:
        rows = sum(len(values) == width for values in later)
    if 2 * rows < len(later) or (len(first) < width and rows < MANY_ROWS):
        return 0
    return rows


@dataclass
class _Survey:
    """Of the fields that start with a quote. Places are offsets of the first of each kind."""

    stray: int | None = None  # not properly quoted
    unclosed: int | None = None  # of those, with no second quote
    spanning: int | None = None  # properly quoted, over several lines
    doubtful: int | None = None  # of those, the one around most lines that look like rows
    doubtful_fields: int = 0
    most_rows: int = 0  # in a doubtful field
    real_fields: int = 0  # of several lines that do not look like rows
    longest: tuple[int, int] = (0, 0)  # length and place

    @property
    def trusted(self) -> bool:
        return self.real_fields >= max(MANY_FIELDS, 2 * self.doubtful_fields)


def _survey(content: Content, delimiter: bytes, style: str, width: int) -> _Survey:
    found = _Survey()
    for field in _fields(delimiter, style).finditer(content):
        if field["inside"] is None:
            if found.stray is None:
                found.stray = field.start()
            if found.unclosed is None and field[0].count(b'"') == 1:
                found.unclosed = field.start()
        elif b"\n" in field["inside"]:
            found.longest = max(found.longest, (len(field[0]), field.start()))
            if found.spanning is None:
                found.spanning = field.start()
            if found.trusted and field["inside"].count(b"\n") < LONG_FIELD:
                continue
            if rows := _rows_within(content, field, delimiter, width):
                if rows > found.most_rows:
                    found.most_rows = rows
                    found.doubtful = field.start()
                found.doubtful_fields += 1
            else:
                found.real_fields += 1
                if found.real_fields == MANY_FIELDS and found.trusted and _is_standard(content, delimiter, LONG_FIELD):
                    break  # a catalog with descriptions of several lines, and nothing more to find
    return found


def _spans_lines(content: Content, found: _Survey, source: str, style: str) -> bool:
    """Whether the file's writer quoted line breaks. Refuses a file that speaks both for it and against it."""
    if found.trusted:
        # Among many real fields, a few lines look like rows by chance.
        place = found.doubtful if found.most_rows >= LONG_FIELD else found.unclosed
    elif found.real_fields:
        is_in_doubt = found.most_rows >= MANY_ROWS or found.doubtful_fields > found.real_fields
        place = found.doubtful if is_in_doubt else found.stray
    elif found.stray is not None or found.most_rows >= MANY_ROWS:
        return False
    else:
        place = found.doubtful
    if place is None:
        return True
    raise InputError(
        f"A quote in line {line_at(content, place)} of {source} never closes where its field ends, and may hide rows. "
        "If each line is a row, add --set inputs.quotes=text. "
        f"If fields may span lines, add --set inputs.quotes={style}."
    )


def _rewrite(content: Content, target: Path, delimiter: bytes, style: str) -> None:
    with target.open("wb") as copy:
        done = 0
        for field in _fields(delimiter, style).finditer(content):
            if field["inside"] is None:
                if field.end() == len(content) and field[0].count(b'"') == 1:
                    break  # the file is cut off in this field, and DuckDB rejects the row
                value = field[0]
            elif style == "backslash" and b"\\" in field["inside"]:
                value = re.sub(rb'\\(["\\])', rb"\1", field["inside"])
            else:
                continue
            copy.writelines((memoryview(content)[done : field.start()], b'"', value.replace(b'"', b'""'), b'"'))
            done = field.end()
        copy.write(memoryview(content)[done:])


def settle(path: Path, source: str, delimiter: str, width: int, stated: str | None, limit: int) -> list[str]:
    """Make the file at `path` standard CSV. `stated` is `inputs.quotes`. Returns notes."""
    sign = delimiter.encode()
    draft = path.with_name("quoted")
    notes = []
    with mapped(path) as content:
        if content.find(b'"') < 0:
            return []
        style = stated or ("backslash" if _escapes_with_backslashes(content, sign) else "doubled")
        if style != "backslash" and _is_standard(content, sign, lines=1):
            return []
        found = _survey(content, sign, style, width)
        if not stated and not _spans_lines(content, found, source, style) and found.doubtful is not None:
            style = "text"
            found = _survey(content, sign, style, width)
        if found.longest[0] > limit:
            raise too_long(source, line_at(content, found.longest[1]), limit)
        if found.stray is not None:
            notes.append(f"has quotes that were read as text, first in line {line_at(content, found.stray)}")
        if style == "backslash":
            notes.append("escapes quotes with backslashes")
        if found.spanning is not None:
            notes.append(f"has quoted fields of several lines, first in line {line_at(content, found.spanning)}")
        if found.stray is None and style != "backslash":
            return notes
        _rewrite(content, draft, sign, style)
    draft.replace(path)
    return notes
