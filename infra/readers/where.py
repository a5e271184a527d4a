"""`events.where`: a condition on a log's own columns."""

from sidflow.lib.conditions import Use, condition_sql, parse_condition, uses
from sidflow.lib.errors import InputError, some
from sidflow.readers.tables import Records

SETTING = "events.where"
_CASTS = {"truth": "BOOLEAN", "number": "DECIMAL(38, 12)"}


def column_names(condition: str | None) -> list[str]:
    return [use.name for use in uses(parse_condition(condition, SETTING))] if condition else []


def kept_rows(condition: str, records: Records) -> str:
    """As SQL. Fields are text, so one that is compared with a number or a truth value is cast to it."""

    def field(use: Use) -> str:
        sql = records.find(use.name)
        if sql is None:
            raise InputError(
                f"`{SETTING}` names {use.name!r}, but the columns of {records.source} are "
                f"{some((name for name, _ in records.columns), 40)}. Text goes in single quotes."
            )
        return f"CAST({sql} AS {_CASTS[use.kind]})" if use.kind in _CASTS else sql

    return condition_sql(parse_condition(condition, SETTING), field)
