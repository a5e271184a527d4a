"""The split."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sidflow.lib.digests import code_points, digests, hash_spans
from sidflow.lib.features.periods import periods
from sidflow.lib.features.planning import LogCounts, judging_rates, plan_split
from sidflow.lib.features.roles import Role, assign_roles
from sidflow.lib.features.sessions import DAY, with_sessions
from sidflow.lib.models.common.log import by_user


def log(rng, days=20, a_day=600, users=400):
    size = days * a_day
    return pd.DataFrame(
        {
            "user_id": [f"u{n}" if n else None for n in rng.integers(users, size=size)],
            "item_id": [f"i{n}" for n in rng.integers(300, size=size)],
            "query": [f"q{n}" for n in rng.integers(2000, size=size)],
            "event_type": "click",
            "timestamp": np.sort(rng.integers(days * DAY, size=size)),
        }
    )


def in_sessions(events):
    table = pa.table(events.reset_index(drop=True)).append_column("position", pa.array(events.index))
    return by_user(with_sessions(table.set_column(4, "timestamp", table["timestamp"].cast(pa.timestamp("us", "UTC")))))


def planned(events, split="time", cases=500):
    return plan_split(LogCounts.of(in_sessions(events), 0.05), split, 0.05, cases)


def with_roles(events, plan=None):
    """A repeat has none."""
    table = in_sessions(events)
    roles = assign_roles(table, plan or planned(events))
    return events.assign(role=pd.Series(roles, table["position"].to_numpy()), day=events["timestamp"] // DAY)


def test_the_hash_of_an_id_never_changes():
    assert digests(pa.array(["", "P000001", "高级"])).tolist() == [0, 3205949749852446544, 8567502725155581394]


def test_the_hash_of_utf8_is_that_of_its_code_points(rng):
    points = rng.choice([0x41, 0x7F, 0x80, 0xE9, 0x7FF, 0x800, 0x9AD8, 0xFFFF, 0x10000, 0x1F600, 0x10FFFF], (200, 4))
    texts = pa.array(["".join(map(chr, row[: number % 5])) for number, row in enumerate(points)])[3:]
    values, edges = code_points(texts)
    assert (digests(texts) == hash_spans(values, edges[:-1], edges[1:])).all()


@pytest.mark.parametrize("seed", range(5))
def test_periods_cover_the_days_and_a_new_day_changes_only_the_last_few(seed):
    rng = np.random.default_rng(seed)
    counts = dict(zip(20_000 + rng.integers(1, 4, 200).cumsum(), rng.integers(1, 300, 200) ** 2, strict=True))
    before, after = periods(dict(list(counts.items())[:-1]), 60_000), periods(counts, 60_000)
    for period in after:
        assert len(period) == 1 or sum(count for day, count in counts.items() if day in period) <= 60_000
    assert all(sum(day in period for period in after) == 1 for day in counts)
    assert after[: len(before) - 1] == before[:-1]


def test_whole_sessions_of_many_days_judge(rng):
    events = with_roles(log(rng))
    judging = events[events["role"] == Role.JUDGE]
    assert 400 < len(judging) < 650 and judging["day"].nunique() >= 10
    assert (events["role"] == Role.JUDGE).groupby([events["user_id"], events["day"]]).nunique().max() == 1
    assert events[events["role"] == Role.VALIDATION]["timestamp"].min() > 18 * DAY


@pytest.mark.parametrize("seed", range(5))
def test_as_a_log_grows_no_day_that_was_learned_comes_to_judge(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, rng.choice([300, 3000, 300_000]), 60)
    counts[0] += 500  # large enough to judge at all
    for days in range(2, 60):
        assert (judging_rates(counts[: days + 1], 5000)[:days] <= judging_rates(counts[:days], 5000)).all()


@pytest.mark.parametrize("split", ["time", "user", "query", "none"])
def test_a_role_depends_on_the_user_alone_and_not_on_the_order_of_rows(split, rng):
    events = log(rng)
    plan, some = planned(events, split), events[events["user_id"].fillna("") > "u3"].sample(frac=1, random_state=0)
    whole = with_roles(events, plan)["role"]
    assert with_roles(some, plan)["role"].equals(whole[some.index])
    assert (whole == Role.JUDGE).sum() > 300


def test_one_user_or_one_item_cannot_dominate_a_day(rng):
    times = 19 * DAY + np.arange(2000)
    one_item = {"user_id": "bot", "item_id": "i1", "timestamp": times}
    crawler = {"user_id": "crawler", "item_id": [f"i{n % 300}" for n in range(2000)], "timestamp": times - DAY}
    anonymous = {"user_id": None, "item_id": "i2", "timestamp": times - 2 * DAY}
    extra = (pd.DataFrame(each).assign(query="q", event_type="click") for each in (one_item, crawler, anonymous))
    events = with_roles(pd.concat([log(rng), *extra], ignore_index=True))
    learned = events[events["role"] <= Role.JUDGE]
    assert (learned["user_id"] == "bot").sum() <= 5 and (learned["user_id"] == "crawler").sum() == 50
    assert 0.25 < (learned[learned["day"] == 17]["item_id"] == "i2").mean() < 0.4


def test_a_copy_of_a_users_event_counts_once(rng):
    events = log(rng).dropna(subset="user_id").reset_index(drop=True)
    doubled = with_roles(pd.concat([events, events], ignore_index=True), planned(events))
    assert doubled["role"].isna().sum() == len(events)
    assert doubled["role"][len(events) :].tolist() == with_roles(events)["role"].tolist()


def test_a_tiny_log_is_all_learned_from(rng):
    assert Role.JUDGE not in set(with_roles(log(rng, days=4, a_day=100))["role"])
