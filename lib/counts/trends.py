"""How much each item is chosen, lately and of old."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.models.common.log import Log
from sidflow.lib.ragged import Ragged

HALF_LIVES = 1, 3, 7, 21, 60, np.inf  # days
TRENDING = tuple(f"trending {days}" for days in HALF_LIVES)  # the top item has 1
VISITORS = tuple(f"visitors {days}" for days in HALF_LIVES)  # named users' visits, of which all items have 1
NAMES = *TRENDING, *VISITORS, "events", "days since sold", "days on sale", "chosen again", "bought"


def decayed(groups: Array, ages: Array, half_life: float, count: int) -> Array:
    """(count,): the events of each group, where one counts half as much for every `half_life` of its age."""
    return np.bincount(groups, np.exp2(-np.minimum(ages / half_life, 100)), count)


def _firsts(events: Array, groups: Array, items: Array) -> Array:
    """Those of the `events` that are the first of their item in their group."""
    return events[np.unique(groups[events].astype(np.int64) << 32 | items[events], return_index=True)[1]]


@dataclass(frozen=True, eq=False)
class Trends:
    table: Array  # (any, NAMES) float32
    rows: Array  # (items,) of the table; -1 for an item with no events

    @classmethod
    def of(cls, log: Log, count: int) -> Self:
        """As of the log's end, for a catalog of `count` items."""
        return next(cls.at_moments(log, count, np.array([log.end])))

    @classmethod
    def at_moments(cls, log: Log, count: int, moments: Array) -> Iterator[Self]:
        """As they stood at each of these rising times. Together they cost about one pass over the log."""
        named = np.flatnonzero(np.asarray(log.user_ids.is_valid())[log.users])
        visits = _firsts(named, log.visit_starts, log.items)
        repeats = np.setdiff1d(named, _firsts(named, log.users, log.items), assume_unique=True)
        sums, tallies = np.zeros((2, len(HALF_LIVES), count)), np.zeros((4, count))
        first, last = np.full(count, np.inf), np.full(count, -np.inf)
        for before, now in zip([-np.inf, *moments], moments, strict=False):
            is_new = (log.times > before) & (log.times <= now)
            new = np.flatnonzero(is_new)
            for own, added in zip(sums, (new, visits[is_new[visits]]), strict=True):
                items, ages = log.items[added], now - log.times[added]
                for place, days in enumerate(HALF_LIVES):
                    own[place] *= 0.5 ** ((now - before) / days) if before > -np.inf else 0
                    own[place] += decayed(items, ages, days, count)
            counted = new, named[is_new[named]], repeats[is_new[repeats]], new[log.kinds[new] == 2]
            tallies += [np.bincount(log.items[each], minlength=count) for each in counted]
            np.minimum.at(first, log.items[new], log.times[new])
            np.maximum.at(last, log.items[new], log.times[new])
            (trending, visitors), (events, by_users, repeated, bought) = sums, tallies
            columns = [
                *(each / max(each.max(initial=0), 1e-30) for each in trending),
                *(each / max(each.sum(), 1e-30) for each in visitors),
                events,
                np.where(events, now - last, 0),
                np.where(events, now - first, 0),
                repeated / (by_users - repeated + 5),
                bought / (events + 5) * (log.kinds != 2).any(),
            ]
            active = events > 0
            table = np.column_stack([each[active] for each in columns]).astype(np.float32)
            yield cls(table, np.where(active, active.cumsum(dtype=np.int32) - 1, -1))

    def values(self, items: Array | slice = slice(None), names: int = len(NAMES)) -> Array:
        """(items, the first of NAMES), with nought for an item that has no events."""
        rows = self.rows[items]
        values = np.zeros((len(rows), names), np.float32)
        values[rows >= 0] = self.table[rows[rows >= 0], :names]
        return values

    def at(self, items: Array) -> dict[str, Array]:
        found = dict(zip(NAMES, self.values(items).T, strict=True))
        return found | {"new": (found["events"] == 0).astype(np.float32), "log events": np.log1p(found["events"])}

    @cached_property
    def _orders(self) -> Array:
        return np.argsort(-self.values(names=len(TRENDING)).T, axis=1, kind="stable").astype(np.int32)

    def _orders_among(self, mask: Array) -> Array:
        return np.array([order[mask[order]] for order in self._orders])

    def best(self, name: str, count: int, barred: Ragged, allowed: Allowed | None = None) -> Array:
        """(requests, count) items or -1, by one of TRENDING, without each request's `barred`."""
        order = self._orders[TRENDING.index(name)]
        needed = reach = count + int(barred.lengths.max(initial=0))
        if allowed is not None and allowed.is_few:
            order = allowed.kept(self._orders_among)[TRENDING.index(name)]
        elif allowed is not None:
            while reach < len(order) and allowed.mask[order[:reach]].sum() < needed:
                reach *= 8
            order = order[:reach][allowed.mask[order[:reach]]]
        order = order[:needed].astype(np.int64)
        offered = np.tile(order, (len(barred), 1))
        if len(barred.values):
            is_barred = barred.holds(np.repeat(np.arange(len(barred)), len(order)), offered.ravel())
            offered[is_barred.reshape(offered.shape)] = -1
            offered = np.take_along_axis(offered, np.argsort(offered < 0, axis=1, kind="stable"), 1)
        return offered[:, :count]
