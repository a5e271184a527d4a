"""The language of `where`: SQL that compares columns with values, and can do nothing else."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import sqlglot
from sqlglot import exp

from sidflow.lib.errors import InputError

MAX_LENGTH = 100_000  # characters
_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, exp.In, exp.Is, exp.Like, exp.ILike)
_OTHERS = (exp.And, exp.Or, exp.Not, exp.Paren, exp.Column, exp.Identifier, exp.Literal, exp.Null, exp.Boolean, exp.Neg)
_HINT = "It may compare columns with values, using AND, OR, NOT, IN, BETWEEN, LIKE and IS NULL."


class Use(NamedTuple):
    """One mention of a column."""

    name: str
    kind: Literal["truth", "number", "text", "pattern"]  # of what it is compared with; `truth` where it stands alone
    texts: list[str]  # the quoted values of its comparison
    node: exp.Column


def parse_condition(condition: str, label: str) -> exp.Expr:
    """`label` is what errors call it."""
    if len(condition) > MAX_LENGTH:
        raise InputError(f"`{label}` has {len(condition):,} characters; the limit is {MAX_LENGTH:,}.")
    try:
        tree = sqlglot.parse_one(condition, dialect="duckdb")
    except sqlglot.errors.SqlglotError:
        raise InputError(f"`{label}` is not a condition: {condition!r:.200}. {_HINT}") from None
    for node in tree.walk():
        is_bare_list = isinstance(node, exp.In) and node.args.get("field")  # DuckDB would look for a table
        if is_bare_list or not isinstance(node, _COMPARISONS + _OTHERS):
            raise InputError(f"`{label}` cannot use {node.sql()!r:.200}. {_HINT}")
    return tree


def _use(column: exp.Column) -> Use:
    name = ".".join(part.name for part in column.parts)
    comparison = column.parent
    while isinstance(comparison, exp.Paren | exp.Neg):
        comparison = comparison.parent
    if not isinstance(comparison, _COMPARISONS) or comparison.find(exp.Boolean):
        return Use(name, "truth", [], column)
    values = list(comparison.find_all(exp.Literal))
    texts = [value.name for value in values if value.is_string]
    if len(texts) < len(values):
        return Use(name, "number", texts, column)
    return Use(name, "pattern" if isinstance(comparison, exp.Like | exp.ILike) else "text", texts, column)


def uses(tree: exp.Expr) -> list[Use]:
    return [_use(column) for column in tree.find_all(exp.Column)]


def condition_sql(tree: exp.Expr, sql_of: Callable[[Use], str]) -> str:
    """For DuckDB, with `sql_of` each column in its place."""
    tree = exp.paren(tree)
    for use in uses(tree):
        use.node.replace(exp.var(sql_of(use)))
    return tree.sql(dialect="duckdb", comments=False)
