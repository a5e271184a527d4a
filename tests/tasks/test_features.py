from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from sidflow.lib.features.roles import Role
from sidflow.storage import store
from sidflow.storage.records import LogIndex
from sidflow.tasks.features import periods
from sidflow.tasks.features.histories import latest_events
from sidflow.tasks.features.pairs import count_pairs
from sidflow.tasks.features.split import older_stretches, split_events
from sidflow.tasks.ingest.tables import ingest


def features(site, events, *settings, **inputs):
    def build(run):
        data = ingest(run, LogIndex()).data
        made = split_events(run, data)
        tables = {role.name.lower(): made.table(role) for role in (Role.VALIDATION, Role.JUDGE)}
        tables |= {name: f"{count_pairs(run, data, made)}/{name}" for name in ("pairs", "neighbours")}
        rows = {name: store.read_table(run.at(table)).to_pylist() for name, table in tables.items()}
        rows["older"] = [row for stretch in older_stretches(run, data, made) for row in stretch.read().to_pylist()]
        rows["latest"] = latest_events(run, made).to_pylist()
        return made, rows | {"train": latest_events(run, made, Role.TRAIN).to_pylist()}

    pd.DataFrame(events).to_csv(site.folder / "events.csv", index=False)
    return site.run(*settings, flow=build, events=site.folder / "events.csv", **inputs)


@pytest.mark.parametrize("distribute", ["never", "always"])
def test_features_match_a_case_worked_on_paper_and_nothing_later_leaks(site, distribute, spark):
    rows = [
        ("u", "Red  SCARF!", "b", "click", 0),
        ("u", "red scarf", "a", "purchase", 0),  # the same time: file order decides
        ("u", "red scarf", "shown", "impression", 0),
        ("u", "red scarf", "b", "click", 10),
        (None, "", "a", "click", 10),
        ("u", "held out", "validated", "click", 20),
        ("u", "too late", "future", "click", 30),
    ]
    events = pd.DataFrame(rows, columns=["user_id", "query", "item_id", "event_type", "timestamp"])
    events["timestamp"] = [datetime(2026, 3, 1, tzinfo=UTC) + timedelta(days) for days in events["timestamp"]]
    made, tables = features(
        site, events, "as_of=2026-03-31", "features.half_life_days=10", f"spark.distribute={distribute}"
    )

    assert {(row["query"], row["item_id"]): row["weight"] for row in tables["pairs"]} == {
        ("red scarf", "a"): 1,
        ("red scarf", "b"): 0.75,
    }
    assert {(row["item_id"], row["other_id"]): row["weight"] for row in tables["neighbours"]} == {
        ("a", "b"): 1,
        ("b", "a"): 0.5,
    }
    histories = {user: [row["item_id"] for row in tables["train"] if row["user_id"] == user] for user in ("u", None)}
    assert histories == {"u": ["b", "a", "b"], None: ["a"]}
    assert [(row["item_id"], row["previous_id"]) for row in tables["validation"]] == [("validated", "b")]
    assert made.split == "time"


