"""Lists in a row: the items of an event, and name/value pairs such as GA4's `event_params`.

A dotted path may go through one list. Its SQL is added to the file's columns once the path is asked for.
"""

import json
from collections.abc import Iterable, Iterator

from sidflow.readers.headers import plain
from sidflow.readers.tables import Records, json_paths, json_pointer, literal

_NAME_KEYS = ("key", "name")
# GA4 keeps a value under the name of its type.
_VALUE_KEYS = ("string_value", "int_value", "double_value", "float_value")


def _elements(sql: str) -> str:
    """A value that is no list counts as a list of one."""
    return f"CASE json_type({sql}) WHEN 'ARRAY' THEN {sql}->'$[*]' WHEN 'NULL' THEN [] ELSE [{sql}] END"


def _split(records: Records, path: str) -> tuple[str, str] | None:
    """The list that a path names or goes through, and the rest of the path."""
    parts = path.split(".")
    for length in range(len(parts), 0, -1):
        for name in records.lists:
            if plain(name) == plain(".".join(parts[:length])):
                return name, ".".join(parts[length:])
    return None


def _of_element(path: str) -> str:
    return f"nullif(element->>{json_pointer(tuple(path.split('.')) if path else ())}, '')"


def _named_value(sql: str, name: str) -> str:
    names = ", ".join(f"(pair->>'{key}')" for key in _NAME_KEYS)
    value = f"(list_filter({_elements(sql)}, lambda pair: {literal(name)} IN ({names}))[1]->'value')"
    typed = ", ".join(f"{value}->>'{key}'" for key in _VALUE_KEYS)
    return f"nullif(if(json_type({value}) = 'OBJECT', coalesce({typed}), {value}->>'$'), '')"


def explode(records: Records, path: str) -> str:
    """If `path` leads to a list of items, give each a row. Returns the SQL for a row that has none, such as a page
    view: it is no event, and no fault either."""
    split = _split(records, path)
    if split is None:
        return "false"
    name, rest = split
    if rest and (records.find(path) or records.any(f"{_named_value(records.lists[name], rest)} IS NOT NULL")):
        return "false"
    elements = _elements(records.lists[name])
    view = f"SELECT *, unnest(if(len({elements}) > 0, {elements}, [NULL])) AS element FROM ({records.view})"
    sql = _of_element(rest)
    found = f"SELECT 1 FROM ({view}) WHERE {sql} IS NOT NULL AND (json_type(element) = 'OBJECT') = {bool(rest)} LIMIT 1"
    if records.database.execute(found).fetchall():
        records.database.execute(f"CREATE OR REPLACE VIEW records AS {view}")
        records.exploded = name
        records.columns = [column for column in records.columns if plain(column[0]) != plain(path)] + [(path, sql)]
        return "element IS NULL"
    return "false"


def expose(records: Records, paths: Iterable[str]) -> None:
    """Make columns of the paths that lead to a value in a list."""
    for path in paths:
        split = _split(records, path)
        if split is None or records.find(path):
            continue
        name, rest = split
        sql = _of_element(rest) if name == records.exploded else _named_value(records.lists[name], rest)
        if records.any(f"{sql} IS NOT NULL"):
            records.columns.append((path, sql))


def inner_paths(records: Records) -> Iterator[str]:
    """Paths into the lists of the first rows, to suggest."""
    for name, sql in records.lists.items():
        rows = records.database.execute(f"SELECT {sql}::VARCHAR FROM records LIMIT 200").fetchall()
        for (text,) in rows:
            elements = json.loads(text or "[]")
            if isinstance(elements, list):
                for element in elements[:50]:
                    if isinstance(element, dict) and "value" in element:
                        yield from (f"{name}.{element[key]}" for key in _NAME_KEYS if key in element)
                    else:
                        yield from (".".join((name, *keys)) for keys, _ in json_paths(element))
