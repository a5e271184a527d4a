from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from sidflow.lib.models.common.profiles import FEWEST_HOLDERS, PROFILES, shared_values


def test_a_common_placeholder_does_not_let_the_rare_values_of_its_column_through():
    profiles = [[("email", f"{n}@example.com" if n < 49 else "n/a")] for n in range(1000)]
    assert shared_values(pa.array(profiles, PROFILES)).to_pylist() == [[]] * 49 + profiles[49:]


@pytest.mark.parametrize("seed", range(20))
def test_a_value_stays_exactly_where_enough_users_have_it_in_that_column(seed):
    rng = np.random.default_rng(seed)
    values = [None, *"abcdefg"]
    profiles = [
        [(name, values[rng.integers(8)]) for name in "xyz" if rng.random() < 0.8] if rng.random() < 0.9 else None
        for _ in range(3 * seed)
    ]
    holders = Counter(entry for profile in profiles for entry in profile or ())
    expected = [[each for each in own or () if each[1] and holders[each] >= FEWEST_HOLDERS] for own in profiles]
    assert shared_values(pa.array(profiles, PROFILES)).to_pylist() == expected
