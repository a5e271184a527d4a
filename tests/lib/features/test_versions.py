"""Telling a file that grew, one that was corrected and one that was rotated, on random logs."""

from collections import Counter

import numpy as np
import pytest

from sidflow.lib.features.sessions import DAY
from sidflow.lib.features.versions import change_by_rows, change_by_time, held_by

HOUR = DAY // 24


class Logs:
    """A log is a (2, events) array of keys and times."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.rate = int(self.rng.integers(100, 1000))

    def of(self, first, last, rate=None, late=0.0):
        count = int((rate or self.rate) * (last - first))
        times = np.sort(self.rng.integers(int(first * DAY), int(last * DAY), count))
        times -= (self.rng.random(count) < late) * self.rng.integers(3 * DAY, size=count)
        return np.stack([self.keys(count), times + 20_000 * DAY])

    def keys(self, count):
        return self.rng.integers(1 << 60, size=count)

    def rewritten(self, log, shift=0):
        return np.stack([self.keys(log.shape[1]), log[1] + shift])


def join(*logs):
    return np.hstack(logs)


def kind(old, new):
    return change_by_time(*old, *new).kind


@pytest.fixture(params=range(20))
def logs(request):
    return Logs(request.param)


def test_a_key_is_held_as_often_as_the_other_side_has_it(rng):
    for _ in range(50):
        keys, others = (rng.integers(6, size=rng.integers(12)) for _ in range(2))
        assert Counter(keys[held_by(keys, others)]) == Counter(keys) & Counter(others)


def test_the_next_period_is_a_rotation_despite_late_events_retries_and_wrong_clocks(logs):
    old, new = logs.of(0, 1, late=0.08), logs.of(1, 2, late=0.08)
    retried, future = old[:, 10:40], logs.of(900, 901, rate=3)
    pairs = [(old, new), (old, join(retried, new)), (join(old, future), new), (new, old), (old, new[:, :4])]
    pairs.append((logs.of(0, 0.5), logs.of(0.49, 1)))
    for before, after in pairs:
        assert change_by_time(*before, *after) == ("rotated", False, ())


def test_a_file_with_all_its_old_events_grew(logs):
    old = logs.of(0, 3, late=0.05)
    assert kind(old, logs.rng.permutation(join(old, logs.of(3, 20)), axis=1)) == "grew"


def test_the_same_period_again_is_a_correction(logs):
    day, burst = logs.of(0, 1), logs.of(0.1, 0.11, rate=1000 * logs.rate)
    month, half = logs.of(0, 30), day.shape[1] // 2
    pairs = {
        "a bot removed": (join(day, burst), day),
        "a bot removed, and a day added": (join(day, burst), join(day, logs.of(1, 2))),
        "other ids": (day, logs.rewritten(day)),
        "another time zone": (day, logs.rewritten(day, 5 * HOUR)),
        "the morning removed": (day, day[:, half:]),
        "the evening removed": (day, day[:, :half]),
        "exported anew": (logs.of(0, 1, rate=40), day),
        "the last day of a month": (join(month, logs.of(30, 31)), join(month, logs.of(30, 32))),
    }
    assert {name: kind(*pair) for name, pair in pairs.items()} == dict.fromkeys(pairs, "corrected")


@pytest.mark.parametrize("days", [2, 7, 60])
def test_an_export_of_the_latest_days_restates_only_its_inner_days(logs, days):
    each = [logs.of(day, day + 1, rate=100) for day in range(days + 1)]
    change = change_by_time(*join(*each[:-1]), *join(*each[1:]))
    assert change == ("rotated", True, tuple(range(20_002, 20_000 + days)))


@pytest.mark.parametrize("values", [50, 1 << 60])
def test_without_times_the_rows_tell(logs, values):
    old, other = logs.rng.integers(values, size=(2, 500))
    mended = np.where(np.arange(500) % 20 == 0, other, old)
    news = [np.concatenate([old, other]), old[:3], old[100:], mended, other]
    assert [change_by_rows(old, new).kind for new in news] == ["grew", *["corrected"] * 3, "rotated"]