def test_without_times_users_last_events_are_held_out(site):
    events = {"user_id": [n // 5 for n in range(500)], "item_id": range(500)}
    made, tables = features(site, events, "features.validation_share=0.1")
    held_out = {row["item_id"] for row in tables["validation"] + tables["judge"]}
    assert made.split == "user" and 70 < len(held_out) <= 100
    assert {int(item) % 5 for item in held_out} == {4}
    assert not held_out & {row["item_id"] for name in ("neighbours", "train") for row in tables[name]}


def test_without_users_whole_queries_are_held_out(site):
    made, tables = features(site, {"query": [f"q'{n % 300}" for n in range(900)], "item_id": range(900)})
    assert made.split == "query" and tables["validation"]
    assert not {row["query"] for row in tables["validation"]} & {row["query"] for row in tables["pairs"]}


def test_the_window_bounds_what_is_read(site):
    events = {"item_id": range(40), "timestamp": pd.date_range("2026-01-01", periods=40)}
    assert features(site, events, "features.window_days=9.5")[0].rows["events"] == 10


def busy_log(rng, days=12):
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.sort(rng.integers(days * 86_400, size=400 * days)), "s")
    users, items, queries = rng.integers([[90], [40], [30]], size=(3, len(times)))
    return pd.DataFrame({"user_id": users, "item_id": items, "query": queries, "timestamp": times})


def scale_down(monkeypatch):
    for name, value in {"QUIET_EVENTS": 900, "PART_EVENTS": 300, "SLICE_EVENTS": (50, 100)}.items():
        monkeypatch.setattr(periods, name, value)


@pytest.mark.parametrize(("most_reads", "distribute"), [(3, "never"), (999, "never"), (3, "always")])
def test_a_log_in_many_periods_and_parts_has_the_same_features(
    new_site, rng, monkeypatch, most_reads, distribute, spark
):
    events = busy_log(rng)
    whole = features(new_site(), events)[1]
    scale_down(monkeypatch)
    monkeypatch.setattr(periods, "MOST_READS", most_reads)
    made, parted = features(new_site(), events, f"spark.distribute={distribute}")
    assert len(made.latest.slices) > 40 and parted == whole


@pytest.mark.parametrize("timed", [True, False])
def test_older_stretches_have_the_rest_of_the_log_and_add_to_the_pairs(site, rng, monkeypatch, timed):
    scale_down(monkeypatch)
    events = busy_log(rng) if timed else busy_log(rng).drop(columns="timestamp")
    _, tables = features(site, events, "features.max_events=1000")
    latest, older = ([row["position"] for row in tables[name]] for name in ("latest", "older"))
    assert len(latest) == 1000 and len({*latest, *older}) == len(latest + older) == len(events)
    assert np.median(older) < min(latest)
    learned = [row for row in tables["latest"] + tables["older"] if row["role"] == Role.TRAIN and row["query"]]
    assert sum(row["weight"] for row in tables["pairs"]) == pytest.approx(sum(row["weight"] for row in learned))


def test_pairs_are_counted_only_as_far_back_as_the_encoder_has_steps_for(site, rng, monkeypatch):
    scale_down(monkeypatch)
    monkeypatch.setattr("sidflow.tasks.features.pairs.EVENTS_A_STEP", 1)
    events = busy_log(rng)
    totals = [
        sum(row["weight"] for row in features(site, events, "features.max_events=500", steps)[1]["pairs"])
        for steps in ("encoder.max_steps=1", "encoder.max_steps=1500", "encoder.max_steps=99999")
    ]
    assert totals[0] < totals[1] < totals[2]


def test_a_new_days_file_builds_only_its_own_features(site, rng, monkeypatch):
    monkeypatch.setattr(periods, "QUIET_EVENTS", 500)
    (site.folder / "logs").mkdir()
    events, built = busy_log(rng), []
    events["item_id"].drop_duplicates().to_csv(site.folder / "items.csv", index=False)
    for day, own in events.groupby(events["timestamp"].dt.date):
        own.to_csv(site.folder / f"logs/{day}.csv", index=False)
        if day.day >= 11:
            site.run(
                "encoder.max_steps=1",
                "refit=always",
                "gates.tolerance=1",
                events=site.folder / "logs",
                items=site.folder / "items.csv",
            )
            built.append(set(site.home.glob("data/*-days-*")))
    assert len(built[0]) == 11 and len(built[1] - built[0]) == 1


def test_a_flood_crowds_no_ordinary_event_out(site, rng):
    events = busy_log(rng, 3)
    flood = events[-1:].loc[[len(events) - 1] * 1500].assign(user_id=999, item_id=np.arange(1500) % 700)
    flood["timestamp"] -= pd.to_timedelta(np.arange(1500), "ms")
    made, _ = features(site, pd.concat([events, flood]), "features.max_events=1000")
    assert made.rows["surplus"] > 1400 and made.rows["events"] - made.rows["surplus"] >= 1000
