"""How much each item is chosen, lately and of old."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.models.common.log import Log
from sidflow.lib.ragged import Ragged

HALF_LIVES = 1, 3, 7, 21, 60, np.inf  # days
TRENDING = tuple(f"trending {days}" for days in HALF_LIVES)  # the top item has 1
VISITORS = tuple(f"visitors {days}" for days in HALF_LIVES)  # named users' visits, of which all items have 1
NAMES = *TRENDING, *VISITORS, "events", "days since sold", "days on sale", "chosen again", "bought"


def decayed(groups: Array, ages: Array, half_life: float, count: int) -> Array:
    """(count,): the events of each group, where one counts half as much for every `half_life` of its age."""
    return np.bincount(groups, np.exp2(-np.minimum(ages / half_life, 100)), count)


@dataclass(frozen=True)
class Trends:
    values: Array  # (items, NAMES) float32; nought for an item with no events

    @classmethod
    def of(cls, log: Log, count: int) -> Self:
        """As of the log's end, for a catalog of `count` items."""
        ages, items = log.end - log.times, log.items
        named = np.flatnonzero(np.asarray(log.user_ids.is_valid())[log.users])
        visits = named[np.unique(log.visit_starts[named] << 32 | items[named], return_index=True)[1]]
        trending = [decayed(items, ages, days, count) for days in HALF_LIVES]
        visitors = [decayed(items[visits], ages[visits], days, count) for days in HALF_LIVES]
        events = np.bincount(items, minlength=count)
        newest, oldest = np.where(events, np.inf, 0), np.zeros(count)
        np.minimum.at(newest, items, ages)
        np.maximum.at(oldest, items, ages)
        users = np.bincount(Ragged.of_pairs(log.users[named], items[named], 0).values, minlength=count)
        columns = [
            *(each / max(each.max(initial=0), 1e-30) for each in trending),
            *(each / max(each.sum(), 1e-30) for each in visitors),
            events,
            newest,
            oldest,
            (np.bincount(items[named], minlength=count) - users) / (users + 5),
            np.bincount(items[log.kinds == 2], minlength=count) / (events + 5) * (log.kinds != 2).any(),
        ]
        return cls(np.column_stack(columns).astype(np.float32))

    def at(self, items: Array) -> dict[str, Array]:
        found = dict(zip(NAMES, self.values[items].T, strict=True))
        return found | {"new": (found["events"] == 0).astype(np.float32), "log events": np.log1p(found["events"])}

    @cached_property
    def _orders(self) -> Array:
        return np.argsort(-self.values[:, : len(TRENDING)].T, axis=1, kind="stable").astype(np.int32)

    def best(self, name: str, count: int, barred: Ragged) -> Array:
        """(requests, count) items or -1, by one of TRENDING, without each request's `barred`."""
        order = self._orders[TRENDING.index(name), : count + barred.lengths.max(initial=0)].astype(np.int64)
        offered = np.tile(order, (len(barred), 1))
        if len(barred.values):
            is_barred = barred.holds(np.repeat(np.arange(len(barred)), len(order)), offered.ravel())
            offered[is_barred.reshape(offered.shape)] = -1
            offered = np.take_along_axis(offered, np.argsort(offered < 0, axis=1, kind="stable"), 1)
        return offered[:, :count]
