"""The events that a model learns from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array, order_by
from sidflow.lib.columns import Columns
from sidflow.lib.digests import digests
from sidflow.lib.features.roles import Role
from sidflow.lib.features.sessions import DAY, microseconds
from sidflow.lib.idmap import positions
from sidflow.lib.kernels import kernel, side_by_side
from sidflow.lib.models.common.profiles import PROFILES, entries, profile_vectors
from sidflow.lib.models.common.requests import Requests
from sidflow.lib.ragged import Ragged

KINDS = ("click", "cart", "purchase")
FEWEST_OF_A_KIND = 50
VISIT_GAP = 30 / (24 * 60)  # days; a longer pause ends a visit
_OF_EVENTS = "users", "items", "queries", "kinds", "weights", "roles", "times", "rows"
SIDE_BY_SIDE_FROM = 100_000  # events
UNTIMED_DAYS = 100  # over which a log with no times is spread, in the order of its files


def _rises(users: Array, times: Array, rows: Array) -> bool:
    is_later = (times[1:] > times[:-1]) | ((times[1:] == times[:-1]) & (rows[1:] >= rows[:-1]))
    return bool((is_later | (users[1:] != users[:-1])).all())


def by_user(events: pa.Table) -> pa.Table:
    """In the order of a log, with each history's number as `owner`."""
    users = events[Columns.USER].combine_chunks().dictionary_encode()
    ranks = pc.rank(users.dictionary).cast(pa.int64())  # sorting these is far quicker than sorting the ids
    anonymous = len(ranks) + 1
    numbers = np.asarray(ranks.take(users.indices).fill_null(anonymous))
    times = microseconds(events)
    rows = events[Columns.POSITION].to_numpy()
    order = order_by(numbers)
    if not _rises(numbers[order], times[order], rows[order]):  # far slower, and seldom needed
        order = np.lexsort((rows, times, numbers))
    begins = (np.diff(numbers[order], prepend=-1) != 0) | (numbers[order] == anonymous)
    if len(events) > SIDE_BY_SIDE_FROM:
        events = pa.table(side_by_side(lambda column: column.take(order), events.columns), schema=events.schema)
    else:
        events = events.take(order)
    return events.append_column(Columns.OWNER, pa.array(begins.cumsum() - 1))


@kernel
def _earlier_same(users: Array, items: Array, latest: Array) -> Array:
    """(catalog,) `latest` starts at -1, and is written to."""
    earlier = np.empty(len(items), np.int64)
    for event, item in enumerate(items):
        earlier[event] = latest[item] if latest[item] >= 0 and users[latest[item]] == users[event] else -1
        latest[item] = event
    return earlier


def _days(events: pa.Table) -> Array:
    """(events,) times in days. Events with none are the oldest; where they are most, the files' order is the clock."""
    names = events.column_names
    if Columns.TIME in names and 2 * events[Columns.TIME].null_count < len(events):
        times = events[Columns.TIME].cast(pa.int64())
        return np.asarray(times.fill_null(pc.min(times)).to_numpy() / DAY)
    if Columns.POSITION in names:
        ranks = np.asarray(pc.rank(events[Columns.POSITION]), float)
        return np.asarray(UNTIMED_DAYS * ((ranks - 1) / max(1, len(events)) - 1))
    return np.full(len(events), -1.0)


