"""The header and the delimiter of delimited text."""

import csv
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

HEADER_WITHIN = 50  # lines
DELIMITERS = (",", "\t", ";", "|", "::")
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")


class Header(NamedTuple):
    line: int  # 0 if the file has none
    delimiter: str
    names: list[str]
    sample: list[list[str]]  # the lines that follow


def plain(name: str) -> str:
    """`Item ID`, `itemId` and `item_id` name one column."""
    return re.sub(r"[\W_]", "", name.casefold())


def split(line: str, delimiter: str) -> list[str]:
    if len(delimiter) > 1:
        return [value.strip() for value in line.split(delimiter)]
    return [value.strip() for value in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _shape(value: str) -> str:
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", value))


def looks_like_a_row(names: list[str], sample: list[list[str]]) -> bool:
    """Whether the line that was taken for a header has an address, a number, or an id like those below it."""
    for place, name in enumerate(names):
        if re.search(r"^\d|\w@\w", name):
            return True
        below = [row[place] for row in sample if place < len(row)]
        if re.search(r"\d", name) and _shape(name) in map(_shape, below):
            return True
    return False


def find_header(path: Path, wanted: set[str], stated: list[str]) -> Header:
    """The first line that names a wanted column, which passes over any title. Failing that, the `stated` names, or
    else the widest of the first lines."""
    with path.open(encoding="utf-8") as file:
        starts = (line[:100_000] for line in file)  # the csv module refuses longer fields
        lines = list(islice(starts, HEADER_WITHIN))
    splits: list[tuple[int, str, list[str]]] = []
    named = []
    for number, text in enumerate(lines, 1):
        ways = [(number, sign, [_RECBOLE_TYPE.sub("", name) for name in split(text, sign)]) for sign in DELIMITERS]
        splits += ways
        if named := [way for way in ways if wanted & set(map(plain, way[2]))]:
            break
    if stated and not named:
        line = 0
        names = stated
        delimiter = max(DELIMITERS, key=lambda sign: sum(len(split(text, sign)) == len(stated) for text in lines))
    else:
        choices = named or splits[: 5 * len(DELIMITERS)]
        line, delimiter, names = max(choices, key=lambda way: sum(map(bool, way[2])), default=(0, ",", []))
    return Header(line, delimiter, names, [split(text, delimiter) for text in lines[line:]])
