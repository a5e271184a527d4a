"""What a request's own history says: how often each of its items came, and how long ago."""

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.counts.scores import Scores
from sidflow.lib.models.common.log import VISIT_GAP
from sidflow.lib.models.common.requests import Requests

LATEST_EVENTS = 2000
HALF_LIVES = 7, 21, 60, 180, np.inf  # days
STEPS = 1, 5  # half-lives in events
OWN = *(f"own {days}" for days in HALF_LIVES), *(f"own {steps} events" for steps in STEPS)


def decayed(groups: Array, ages: Array, half_life: float, count: int) -> Array:
    """(count,): the events of each group, where one counts half as much for every `half_life` of its age."""
    return np.bincount(groups, np.exp2(-np.minimum(ages / half_life, 100)), count)


def habits(requests: Requests, now: float) -> tuple[Scores, dict[str, Array]]:
    """Scores of the histories' items, and (requests,) figures of each whole history.

    Only a request for the next visit is told when things happened: a session's own history comes without times.
    """
    histories = requests.histories.last(LATEST_EVENTS)
    count = len(requests)
    rows, places = histories.places()
    moments = np.where(np.isnan(requests.moments), now, requests.moments)
    ages = np.nan_to_num(moments[rows] - requests.times[places]).clip(min=0)
    steps = histories.stops[rows] - 1 - places
    idle = np.bincount(rows, ages * (steps == 0), count)
    is_dated = (requests.returning & ~requests.searching)[rows]
    ages = ages * is_dated
    kinds = np.where(is_dated, requests.kinds[places], -1)

    begins = (np.diff(rows, prepend=-1) != 0) | (np.diff(ages, prepend=0) < -VISIT_GAP)
    visits = np.bincount(rows, begins, count)
    visits_ago = visits.cumsum()[rows] - begins.cumsum()
    pairs, first, entries = np.unique(rows << 32 | histories.values[places], return_index=True, return_inverse=True)
    owners = pairs >> 32
    size = len(pairs)
    last = np.zeros(size, np.int64)
    last[entries] = np.arange(len(entries))
    once = np.unique(begins.cumsum() << 32 | entries, return_index=True)[1]  # an item in a visit
    in_visits = np.bincount(entries[once], minlength=size)
    visits_since_first = visits_ago[first] + 1
    columns = [decayed(entries, ages, days, size) for days in HALF_LIVES]
    columns += [decayed(entries, steps, half_life, size) for half_life in STEPS]
    figures = dict(zip(OWN, columns, strict=True)) | {
        "seen": np.ones(size),
        "own 1 visit": decayed(entries[once], visits_ago[once], 1, size),
        "own 4 visits": decayed(entries[once], visits_ago[once], 4, size),
        "share of visits": in_visits / visits[owners],
        "share of visits since first": in_visits / (visits_since_first + 1),
        "events since": steps[last],
        "visits since": visits_ago[last],
        "days since last": ages[last],
        "days since first": ages[first],
        "days between": (ages[first] - ages[last]) / np.maximum(1, in_visits - 1),
        "own carts": np.bincount(entries, kinds == 1, size),
        "own purchases": np.bincount(entries, kinds == 2, size),
        "bought last": kinds[last] == 2,
    }
    distinct = np.bincount(owners, minlength=count)
    values = np.ascontiguousarray(np.array(list(figures.values()), np.float32).T)
    scores = Scores(tuple(figures), np.append(0, distinct.cumsum()), pairs & 0xFFFFFFFF, values)
    whole = {
        "history": histories.lengths,
        "visits": visits,
        "idle days": idle,
        "days known": np.bincount(rows, ages * (places == histories.starts[rows]), count),
        "repeats": 1 - (distinct + 1) / (histories.lengths + 1),
    }
    return scores, whole
