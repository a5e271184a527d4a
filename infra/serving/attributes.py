"""The catalog's own columns beside a model: for filters, and for answers that ask for them."""

import threading
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib import column_types
from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns, attribute_name
from sidflow.lib.errors import InputError, some
from sidflow.lib.idmap import positions
from sidflow.lib.index.allowed import Allowed
from sidflow.storage import store

if TYPE_CHECKING:
    from sidflow.lib.conditions import Use

KEPT_FILTERS = 64  # each has a few bytes for every item
MOST_MENTIONS = 100
_WRONG_KIND = {
    "number": "compares {name} with a number, but its values are not all numbers written in one way: {values}. "
    "Text goes in single quotes.",
    "truth": "takes {name} for true or false, but its values include {values}. Compare it with one of them.",
}


class ItemColumns:
    """A stored table in the order of a model's items. A column is read when it is first needed."""

    def __init__(self, table: Path, item_ids: pa.Array) -> None:
        # Open files outlast their folder, which may be pruned while the model serves.
        self._files = [store.open_parquet(file) for file in store.table_files(str(table))]
        self._reading = threading.Lock()
        self._item_ids = item_ids
        self.names = self._files[0].schema_arrow.names
        self.column: Callable[[str], pa.Array] = cache(lambda name: self._read(name).take(self._rows))

    def _read(self, name: str) -> pa.Array:
        with self._reading:  # threads may share a model, but not a file
            return pa.concat_tables(file.read([name], use_threads=False) for file in self._files)[name].combine_chunks()

    @cached_property
    def _rows(self) -> Array:
        return positions(self._item_ids, self._read(Columns.ITEM))


@cache
def _database() -> Any:
    import duckdb

    return duckdb.connect(config={"enable_external_access": False, "threads": 1})


class Attributes(ItemColumns):
    def __init__(self, table: Path, item_ids: pa.Array) -> None:
        super().__init__(table, item_ids)
        self._read_as = cache(lambda name, reading: reading(self.column(name)))
        self.passing: Callable[[str], Allowed] = lru_cache(KEPT_FILTERS)(self._passing)

    def _values(self, use: Use) -> pa.Array:
        """The column, as the kind of value that it is compared with."""
        name = attribute_name(use.name)
        if name not in self.names:
            raise InputError(
                f"`where` names {use.name!r:.80}, but the catalog's columns are {some(self.names, 60)}. "
                "Text goes in single quotes."
            )
        texts = self.column(name)
        if use.kind in _WRONG_KIND:
            values = self._read_as(name, column_types.numbers if use.kind == "number" else column_types.truths)
            if values is None:
                examples = some(pc.unique(texts).drop_null()[:6].to_pylist(), 5)
                raise InputError("`where` " + _WRONG_KIND[use.kind].format(name=name, values=examples))
            return values
        if use.kind == "pattern" or name == Columns.ITEM:
            return texts
        # So '20' is less than a price of 100, and 'true' is a CSV's True.
        own = self._read_as(name, column_types.typed)
        quoted = column_types.typed(pa.array(use.texts, pa.string()))
        if pa.types.is_boolean(own.type):
            return own if not use.texts or pa.types.is_boolean(quoted.type) else texts
        is_number = pa.types.is_integer(quoted.type) or pa.types.is_floating(quoted.type)
        return own.cast(pa.float64()) if own.type != texts.type and (is_number or not use.texts) else texts

    def _passing(self, condition: str) -> Allowed:
        """As in SQL, an item with no value passes no comparison."""
        import duckdb

        from sidflow.lib.conditions import condition_sql, parse_condition

        columns = {"nothing": pa.nulls(len(self._item_ids))}  # a condition need not name a column

        def column(use: Use) -> str:
            if len(columns) > MOST_MENTIONS:
                raise InputError(f"`where` may name columns {MOST_MENTIONS} times. For a list of values, use IN.")
            name = f"c{len(columns)}"
            columns[name] = self._values(use)
            return name

        sql = condition_sql(parse_condition(condition, "where"), column)
        try:
            with _database().cursor() as cursor:
                found = cursor.from_arrow(pa.table(columns)).project(f"coalesce({sql}::BOOLEAN, false) AS passes")
                return Allowed(np.asarray(found.fetchnumpy()["passes"]))
        except duckdb.Error as error:
            raise InputError(f"`where` cannot be applied: {str(error).splitlines()[0]:.300}") from None

    def of(self, items: Array) -> list[dict[str, Any]]:
        """Every column of each of these items."""
        names = [name for name in self.names if name != Columns.ITEM]
        table = pa.table({name: self._read_as(name, column_types.typed).take(items) for name in names})
        return table.to_pylist() if names else [{} for _ in items]
