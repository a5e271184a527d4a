"""Weights of events, and the pairs that they add up to."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
from scipy import sparse

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.digests import combined, digests, uniform
from sidflow.lib.features.sessions import microseconds
from sidflow.lib.idmap import positions
from sidflow.lib.neighbours import near_events

# In a weight of one. Sums of whole grains do not depend on the order of adding, so neither do the IDs.
GRAINS = 1 << 28
MOST_HALVINGS = 60
LEAST_WEIGHT = 1e-12


def event_weights(events: pa.Table, by_type: Mapping[str, float], now: int, half_life: float) -> Array:
    """(events,): the weight of each one's type, halved with age. Times are microseconds; no time means no decay."""
    weights = np.array(list(by_type.values()), float)[positions(events[Columns.TYPE], pa.array(list(by_type)))]
    ages = np.where(events[Columns.TIME].is_valid(), now - microseconds(events).astype(float), 0)
    return np.asarray(weights * np.exp2(-np.clip(ages / half_life, -MOST_HALVINGS, MOST_HALVINGS)))


def _heaviest(keys: Array, grains: Array, most: int) -> Array:
    """Rows. Ties are settled by the keys, which are hashes."""
    if len(keys) <= most:
        return np.arange(len(keys))
    return np.argpartition(-(grains + uniform(keys)), most)[:most]


def _summed(sides: dict[str, tuple[pa.Array, Array]], weights: Array, about: pa.Array | None, most: int) -> pa.Table:
    """Each of the two `sides` has its distinct values, and the (pairs,) rows of those."""
    (left, rows), (right, columns) = sides.values()
    grains = np.rint(weights * GRAINS)
    if about is not None:
        wanted = [(positions(ids, about) >= 0)[own] for name, (ids, own) in sides.items() if name != Columns.QUERY]
        rows, columns, grains = (each[np.any(wanted, 0)] for each in (rows, columns, grains))
    sums = sparse.csr_array((grains, (rows, columns)), (len(left), len(right))).tocoo()
    keys = combined(digests(left)[sums.row], digests(right)[sums.col])
    kept = _heaviest(keys, sums.data, most)
    values = left.take(sums.row[kept]), right.take(sums.col[kept]), keys[kept], sums.data[kept]
    return pa.table(list(values), [*sides, Columns.KEY, "grains"])


def _encoded(column: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    encoded = column.combine_chunks().dictionary_encode()
    return encoded.dictionary, np.asarray(encoded.indices)


def query_pairs(events: pa.Table, most: int, about: pa.Array | None = None) -> pa.Table:
    """The heaviest: query, item_id, key and grains. With `about`, only of those items."""
    searches = events.select([Columns.QUERY, Columns.ITEM, Columns.WEIGHT]).drop_null()
    sides = {name: _encoded(searches[name]) for name in (Columns.QUERY, Columns.ITEM)}
    return _summed(sides, searches[Columns.WEIGHT].to_numpy(), about, most)


def neighbour_pairs(events: pa.Table, reach: int, most: int, about: pa.Array | None = None) -> pa.Table:
    """Likewise: item_id, other_id (the earlier one), key and grains. `events` are in the order of a log."""
    ids, numbers = _encoded(events[Columns.ITEM])
    weights = events[Columns.WEIGHT].to_numpy()
    parts = []
    for earlier, later, share in near_events(events[Columns.OWNER].to_numpy(), numbers, reach):
        parts.append((numbers[later], numbers[earlier], share * weights[later]))
    later, earlier, shares = (np.concatenate(columns) for columns in zip(*parts, strict=True))
    del parts
    return _summed({Columns.ITEM: (ids, later), "other_id": (ids, earlier)}, shares, about, most)


def heaviest_pairs(parts: Iterable[pa.Table], most: int) -> pa.Table:
    """The sum of one or more tables of pairs, with a `weight` in place of key and grains.

    It keeps twice `most` as it goes. So a pair that is light in every part may be missed.
    """

    def added(tables: list[pa.Table], room: int) -> pa.Table:
        table = pa.concat_tables(tables)
        keys, first, groups = np.unique(table[Columns.KEY].to_numpy(), return_index=True, return_inverse=True)
        grains = np.bincount(groups, table["grains"].to_numpy())
        kept = np.sort(_heaviest(keys, grains, room))
        return table.drop_columns("grains").take(first[kept]).append_column("grains", pa.array(grains[kept], "f8"))

    sums: list[pa.Table] = []
    for part in parts:
        sums = [added([*sums, part], 2 * most)] if sums else [part]
    total = added(sums, most)
    weights = np.maximum(total["grains"].to_numpy() / GRAINS, LEAST_WEIGHT)
    return total.drop_columns([Columns.KEY, "grains"]).append_column(Columns.WEIGHT, pa.array(weights))
