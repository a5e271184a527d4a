"""Values that stand for no user or no query, such as `guest` and `(not set)`.

Spelling alone never decides, since `NA` and `0` are also real ids. It only lowers the bar for what a value must do
in the log: a user's placeholder has far more events than any person, and a query's says nothing of what is clicked.
"""

import re

import duckdb

from sidflow.config import Events
from sidflow.lib.columns import Columns
from sidflow.lib.errors import some
from sidflow.readers.headers import plain
from sidflow.readers.tables import literal
from sidflow.storage.records import Reading

FEWEST_EVENTS = 20
BUSIER = 4  # than the third busiest user: a shop may have a wholesaler and a bot
_WORDS = re.compile(
    r"|0+|n|na|nan|nil|null|none|undefined|unknown|empty|blank|missing|default|false|not(set|provided|available)"
    r"|no(user|query|search|value|ne)|(guest|anon|anonymous)(user)?|(not|un)loggedin|loggedout|unregistered"
)
Database = duckdb.DuckDBPyConnection


def _is_usual(value: str) -> bool:
    """Spelt as programs spell nothing. `plain` leaves `n` of `\\N`, and nothing of `-` and `*`."""
    return value == "-1" or bool(_WORDS.fullmatch(plain(value)))


def _busiest(database: Database, events: str) -> tuple[dict[str, int], int]:
    """The most frequent values with their events, and the events that have any value."""
    counts = f"SELECT value, count(*) AS n FROM {events} WHERE value IS NOT NULL GROUP BY value"
    rows = database.execute(
        f"SELECT value, n, sum(n) OVER () FROM ({counts}) ORDER BY n DESC, value LIMIT 50"
    ).fetchall()
    return {value: count for value, count, _ in rows}, rows[0][2] if rows else 0


def _is_a_crowd(database: Database, events: str, value: str) -> bool:
    """A bot or a wholesaler has an id like the others, or comes in bursts. Guests are there whenever anyone is."""
    own = f"value = {literal(value)}"
    shape = r"(regexp_matches({0}, '\d'), regexp_matches({0}, '\pL'))"
    alike = f"{shape.format('value')} = {shape.format(literal(value))}"
    others, like_it = database.execute(
        f"SELECT count(*), count(*) FILTER ({alike}) FROM (SELECT DISTINCT value FROM {events} WHERE NOT {own})"
    ).fetchall()[0]
    repeats_one_digit = re.fullmatch(r"(\d)\1{4,}", value)
    if others < 20 or (like_it > others / 20 and not repeats_one_digit):
        return False
    # By the others' clock: in how many twentieths of their events does it appear?
    passed = f"count(*) FILTER (NOT {own}) OVER (ORDER BY timestamp, row) / count(*) FILTER (NOT {own}) OVER ()"
    spans = f"SELECT value, floor(19.99 * {passed}) AS span FROM {events} WHERE value IS NOT NULL"
    return bool(database.execute(f"SELECT count(DISTINCT span) >= 16 FROM ({spans}) WHERE {own}").fetchall()[0][0])


def _users(database: Database, events: str, reading: Reading) -> dict[str, int]:
    counts, total = _busiest(database, events)
    ordinary = [count for value, count in counts.items() if not _is_usual(value)]
    bar = max(FEWEST_EVENTS, BUSIER * min(ordinary[:3], default=0))
    found = {}
    for value, count in counts.items():
        if count < bar:
            break
        if _is_usual(value) or (3 * count >= total and _is_a_crowd(database, events, value)):
            found[value] = count
        elif 5 * count >= total:
            # The id may be a person's, so the note does not show it.
            reading.notes.append(
                f"has one user_id with {count / total:.0%} of its events, which was kept as a user; if it stands for "
                "guests, add --set events.placeholders.user_id=VALUE"
            )
    return found


def _agreement(database: Database, events: str, condition: str, within: str = "true") -> float | None:
    """The chance that two events, of the same group, name the same item."""
    items = f"SELECT {within} AS kind, count(*)::DOUBLE AS n FROM {events} WHERE {condition} GROUP BY kind, item_id"
    groups = f"SELECT sum(n * (n - 1)) AS same, sum(n) * (sum(n) - 1) AS pairs FROM ({items}) GROUP BY kind"
    query = f"SELECT avg(same / pairs) FROM ({groups}) WHERE pairs > 0"
    chance: float | None = database.execute(query).fetchall()[0][0]
    return chance


def _queries(database: Database, events: str) -> dict[str, int]:
    # Only a value that is spelt like nothing, or has a large share, can be one; most logs have none.
    counts, total = _busiest(database, events)
    suspects = [value for value, n in counts.items() if n >= FEWEST_EVENTS and (_is_usual(value) or 4 * n >= total)]
    if not suspects:
        return {}
    others = f"value NOT IN ({', '.join(map(literal, suspects))})"
    by_chance = _agreement(database, events, others)
    by_query = _agreement(database, events, others, "value")
    found = {}
    for value in suspects:
        own = _agreement(database, events, f"value = {literal(value)}") or 0
        like_the_whole_log = by_chance is None or own <= 2 * by_chance
        unlike_a_query = by_query is not None and 3 * own < by_query
        if _is_usual(value):
            is_placeholder = like_the_whole_log or unlike_a_query
        else:
            is_placeholder = like_the_whole_log and unlike_a_query
        if is_placeholder:
            found[value] = counts[value]
    return found


def blanked(database: Database, table: str, name: str, sql: str, reading: Reading, settings: Events) -> str:
    """The SQL for the column `name`, with NULL for its placeholders. `sql` gives it as it stands."""
    events = f"(SELECT {sql} AS value, item_id, timestamp, row FROM {table})"
    stated = settings.placeholders.get("user_id" if name == Columns.USER else "query")
    if stated is not None:
        listed = f"list_contains([{', '.join(map(literal, stated))}]::VARCHAR[], value)"
        found = dict(
            database.execute(f"SELECT value, count(*) FROM {events} WHERE {listed} GROUP BY 1 ORDER BY 1").fetchall()
        )
    elif name == Columns.USER:
        found = _users(database, events, reading)
    else:
        found = _queries(database, events)
    if not found:
        return sql
    reading.placeholders[name] = list(found)
    reading.notes.append(
        f"has {some(found)} for {name} in {sum(found.values()):,} events, which was taken for a placeholder "
        f"and read as no {name} (see `events.placeholders`)"
    )
    return f"if({sql} IN ({', '.join(map(literal, found))}), NULL, {sql})"
