"""OpenSearch User Behavior Insights logs: queries, events and bulk headers in one file."""

from sidflow.lib.columns import Columns
from sidflow.lib.errors import some
from sidflow.readers.tables import Records

COLUMNS = {Columns.ITEM: "event_attributes.object.object_id", Columns.TYPE: "action_name"}
TYPES = {"item_click": "click", "add_to_cart": "cart"}
Fields = dict[str, str | None]


def recognises(records: Records) -> bool:
    return all(records.find(name) for name in COLUMNS.values())


def _first(*choices: str | None) -> str | None:
    return f"coalesce({', '.join(filter(None, choices))})" if any(choices) else None


def completed(records: Records, fields: Fields, types: dict[str, str]) -> tuple[Fields, dict[str, str]]:
    """With queries joined by `query_id`. Such logs record every action on a page, so unknown ones are ignored."""
    query, query_id = _first(records.find("user_query"), fields[Columns.QUERY]), records.find("query_id")
    if query and query_id:
        asked = f"SELECT {query_id} AS id, min({query}) AS text FROM records GROUP BY id"
        records.database.execute(f"CREATE TABLE asked AS {asked}")
        query = _first(query, f"(SELECT text FROM asked WHERE id = {query_id})")
    actions = f"SELECT DISTINCT lower(trim({fields['event_type']})) FROM records WHERE {fields['item_id']} IS NOT NULL"
    types = TYPES | types
    others = sorted(name for (name,) in records.database.execute(actions).fetchall() if name and name not in types)
    ignored = f"; the actions {some(others, 20)} were ignored (see `events.types`)" if others else ""
    records.notes.append(f"is a User Behavior Insights log{ignored}")
    user = _first(fields[Columns.USER], records.find("client_id"))
    return fields | {Columns.QUERY: query, Columns.USER: user}, types | dict.fromkeys(others, "ignore")
