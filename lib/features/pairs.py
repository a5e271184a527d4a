"""Weights of events, and the pairs that they add up to."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.features.roles import microseconds
from sidflow.lib.idmap import positions
from sidflow.lib.neighbours import near_events

GRAINS = (
    1 << 28
)  # in a weight of one. Sums of whole grains do not depend on the order of adding, so neither do the IDs.
MOST_HALVINGS = 60


def event_weights(events: pa.Table, by_type: Mapping[str, float], now: int, half_life: float) -> Array:
    """(events,): the weight of each one's type, halved with age. Times are microseconds; no time means no decay."""
    weights = np.array(list(by_type.values()), float)[positions(events[Columns.TYPE], pa.array(list(by_type)))]
    ages = np.where(events[Columns.TIME].is_valid(), now - microseconds(events).astype(float), 0)
    return np.asarray(weights * 0.5 ** np.clip(ages / half_life, -MOST_HALVINGS, MOST_HALVINGS))


def _summed(columns: dict[str, pa.Array], weights: Array) -> pa.Table:
    table = pa.table(columns | {"grains": np.rint(weights * GRAINS)})
    return table.group_by(list(columns)).aggregate([("grains", "sum")]).rename_columns([*columns, "grains"])


def query_pairs(events: pa.Table) -> pa.Table:
    """query, item_id and grains."""
    searches = events.filter(events[Columns.QUERY].is_valid())
    columns = {name: searches[name] for name in (Columns.QUERY, Columns.ITEM)}
    return _summed(columns, searches[Columns.WEIGHT].to_numpy())


def neighbour_pairs(events: pa.Table, reach: int) -> pa.Table:
    """item_id, other_id (the earlier one) and grains. `events` hold whole users, in the order of a log."""
    items, weights = events[Columns.ITEM].combine_chunks().dictionary_encode(), events[Columns.WEIGHT].to_numpy()
    numbers, parts = np.asarray(items.indices), []
    for earlier, later, share in near_events(events[Columns.OWNER].to_numpy(), numbers, reach):
        parts.append((numbers[later], numbers[earlier], share * weights[later]))
    later, earlier, shares = (np.concatenate(columns) for columns in zip(*parts, strict=True))
    table = _summed({Columns.ITEM: later, "other_id": earlier}, shares)
    names = {name: items.dictionary.take(table[name]) for name in (Columns.ITEM, "other_id")}
    return pa.table(names | {"grains": table["grains"]})
