"""The events that a model learns from, and the questions that it is asked."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.digests import digests
from sidflow.lib.features.roles import Role, microseconds
from sidflow.lib.idmap import positions
from sidflow.lib.models.common.profiles import PROFILES, entries, profile_vectors
from sidflow.lib.ragged import Ragged

KINDS = ("click", "cart", "purchase")
FEWEST_OF_A_KIND = 50


def by_user(events: pa.Table) -> pa.Table:
    """In the order of a log, with each history's number as `owner`."""
    users = events[Columns.USER].combine_chunks().dictionary_encode()
    ranks = pc.rank(users.dictionary).cast(pa.int64())  # sorting these is far quicker than sorting the ids
    anonymous = len(ranks) + 1
    numbers = np.asarray(ranks.take(users.indices).fill_null(anonymous))
    order = np.lexsort((events[Columns.POSITION].to_numpy(), microseconds(events), numbers))
    begins = (np.diff(numbers[order], prepend=-1) != 0) | (numbers[order] == anonymous)
    return events.take(order).append_column(Columns.OWNER, pa.array(begins.cumsum() - 1))


@dataclass(frozen=True)
class Requests:
    users: Array  # rows of the log's users, or -1
    histories: Ragged  # rows of the catalog, oldest first
    queries: pa.Array  # normalised; null where there is none
    profiles: Array  # (n, width)

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Array) -> Self:
        return type(self)(self.users[rows], self.histories.take(rows), self.queries.take(rows), self.profiles[rows])

    @property
    def searching(self) -> Array:
        return np.asarray(self.queries.is_valid())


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
        first, last = np.flatnonzero(~follows), np.flatnonzero(~np.roll(follows, -1))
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
            first,
        )
        return log.where(log.items >= 0)

    @classmethod
    def of_histories(cls, table: pa.Table, item_ids: pa.Array) -> Self:
        """The inverse of `to_histories`."""
        lists = table["history"].combine_chunks()
        return cls.of(
            table, np.asarray(pc.list_parent_indices(lists)), pa.table({Columns.ITEM: lists.flatten()}), item_ids
        )

    def to_histories(self, item_ids: pa.Array) -> pa.Table:
        """What a registered model keeps of the log: user_id, profile and history."""
        history = pa.LargeListArray.from_arrays(np.append(0, self.histories.stops), item_ids.take(self.items))
        table = pa.table({Columns.USER: self.user_ids, "profile": self.profiles, "history": history})
        return table.filter(self.user_ids.is_valid())

    def __len__(self) -> int:
        return len(self.items)

    def where(self, kept: Array) -> Self:
        """Some of the events. Users keep their rows."""
        names = "users", "items", "queries", "kinds", "weights", "roles", "rows"
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    @property
    def held_out(self) -> Array:
        """(events,): those for validation."""
        return np.asarray(self.roles == Role.VALIDATION)

    def holding_out(self, held_out: Array) -> Self:
        """The same events, with these (events,) for validation and the rest for training."""
        return replace(self, roles=np.where(held_out, Role.VALIDATION, Role.TRAIN).astype(np.int8))

    def training(self) -> Self:
        return self.where(self.roles == Role.TRAIN)

    def learnable(self) -> Self:
        """The events that training, early stopping and searches may see."""
        return self.where(self.roles <= Role.VALIDATION)

    def of_users(self) -> Self:
        """Without the events that have no user, and the users who have no events."""
        named = np.asarray(self.user_ids.is_valid()) & (self.histories.lengths > 0)
        log = self.where(named[self.users])
        users = (named.cumsum() - 1)[log.users]
        return replace(log, user_ids=self.user_ids.filter(named), profiles=self.profiles.filter(named), users=users)

    def distinct(self) -> Self:
        """Each user's first event with each item, so that no held-out pair has been trained on."""
        pairs = self.users.astype(np.int64) << 32 | self.items
        return self.where(np.sort(np.unique(pairs, return_index=True)[1]))

    @cached_property
    def histories(self) -> Ragged:
        return Ragged.of_lengths(self.items, np.bincount(self.users, minlength=len(self.user_ids)))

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

    def requests(self, events: Array) -> Requests:
        """What was known just before each of these events."""
        users, queries = self.users[events], self.queries[events]
        histories = Ragged(self.items, self.histories.starts[users], events)
        return Requests(
            users, histories, self.texts.take(pa.array(queries, mask=queries < 0)), self.profile_vectors[users]
        )

    def requests_of(self, users: Array) -> Requests:
        """What is known of these users now."""
        return Requests(
            users, self.histories.take(users), pa.nulls(len(users), pa.string()), self.profile_vectors[users]
        )
