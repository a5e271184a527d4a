"""`events.where`: a SQL condition on a file's own columns, and nothing more."""

import sqlglot
from sqlglot import exp

from sidflow.lib.errors import InputError, some
from sidflow.readers.tables import Records

_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, exp.In, exp.Is, exp.Like, exp.ILike)
_OTHERS = (exp.And, exp.Or, exp.Not, exp.Paren, exp.Column, exp.Identifier, exp.Literal, exp.Null, exp.Boolean, exp.Neg)


def parse_condition(condition: str) -> exp.Expr:
    hint = "It may compare columns with values, using AND, OR, NOT, IN, BETWEEN, LIKE and IS NULL."
    try:
        tree = sqlglot.parse_one(condition, dialect="duckdb")
    except sqlglot.errors.SqlglotError:
        raise InputError(f"`events.where` is not a condition: {condition!r}. {hint}") from None
    for node in tree.walk():
        if not isinstance(node, _COMPARISONS + _OTHERS):
            raise InputError(f"`events.where` cannot use {node.sql()!r}. {hint}")
    return tree


def _name(column: exp.Column) -> str:
    return ".".join(part.name for part in column.parts)


def column_names(condition: str | None) -> list[str]:
    return [_name(column) for column in parse_condition(condition).find_all(exp.Column)] if condition else []


def condition_sql(condition: str, records: Records) -> str:
    """Fields are text, so one that is compared with a number or a truth value is cast to it."""
    tree = exp.paren(parse_condition(condition))
    for column in list(tree.find_all(exp.Column)):
        name = _name(column)
        sql = records.find(name)
        if sql is None:
            raise InputError(
                f"`events.where` names {name!r}, but the columns of {records.source} are "
                f"{some((name for name, _ in records.columns), 40)}. Text goes in single quotes."
            )
        comparison = column.parent if isinstance(column.parent, _COMPARISONS) else None
        if comparison is None or comparison.find(exp.Boolean):
            sql = f"CAST({sql} AS BOOLEAN)"
        elif any(value.is_number for value in comparison.find_all(exp.Literal)):
            sql = f"CAST({sql} AS DECIMAL(38, 12))"
        column.replace(exp.var(sql))
    return tree.sql(dialect="duckdb")
