"""Advice for a file that lacks a column of ours. Nothing here changes how a file is read."""

import logging
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache

from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.readers import lists
from sidflow.readers.headers import plain
from sidflow.readers.tables import MissingColumnError, Records

logger = logging.getLogger(__name__)

# Names as `plain` gives them, the likeliest first.
_LIKELY = {
    Columns.ITEM: (
        r"(item|product|article|object|content|doc|movie|listing)s?(u?id|no|number|code)?s?",
        r"(product|item|variant)?sku(id)?|(parent)?asin|handle|stockcode",
        r"id",
    ),
    Columns.USER: (
        r"(user|customer|shopper|member|buyer|reviewer)(pseudo)?(id|no|key|token)?|uid",
        r"(visitor|client|anonymous|device|cookie|distinct)(id)?",
        r"session(id)?",
    ),
    Columns.QUERY: (r"(search|user|raw)?(query|keyword)(text|string|s)?|search(term|phrase|text|string)?s?|q",),
    Columns.TIME: (
        r"(event|click|action|order|purchase|invoice)?(time|timestamp|datetime|ts|tstamp)(ms|utc)?",
        r"(created|occurred|clicked|received|sent)(at|on)|.*(time|timestamp|tstamp)",
        r".*date|day|dt",
    ),
    Columns.TYPE: (r"(action|feedback|interaction|behaviou?r|activity)(type|name)?|type", r"event(name|action)?"),
}
_EXAMPLES = {"events": "user_id,item_id,rating,timestamp", "items": "item_id,title", "users": "user_id,age"}


def _flags(records: Records, lacking: Iterable[str], used: Iterable[str | None]) -> str:
    taken = set(used)
    unused = [name for name, sql in records.columns if sql not in taken]
    if not unused:
        return ""
    inner = list(dict.fromkeys(lists.inner_paths(records)))
    unused = [name for name in unused if not any(path.startswith(f"{name}.") for path in inner)] + inner
    flags = []
    for ours in lacking:
        likely = (
            name
            for pattern in _LIKELY[ours]
            for name in unused
            if re.fullmatch(pattern, plain(name)) or re.fullmatch(pattern, plain(name.rpartition(".")[2]))
        )
        if name := next(likely, None):
            flags.append(f"--column {shlex.quote(f'{ours}={name}')}")
    return " ".join(flags)


@lru_cache(maxsize=64)
def _warn_once(folder: str, flags: str) -> None:
    """At once, since the summary comes only after training; and not for each of a folder's files."""
    logger.warning("A log in %s has unused columns that look like ours. To use them, add %s", folder, flags)


def unused_columns(records: Records, fields: Mapping[str, str | None]) -> list[str]:
    """A note, if columns that nothing uses look like those that the log lacks."""
    lacking = [name for name, sql in fields.items() if not sql]
    flags = _flags(records, lacking, fields.values()) if lacking else ""
    if not flags:
        return []
    _warn_once(records.source.rpartition("/")[0], flags)
    return [f"has unused columns that look like ours; to use them, add {flags}"]


@contextmanager
def advising(records: Records, ours: Iterable[str], mapping: Mapping[str, str], table: str) -> Iterator[None]:
    """Adds the likely cure to the refusal of a file with no id column."""
    try:
        yield
    except MissingColumnError as error:
        fields = {name: records.mapped(name, mapping) for name in ours}
        if flags := _flags(records, [name for name, sql in fields.items() if not sql], fields.values()):
            raise InputError(f"{error} Likely: {flags}") from None
        if records.format != "csv":
            raise
        raise InputError(
            f"{error} If it has no header, name its {len(records.columns) - len(records.partitions)} columns in order, "
            f"as in --set inputs.header.{table}={_EXAMPLES[table]}"
        ) from None
