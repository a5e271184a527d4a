"""Whether a file that has changed grew, was corrected, or holds other events than before.

Only the content can tell. Where it does not, the answer is `rotated`, which loses no event.
"""

from typing import Literal, NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.digests import combined
from sidflow.lib.features.sessions import DAY, later_in_group

OPENING = 20  # events
TIME_ZONES = 14 * DAY // 24  # how far a correction may move every time
RUN = 4  # rows


class Change(NamedTuple):
    kind: Literal["grew", "corrected", "rotated"]
    overlaps: bool = False  # it is rotated like an export of the last 30 days, which repeats much of the last one
    restated_days: tuple[int, ...] = ()  # since 1970: those that such an export has in full


def held_by(keys: Array, others: Array) -> Array:
    """(keys,): those that the (others,) keys have too. A key that repeats needs as many there."""
    distinct, counts = np.unique(others, return_counts=True)
    if not len(distinct) or not len(keys):
        return np.zeros(len(keys), bool)
    own, numbers = np.unique(keys, return_inverse=True)
    places = np.minimum(np.searchsorted(distinct, own), len(distinct) - 1)
    supply = np.where(distinct[places] == own, counts[places], 0)
    return np.asarray(later_in_group(numbers) < supply[numbers])


def _quantile(times: Array, share: float) -> int:
    return int(np.quantile(times, share, method="lower"))


def _centred_in(times: Array, others: Array) -> bool:
    """By quantiles, since any log has a few events that came days late, or whose clock was wrong."""
    return _quantile(others, 0.1) <= _quantile(times, 0.5) <= _quantile(others, 0.9)


def _moved_on(old: Array, new: Array, held: Array, slack: int) -> bool:
    """Whether the (new,) times go past the end of the (old,) ones, and lack their opening."""
    end = _quantile(old, 0.99)
    if (new > end).sum() <= (old > end).sum():
        return False
    opening = _quantile(old, min(0.1, OPENING / len(old))) + slack
    return bool(old[~held].max() <= new.min() or 4 * (new <= opening).sum() < (old <= opening).sum())


def _inner_days(times: Array) -> tuple[int, ...]:
    """The days with events, strictly between the first and the last that have a fair share."""
    days, numbers, counts = np.unique(times // DAY, return_inverse=True, return_counts=True)
    full = days[4 * counts >= np.median(counts[numbers])]
    return tuple(days[(days > full[0]) & (days < full[-1])].tolist())


def change_by_time(old_keys: Array, old: Array, new_keys: Array, new: Array) -> Change:
    """From the keys and the microseconds of each version's events: (old,), (old,), (new,) and (new,), none empty."""
    held = held_by(old_keys, new_keys)
    if held.all():
        return Change("grew")
    same_events = 2 * held.sum() >= min(len(old), len(new))
    same_period = old.min() < old.max() and _centred_in(old, new) and _centred_in(new, old)
    if not same_events and not same_period:
        return Change("rotated")
    if _moved_on(old, new, held, 0 if same_events else TIME_ZONES):
        return Change("rotated", overlaps=True, restated_days=_inner_days(new))
    return Change("corrected")


def _runs(keys: Array) -> Array:
    length = min(RUN, len(keys))
    return combined(*(keys[start : len(keys) - length + 1 + start] for start in range(length)))


def change_by_rows(old: Array, new: Array) -> Change:
    """From the (old,) and (new,) keys of events that have no times, in the order of their files; neither is empty."""
    if np.array_equal(old, new[: len(old)]):
        return Change("grew")
    if np.array_equal(new, old[: len(new)]):
        return Change("corrected")
    # Where rows repeat within a file, any two days share them by chance, and only their order tells.
    if max(len(np.unique(keys)) / len(keys) for keys in (old, new)) < 0.9:
        old = _runs(old)
        new = _runs(new)
    return Change("corrected" if 3 * held_by(old, new).sum() >= min(len(old), len(new)) else "rotated")
