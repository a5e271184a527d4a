"""What other users chose beside a history's items. It is counted for each request, from the histories themselves.

So no table of pairs is built or stored, and the asking user's own history can be left out.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array, order_by
from sidflow.lib.counts.scores import LOW, Scores, entry_of, replace_least
from sidflow.lib.kernels import ZERO, inner_kernel, kernel
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.requests import Requests
from sidflow.lib.quantize.simd import load, multiply_add, prefetch, repeat, splat, store

# These bound the work of a request, whatever the size of the log.
SOURCES = 20  # the latest items of a history whose surroundings are counted
OCCURRENCES = 400  # the latest of each item in the log
REACH = 8  # events on each side
SHARED_ITEMS = 200  # the latest items of a history by which similar users are found
PEERS = 100  # similar users
PEER_EVENTS = 300  # the latest of each

AHEAD = 6  # occurrences whose surroundings are asked for before they are needed
LANES = 8  # the columns of NEAR that are added to at once

FOLLOWS = "follows at once", "follows last", "follows latest", "follows any"
NEAR = *FOLLOWS, "near last", "near latest", "near any", "near lately", "sources"
ALIKE = "peers", "close peers", "peers lately"


class _Occurrences(NamedTuple):
    """The latest events of each item, newest first, and the log around them."""

    edges: Array  # (catalog + 1,) between the items
    events: Array  # this and the next two: (occurrences,)
    users: Array
    reaches: Array  # (occurrences, 2) the same user's events before and after, up to REACH
    items: Array  # this and the next: (events,)
    freshness: Array
    totals: Array  # (catalog,) occurrences, with those that were left out
    user_edges: Array  # (users + 1,) between their events


@kernel
def _fill_occurrences(newest_first: Array, log_users: Array, index: _Occurrences) -> None:
    """Writes to the `events`, `users` and `reaches` of `index`.

    newest_first: (any,) events
    log_users: (events,)
    """
    places = index.edges[:-1].copy()
    for event in newest_first:
        item = index.items[event]
        user = log_users[event]
        place = places[item]
        if place < index.edges[item + 1]:
            index.events[place] = event
            index.users[place] = user
            index.reaches[place, 0] = min(REACH, event - index.user_edges[user])
            index.reaches[place, 1] = min(REACH, index.user_edges[user + 1] - event - 1)
            places[item] += 1


@inner_kernel
def _set_gains(gains: Array, back: int, share: float) -> None:
    """Writes to (2, gaps, LANES) `gains` what an event adds, and what it adds for each unit of its freshness."""
    latest = 0.6**back
    earlier = 0.9**back
    for gap in range(-REACH, REACH + 1):
        weight = share / np.sqrt(max(1, abs(gap)))
        own = gains[0, gap + REACH]
        own[0] = share * (gap == 1 and back == 0)
        own[1] = weight * (gap > 0 and back == 0)
        own[2] = weight * latest * (gap > 0)
        own[3] = weight * earlier * (gap > 0)
        own[4] = weight * (back == 0)
        own[5] = weight * latest
        own[6] = weight * earlier
        gains[1, gap + REACH, 7] = weight * earlier


@kernel
def _count_near(
    starts: Array,  # (requests,) of the histories
    stops: Array,
    history: Array,
    askers: Array,  # (requests,) users, or -1
    index: _Occurrences,
    items: Array,  # (room,) written to
    values: Array,  # (room, NEAR) written to
) -> Array:
    edges, events, users, reaches, log_items, freshness, _, _ = index
    bounds = np.zeros(len(starts) + 1, np.int64)
    places = np.empty(len(edges), np.int32)
    count = ZERO
    latest_source = np.empty(len(items), np.int8)
    gains = np.zeros((2, 2 * REACH + 1, LANES), np.float32)
    width = values.shape[1]
    fresh_gains = (2 * REACH + 1) * LANES
    for row in range(len(starts)):
        first = count
        for back in range(min(SOURCES, stops[row] - starts[row])):
            source = history[stops[row] - 1 - back]
            earlier = np.float32(0.9**back)
            start = edges[source]
            stop = edges[source + 1]
            _set_gains(gains, back, 1 / (stop - start + 3))  # a rare item's few neighbours are trusted less
            for number in range(start, stop):
                coming = np.int64(events[min(number + AHEAD, stop - 1)])
                for offset in -REACH, REACH:
                    prefetch(log_items, coming + offset)
                    prefetch(freshness, coming + offset)
                if users[number] == askers[row]:
                    continue
                event = np.int64(events[number])
                for gap in range(-np.int64(reaches[number, 0]), np.int64(reaches[number, 1]) + 1):
                    if gap == 0:
                        continue
                    item = log_items[np.uint64(event + gap)]
                    entry = int(places[np.uint32(item)])
                    if not (first <= entry < count and items[np.uint64(entry)] == item):
                        entry, count = entry_of(item, first, count, places, items, values)
                        latest_source[entry] = -1
                    at = (gap + REACH) * LANES
                    fresh = repeat(freshness, event + gap, LANES)
                    gain = multiply_add(load(gains, at, LANES), load(gains, fresh_gains + at, LANES), fresh)
                    sums = load(values, entry * width, LANES)
                    store(values, entry * width, multiply_add(sums, gain, splat(np.float32(1), LANES)))
                    values[np.uint64(entry), LANES] += earlier * (latest_source[np.uint64(entry)] != back)
                    latest_source[np.uint64(entry)] = back
        bounds[row + 1] = count
    return bounds


@kernel
def _count_alike(
    starts: Array,  # as in `_count_near`
    stops: Array,
    history: Array,
    askers: Array,
    index: _Occurrences,
    items: Array,  # (room,) written to
    values: Array,  # (room, ALIKE) written to
) -> Array:
    edges, _, holders, _, log_items, freshness, totals, user_edges = index
    bounds = np.zeros(len(starts) + 1, np.int64)
    places = np.empty(len(edges), np.int32)
    count = ZERO
    room = min(len(user_edges), SHARED_ITEMS * OCCURRENCES)
    user_places = np.empty(len(user_edges), np.int32)
    users = np.empty(room, np.int64)
    overlaps = np.empty((room, 2), np.float32)  # the overlap, and the last item that added to it
    latest_peer = np.empty(len(items), np.int32)
    similarities = np.empty(room, np.float32)
    for row in range(len(starts)):
        found = ZERO
        length = min(SHARED_ITEMS, stops[row] - starts[row])
        for back in range(length):
            source = history[stops[row] - 1 - back]
            weight = np.log(1 + len(log_items) / (totals[source] + 1)) * 0.5 ** (2 * back / length)
            for user in holders[edges[source] : edges[source + 1]]:
                if user != askers[row]:
                    entry, found = entry_of(user, ZERO, found, user_places, users, overlaps)
                    if overlaps[entry, 1] != back + 1:
                        overlaps[entry, 0] += weight
                        overlaps[entry, 1] = back + 1
        for entry in range(found):
            events = user_edges[users[entry] + 1] - user_edges[users[entry]]
            similarities[entry] = overlaps[entry, 0] / np.sqrt(np.float32(events * length))
        heap = np.zeros(min(found, PEERS), np.int64)
        for entry, bits in enumerate(similarities[:found].view(np.int32)):  # positive floats sort as their bits do
            key = np.int64(bits) << 32 | (LOW - entry)
            if key > heap[0]:
                replace_least(heap, int(key))
        peers = LOW - (heap & LOW)
        for peer in peers:
            prefetch(log_items, user_edges[users[peer] + 1] - 1)
            prefetch(freshness, user_edges[users[peer] + 1] - 1)
        for peer in peers:
            stop = user_edges[users[peer] + 1]
            similarity = similarities[peer]
            for event in range(stop - 1, max(user_edges[users[peer]], stop - PEER_EVENTS) - 1, -1):
                known = count
                entry, count = entry_of(log_items[event], bounds[row], count, places, items, values)
                if count > known or latest_peer[entry] != peer:
                    values[entry, 0] += similarity
                    values[entry, 1] += similarity**3
                    values[entry, 2] += similarity * freshness[event]
                    latest_peer[entry] = peer
        bounds[row + 1] = count
    return bounds


class Neighbours:
    def __init__(self, log: Log, count: int, now: float) -> None:
        """For a catalog of `count` items. Histories of one event tell nothing, so anonymous events may be missing."""
        self.log = log
        self.count = count
        self.now = now

    @cached_property
    def _index(self) -> _Occurrences:
        log = self.log
        events = np.flatnonzero((log.histories.lengths > 1)[log.users])
        ages = self.now - log.times
        items = log.items.astype(np.int32)
        half_life = max(1.0, np.quantile(ages[events], 0.1)) if len(events) else 1.0
        totals = np.bincount(items[events], minlength=self.count)
        edges = np.append(0, np.minimum(totals, OCCURRENCES).cumsum())
        index = _Occurrences(
            edges,
            np.empty(edges[-1], np.int32),
            np.empty(edges[-1], np.int32),
            np.empty((edges[-1], 2), np.int8),
            items,
            np.exp2(-np.minimum(ages / half_life, 30).astype(np.float32)),
            totals,
            np.append(0, log.histories.stops),
        )
        _fill_occurrences(events[order_by(ages[events])], log.users, index)
        return index

    def _room(self, requests: Requests, most: int, names: tuple[str, ...]) -> tuple[Array, Array]:
        room = int(np.count_nonzero(requests.histories.lengths)) * min(self.count, most)
        return np.empty(room, np.int64), np.empty((room, len(names)), np.float32)

    def near(self, requests: Requests) -> Scores:
        """What came just before and after the history's latest items."""
        histories = requests.histories
        items, values = self._room(requests, SOURCES * OCCURRENCES * 2 * REACH, NEAR)
        asked = histories.starts, histories.stops, histories.values, requests.users
        edges = _count_near(*asked, self._index, items, values)
        return Scores(NEAR, edges, items[: edges[-1]], values[: edges[-1]])

    def alike(self, requests: Requests) -> Scores:
        """What the users with the most similar histories chose."""
        histories = requests.histories
        items, values = self._room(requests, PEERS * PEER_EVENTS, ALIKE)
        asked = histories.starts, histories.stops, histories.values, requests.users
        edges = _count_alike(*asked, self._index, items, values)
        return Scores(ALIKE, edges, items[: edges[-1]], values[: edges[-1]])
