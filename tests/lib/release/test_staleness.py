from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from sidflow.lib.release.staleness import DAY, Delivery, allowed_age, is_in_regular_use

START, HOUR = datetime(2026, 3, 2, tzinfo=UTC), timedelta(hours=1)
RHYTHMS = {
    "daily files": (range(1, 70), range(70), 0),
    "daily files, three days late": (range(1, 70), range(70), 3),
    "closed at weekends": ([day + 1 for day in range(68) if day % 7 < 5], [day for day in range(68) if day % 7 < 5], 0),
    "weekly files": (range(7, 71, 7), range(70), 0),
}


@pytest.mark.parametrize("rhythm", RHYTHMS)
def test_no_usual_wait_is_stale_and_two_missed_deliveries_are(rhythm):
    ends, days, delay = RHYTHMS[rhythm]
    ends = [START + end * DAY for end in ends]
    deliveries = [Delivery(end + delay * DAY + 3 * HOUR, end) for end in ends]
    longest = max(later - earlier for earlier, later in pairwise(ends))
    for file_ends in ends, ends[-1:]:  # a file each time, or one that grows
        allowed = allowed_age(deliveries, file_ends, [START + day * DAY for day in days])
        assert longest + delay * DAY + 3 * HOUR <= allowed < 2 * longest + delay * DAY + 3 * HOUR
    assert is_in_regular_use(deliveries)


def test_old_files_are_no_sign_of_use_and_excuse_no_silence():
    deliveries = [Delivery(START + (900 + day) * DAY, START + day * DAY) for day in range(5)]
    assert not is_in_regular_use(deliveries)
    assert allowed_age(deliveries, [START - 365 * DAY, START], [START - 900 * DAY, START]) < 2 * DAY