@dataclass(frozen=True, eq=False)
class Log:
    """Positive events, by user and then by time. An event with no user is a history of its own."""

    user_ids: pa.Array  # null for those histories
    profiles: pa.Array  # a map for each user
    texts: pa.Array  # the distinct queries
    users: Array  # this and the rest have one value an event
    items: Array
    queries: Array  # rows of `texts`, or -1
    kinds: Array  # places in KINDS
    weights: Array
    roles: Array
    times: Array  # days since 1970; negative in a log that has none
    rows: Array  # of the table that it was made from

    @classmethod
    def of(cls, users: pa.Table, owners: Array, events: pa.Table, item_ids: pa.Array) -> Self:
        """`owners` gives each event's row of `users`. Events need an `item_id`; those outside the catalog are dropped.

        A click that leads straight to a cart and a purchase counts as one event, of the last kind. Otherwise a model
        would learn to answer with the item that it was just shown.
        """

        def column(name: str, default: object, kind: pa.DataType, table: pa.Table = events) -> pa.Array:
            present = name in table.column_names
            return (
                table[name].combine_chunks().cast(kind) if present else pa.repeat(pa.scalar(default, kind), len(table))
            )

        items = positions(events[Columns.ITEM], item_ids)
        asked = column(Columns.QUERY, None, pa.string()).dictionary_encode()
        kinds = positions(column(Columns.TYPE, KINDS[0], pa.string()), pa.array(KINDS)).astype(np.int8)
        roles = np.asarray(column(Columns.ROLE, int(Role.TRAIN), pa.int8()))
        queries = np.asarray(asked.indices.fill_null(-1))
        follows = np.zeros(len(items), bool)
        follows[1:] = (owners[1:] == owners[:-1]) & (items[1:] == items[:-1]) & (kinds[1:] > kinds[:-1])
        follows[1:] &= roles[1:] == roles[:-1]
        first = np.flatnonzero(~follows)
        last = np.flatnonzero(~np.roll(follows, -1))
        weights = np.asarray(column(Columns.WEIGHT, 1, pa.float32()))
        log = cls(
            users[Columns.USER].combine_chunks(),
            column("profile", None, PROFILES, users),
            asked.dictionary,
            owners[first],
            items[first],
            np.where(queries[first] >= 0, queries[first], queries[last]),
            kinds[last],
            weights[last],
            roles[first],
            _days(events)[first],
            first,
        )
        return log.where(log.items >= 0)

    @classmethod
    def empty(cls) -> Self:
        nothing = pa.array([], pa.string())
        return cls.of(pa.table({Columns.USER: nothing}), np.empty(0, int), pa.table({Columns.ITEM: nothing}), nothing)

    @classmethod
    def of_histories(cls, table: pa.Table, item_ids: pa.Array) -> Self:
        """The inverse of `to_histories`. Tables from before format 3 have no times and no kinds."""
        lists = table["history"].combine_chunks()
        log = cls.of(
            table, np.asarray(pc.list_parent_indices(lists)), pa.table({Columns.ITEM: lists.flatten()}), item_ids
        )
        stored = {"times", "kinds"} & set(table.column_names)
        return replace(log, **{name: np.asarray(pc.list_flatten(table[name]))[log.rows] for name in stored})

    def to_histories(self, item_ids: pa.Array) -> pa.Table:
        """What a registered model keeps of the log: user_id, profile, and the lists history, times and kinds."""
        edges = np.append(0, self.histories.stops)
        values = {"history": item_ids.take(self.items), "times": self.times, "kinds": self.kinds}
        lists = {name: pa.LargeListArray.from_arrays(edges, each) for name, each in values.items()}
        table = pa.table({Columns.USER: self.user_ids, "profile": self.profiles} | lists)
        return table.filter(self.user_ids.is_valid())

    def __len__(self) -> int:
        return len(self.items)

    def where(self, kept: Array) -> Self:
        """Some of the events. Users keep their rows."""
        if kept.dtype == bool and kept.all():
            return self
        return replace(self, **{name: getattr(self, name)[kept] for name in _OF_EVENTS})

    def followed_by(self, later: Self) -> tuple[Self, Array]:
        """With the events of a log of the same users after its own, and which (events,) those are.

        Only the later events keep their queries.
        """
        earlier = replace(self, queries=np.full(len(self), -1))
        both = replace(later, **{name: np.append(getattr(earlier, name), getattr(later, name)) for name in _OF_EVENTS})
        order = np.argsort(both.users, kind="stable")
        return both.where(order), order >= len(self)

    @property
    def held_out(self) -> Array:
        """(events,): those for validation."""
        return np.asarray(self.roles == Role.VALIDATION)

    def holding_out(self, held_out: Array) -> Self:
        """The same events, with these (events,) for validation and the rest for training."""
        return replace(self, roles=np.where(held_out, Role.VALIDATION, Role.TRAIN).astype(np.int8))

    def training(self) -> Self:
        return self.where(self.roles == Role.TRAIN)

    def with_training(self) -> Self:
        """Where all the events are held out, none is."""
        return self.holding_out(np.zeros(len(self), bool)) if self.held_out.all() else self

    def learnable(self) -> Self:
        """The events that training, early stopping and searches may see."""
        return self.where(self.roles <= Role.VALIDATION)

    def of_users(self) -> Self:
        """Without the events that have no user, and the users who have no events."""
        named = np.asarray(self.user_ids.is_valid()) & (self.histories.lengths > 0)
        log = self.where(named[self.users])
        users = (named.cumsum() - 1)[log.users]
        return replace(log, user_ids=self.user_ids.filter(named), profiles=self.profiles.filter(named), users=users)

    def anonymous(self) -> Self:
        """Every event as a history of its own."""
        nobody = {"user_ids": pa.nulls(len(self), pa.string()), "profiles": pa.nulls(len(self), PROFILES)}
        return replace(self, users=np.arange(len(self)), **nobody)

    def distinct(self) -> Self:
        """Each user's first event with each item, so that no held-out pair has been trained on.

        It has the highest weight of that pair's events of its role.
        """
        first = self.firsts == np.arange(len(self))
        weights = self.weights.copy()
        again = np.flatnonzero(~first & (self.roles == self.roles[self.firsts]))
        np.maximum.at(weights, self.firsts[again], self.weights[again])
        return replace(self, weights=weights).where(first)

    def without_queries(self) -> Self:
        return replace(self, texts=self.texts[:0], queries=np.full(len(self), -1, np.int32))

    def users_in(self, other: Log) -> Array:
        """(users,): each one's row in the other log, or -1."""
        return np.where(self.user_ids.is_valid(), positions(self.user_ids, other.user_ids), -1)

    @cached_property
    def histories(self) -> Ragged:
        return Ragged.of_lengths(self.items, np.bincount(self.users, minlength=len(self.user_ids)))

    @cached_property
    def earlier_same(self) -> Array:
        """(events,): the user's last event with the same item, or -1."""
        return _earlier_same(self.users, self.items, np.full(self.items.max(initial=0) + 1, -1))

    @cached_property
    def firsts(self) -> Array:
        """(events,): the user's first event with the same item, which may be itself."""
        firsts = np.arange(len(self))
        again = np.flatnonzero(self.earlier_same >= 0)
        firsts[again] = self.earlier_same[again]
        while (firsts[firsts[again]] != firsts[again]).any():  # each round doubles the steps back
            firsts[again] = firsts[firsts[again]]
        return firsts

    @cached_property
    def keys(self) -> Array:
        return digests(self.user_ids.fill_null(""))

    @cached_property
    def profile_vectors(self) -> Array:
        return profile_vectors(self.profiles)

    @cached_property
    def profile_entries(self) -> pa.Array:
        return pc.unique(entries(self.profiles)[1])

    def goal(self) -> int:
        """The kind of event to predict: purchases, or else clicks where the log has next to none."""
        return 2 if (self.kinds == 2).sum() >= FEWEST_OF_A_KIND else int(np.bincount(self.kinds, minlength=1).argmax())

    def new_item_share(self) -> float:
        """The share of the newest tenth of the events whose items had none before."""
        newest = self.times > np.quantile(self.times, 0.9)
        earlier = np.bincount(self.items[~newest], minlength=self.items.max() + 1)
        return float(((earlier[self.items[newest]] == 0).sum() + 1) / (newest.sum() + 2))

    @property
    def is_timed(self) -> bool:
        return bool(self.times.max(initial=0) > 0)

    @property
    def end(self) -> float:
        """The time of the newest event."""
        return float(self.times.max()) if len(self) else 0.0

    @cached_property
    def visit_starts(self) -> Array:
        """(events,): the first event of each one's visit. With no times, a history is one visit."""
        begins = np.diff(self.users, prepend=-1) != 0
        if self.is_timed:
            begins |= np.diff(self.times, prepend=0) > VISIT_GAP
        return np.asarray(np.flatnonzero(begins)[begins.cumsum() - 1])

    def _requests(self, users: Array, histories: Ragged, queries: pa.Array, returning: bool) -> Requests:
        count = len(users)
        return Requests(
            users=users,
            histories=histories,
            queries=queries,
            profiles=profile_vectors(self.profiles.take(users)),
            times=self.times,
            kinds=self.kinds,
            moments=np.full(count, np.nan),
            returning=np.full(count, returning),
        )

    def requests(self, events: Array) -> Requests:
        """For the next item, with what was known just before each of these events."""
        users = self.users[events]
        queries = self.queries[events]
        histories = Ragged(self.items, self.histories.starts[users], events)
        return self._requests(users, histories, self.texts.take(pa.array(queries, mask=queries < 0)), False)

    def requests_of(self, users: Array) -> Requests:
        """For the next visit, with what is known of these users now."""
        return self._requests(users, self.histories.take(users), pa.nulls(len(users), pa.string()), True)
