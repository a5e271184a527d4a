from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from sidflow.lib.features.roles import Role
from sidflow.storage import store
from sidflow.storage.records import LogIndex
from sidflow.tasks.features.pairs import count_pairs
from sidflow.tasks.features.split import split_events
from sidflow.tasks.ingest.tables import ingest

pytestmark = pytest.mark.usefixtures("spark")


def features(site, events, *settings, **inputs):
    def build(run):
        made = split_events(run, ingest(run, LogIndex()).data)
        tables = {role.name.lower(): made.table(role) for role in Role}
        tables |= {name: f"{count_pairs(run, made)}/{name}" for name in ("pairs", "neighbours")}
        return made, {name: store.read_table(run.at(table)).to_pylist() for name, table in tables.items()}

    pd.DataFrame(events).to_csv(site.folder / "events.csv", index=False)
    return site.run(*settings, flow=build, events=site.folder / "events.csv", **inputs)


@pytest.mark.parametrize("spark_from", [0, 100])
def test_features_match_a_case_worked_on_paper_and_nothing_later_leaks(site, spark_from, monkeypatch):
    monkeypatch.setattr("sidflow.tasks.features.pairs.SPARK_FROM", spark_from)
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
    made, tables = features(site, events, "as_of=2026-03-31", "features.half_life_days=10")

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
