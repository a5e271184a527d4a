"""What other users chose beside a history's items. It is counted for each request, from the histories themselves.

So no table of pairs is built or stored, and the asking user's own history can be left out.
"""

from functools import cached_property

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.counts.scores import Scores, entry_of
from sidflow.lib.kernels import kernel
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.requests import Requests
from sidflow.lib.quantize.simd import prefetch

# These bound the work of a request, whatever the size of the log.
SOURCES = 20  # the latest items of a history whose surroundings are counted
OCCURRENCES = 400  # the latest of each item in the log
REACH = 8  # events on each side
SHARED_ITEMS = 200  # the latest items of a history by which similar users are found
PEERS = 100  # similar users
PEER_EVENTS = 300  # the latest of each

NEARNESS = 1 / np.sqrt(np.arange(1, REACH + 1, dtype=np.float32))  # of an event, by its distance
AHEAD = 4  # occurrences whose surroundings are asked for before they are needed

FOLLOWS = "follows at once", "follows last", "follows latest", "follows any"
NEAR = *FOLLOWS, "near last", "near latest", "near any", "near lately", "sources"
ALIKE = "peers", "close peers", "peers lately"


@kernel
def _count_near(
    starts: Array,  # (requests,) of the histories
    stops: Array,
    history: Array,
    askers: Array,  # (requests,) users, or -1
    edges: Array,  # (catalog + 1,) between each item's occurrences
    occurrences: Array,  # events, by item and newest first
    log_users: Array,  # this and the next two: (events,)
    log_items: Array,
    freshness: Array,
    items: Array,  # (room,) written to
    values: Array,  # (room, NEAR) written to
) -> Array:
    bounds, places, count = np.zeros(len(starts) + 1, np.int64), np.empty(len(edges), np.int32), 0
    latest_source = np.empty(len(items), np.int32)
    for row in range(len(starts)):
        for back in range(min(SOURCES, stops[row] - starts[row])):
            source = history[stops[row] - 1 - back]
            events = occurrences[edges[source] : min(edges[source + 1], edges[source] + OCCURRENCES)]
            share = np.float32(1 / (len(events) + 3))  # a rare item's few neighbours are trusted less
            latest, earlier = np.float32(0.6**back), np.float32(0.9**back)
            for number, event in enumerate(events):
                coming = events[min(number + AHEAD, len(events) - 1)]
                prefetch(log_users, coming)
                prefetch(log_items, coming)
                prefetch(freshness, coming)
                sooner = events[min(number + 1, len(events) - 1)]
                for other in range(max(0, sooner - REACH), min(len(log_items), sooner + REACH + 1)):
                    prefetch(places, log_items[other])
                user = log_users[event]
                if user == askers[row]:
                    continue
                for other in range(max(0, event - REACH), min(len(log_items), event + REACH + 1)):
                    if other == event or log_users[other] != user:
                        continue
                    known = count
                    entry, count = entry_of(log_items[other], bounds[row], count, places, items, values)
                    weight = share * NEARNESS[abs(other - event) - 1]
                    if back == 0:
                        values[entry, 0] += share * (other == event + 1)
                        values[entry, 1] += weight * (other > event)
                        values[entry, 4] += weight
                    if other > event:
                        values[entry, 2] += weight * latest
                        values[entry, 3] += weight * earlier
                    values[entry, 5] += weight * latest
                    values[entry, 6] += weight * earlier
                    values[entry, 7] += weight * earlier * freshness[other]
                    if count > known or latest_source[entry] != back:
                        values[entry, 8] += earlier
                        latest_source[entry] = back
        bounds[row + 1] = count
    return bounds


@kernel
def _count_alike(
    starts: Array,  # as in `_count_near`
    stops: Array,
    history: Array,
    askers: Array,
    edges: Array,
    occurrences: Array,
    log_users: Array,
    log_items: Array,
    freshness: Array,
    user_edges: Array,  # (users + 1,) between their events
    items: Array,  # (room,) written to
    values: Array,  # (room, ALIKE) written to
) -> Array:
    bounds, places, count = np.zeros(len(starts) + 1, np.int64), np.empty(len(edges), np.int32), 0
    room = min(len(user_edges), SHARED_ITEMS * OCCURRENCES)
    user_places, users = np.empty(len(user_edges), np.int32), np.empty(room, np.int64)
    overlaps = np.empty((room, 2), np.float32)  # the overlap, and the last item that added to it
    latest_peer = np.empty(len(items), np.int32)
    for row in range(len(starts)):
        found, length = 0, min(SHARED_ITEMS, stops[row] - starts[row])
        for back in range(length):
            source = history[stops[row] - 1 - back]
            total = edges[source + 1] - edges[source]
            weight = np.log(1 + len(log_items) / (total + 1)) * 0.5 ** (2 * back / length)
            for event in occurrences[edges[source] : edges[source] + min(total, OCCURRENCES)]:
                if log_users[event] != askers[row]:
                    entry, found = entry_of(log_users[event], 0, found, user_places, users, overlaps)
                    if overlaps[entry, 1] != back + 1:
                        overlaps[entry, 0] += weight
                        overlaps[entry, 1] = back + 1
        lengths = user_edges[users[:found] + 1] - user_edges[users[:found]]
        similarities = overlaps[:found, 0] / np.sqrt(lengths * length)
        for peer in np.argsort(-similarities, kind="mergesort")[:PEERS]:
            stop, similarity = user_edges[users[peer] + 1], similarities[peer]
            for event in range(stop - 1, stop - 1 - min(lengths[peer], PEER_EVENTS), -1):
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
        self.log, self.count, self.now = log, count, now

    @cached_property
    def _index(self) -> tuple[Array, Array, Array, Array, Array]:
        log = self.log
        events = np.flatnonzero(log.histories.lengths[log.users] > 1)
        events = events[np.argsort(-log.times[events], kind="stable")]
        edges = np.append(0, np.bincount(log.items[events], minlength=self.count).cumsum())
        ages = self.now - log.times
        half_life = max(1.0, np.quantile(ages[events], 0.1)) if len(events) else 1.0
        freshness = np.exp2(-np.minimum(ages / half_life, 30)).astype(np.float32)
        occurrences = events[np.argsort(log.items[events], kind="stable")]
        return edges, occurrences, log.users.astype(np.int32), log.items.astype(np.int32), freshness

    @cached_property
    def _user_edges(self) -> Array:
        return np.append(0, self.log.histories.stops)

    def _room(self, requests: Requests, most: int, names: tuple[str, ...]) -> tuple[Array, Array]:
        room = int(np.count_nonzero(requests.histories.lengths)) * min(self.count, most)
        return np.empty(room, np.int64), np.empty((room, len(names)), np.float32)

    def near(self, requests: Requests) -> Scores:
        """What came just before and after the history's latest items."""
        histories = requests.histories
        items, values = self._room(requests, SOURCES * OCCURRENCES * 2 * REACH, NEAR)
        asked = histories.starts, histories.stops, histories.values, requests.users
        edges = _count_near(*asked, *self._index, items, values)
        return Scores(NEAR, edges, items[: edges[-1]], values[: edges[-1]])

    def alike(self, requests: Requests) -> Scores:
        """What the users with the most similar histories chose."""
        histories = requests.histories
        items, values = self._room(requests, PEERS * PEER_EVENTS, ALIKE)
        asked = histories.starts, histories.stops, histories.values, requests.users
        edges = _count_alike(*asked, *self._index, self._user_edges, items, values)
        return Scores(ALIKE, edges, items[: edges[-1]], values[: edges[-1]])
