"""How much each item is chosen, lately and of old."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.kernels import kernel
from sidflow.lib.models.common.log import Log
from sidflow.lib.ragged import Ragged

HALF_LIVES = 1, 3, 7, 21, 60, np.inf  # days
TRENDING = tuple(f"trending {days}" for days in HALF_LIVES)  # the top item has 1
VISITORS = tuple(f"visitors {days}" for days in HALF_LIVES)  # named users' visits, of which all items have 1
NAMES = *TRENDING, *VISITORS, "events", "days since sold", "days on sale", "chosen again", "bought"
LEADING = 4096  # items by each of TRENDING. Few requests reach past them, so the rest are sorted only then.
_RATES = 1 / np.array(HALF_LIVES)


class _Tallies(NamedTuple):
    sums: Array  # (items, 2, HALF_LIVES): of events, and of visits
    counts: Array  # (items, 4): events, those of named users, their repeats, and purchases
    spans: Array  # (items, 2): the first and the last time


@kernel
def _add_events(events: Array, items: Array, times: Array, flags: Array, now: float, tallies: _Tallies) -> None:
    """Writes to `tallies`. `flags` are (4, all events): named, repeated, bought, and the first in a named visit."""
    sums, counts, spans = tallies
    for event in events:
        item = items[event]
        time = times[event]
        for place in range(len(_RATES)):
            worth = np.exp2(-min((now - time) * _RATES[place], 100))
            sums[item, 0, place] += worth
            sums[item, 1, place] += worth * flags[3, event]
        counts[item, 0] += 1
        for place in range(3):
            counts[item, place + 1] += flags[place, event]
        spans[item, 0] = min(spans[item, 0], time)
        spans[item, 1] = max(spans[item, 1], time)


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
        named = np.asarray(log.user_ids.is_valid())[log.users]
        earlier = log.earlier_same
        flags = np.stack([named, named & (earlier >= 0), log.kinds == 2, named & (earlier < log.visit_starts)])
        spans = np.tile([np.inf, -np.inf], (count, 1))
        has_clicks = (log.kinds != 2).any()
        tallies = _Tallies(np.zeros((count, 2, len(HALF_LIVES))), np.zeros((count, 4)), spans)
        for before, now in zip([-np.inf, *moments], moments, strict=False):
            if before > -np.inf:
                tallies.sums[:] *= np.exp2((before - now) * _RATES)
            new = np.flatnonzero((log.times > before) & (log.times <= now))
            _add_events(new, log.items, log.times, flags, float(now), tallies)
            trending, visitors = tallies.sums.transpose(1, 2, 0)
            first, last = spans.T
            events, by_users, repeated, bought = tallies.counts.T
            columns = [
                *(each / max(each.max(initial=0), 1e-30) for each in trending),
                *(each / max(each.sum(), 1e-30) for each in visitors),
                events,
                np.where(events, now - last, 0),
                np.where(events, now - first, 0),
                repeated / (by_users - repeated + 5),
                bought / (events + 5) * has_clicks,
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

    def renumbered(self, items: Array) -> Self:
        """For a catalog that has these items of its own, and others as -1."""
        return type(self)(self.table, np.append(self.rows, -1)[items])

    def at(self, items: Array) -> dict[str, Array]:
        found = dict(zip(NAMES, self.values(items).T, strict=True))
        return found | {"new": (found["events"] == 0).astype(np.float32), "log events": np.log1p(found["events"])}

    def _sorted(self, count: int) -> Array:
        """(TRENDING, at most count) items, the most chosen first."""
        bits = self.values(names=len(TRENDING)).view(np.int32).T  # floats from nought up sort as their bits do
        keys = (np.iinfo(np.int32).max - np.ascontiguousarray(bits, np.int64)) << 32 | np.arange(len(self.rows))
        if count < len(self.rows):
            keys = np.partition(keys, count)[:, :count]
        return np.sort(keys).astype(np.int32)

    @cached_property
    def _leading(self) -> Array:
        return self._sorted(LEADING)

    @cached_property
    def _orders(self) -> Array:
        return self._sorted(len(self.rows))

    def _orders_among(self, mask: Array) -> Array:
        return np.array([order[mask[order]] for order in self._orders])

    def best(self, name: str, count: int, barred: Ragged, allowed: Allowed | None = None) -> Array:
        """(requests, count) items or -1, by one of TRENDING, without each request's `barred`."""
        needed = reach = count + int(barred.lengths.max(initial=0))
        order = (self._leading if allowed is None and needed <= LEADING else self._orders)[TRENDING.index(name)]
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
