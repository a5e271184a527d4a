"""Copies, rotation, corrections and withdrawals, through the real ingest but with no Spark."""

import json
from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sidflow.config import Events, Inputs
from sidflow.lib.errors import InputError
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import LogIndex
from sidflow.tasks.features.days import new_spans
from sidflow.tasks.features.events import SCHEMA, EventPieces
from sidflow.tasks.features.hours import changed_days, hourly_events
from sidflow.tasks.features.seen import Seen
from sidflow.tasks.ingest.loose_events import read_loose_events
from sidflow.tasks.ingest.tables import ingest
from sidflow.tasks.ingest.withdrawals import files_to_withdraw, plan_withdrawal
from support import Site

START = pd.Timestamp("2026-03-01")


def day(number, events=60, seed=0):
    """A third of its events are anonymous."""
    rng = np.random.default_rng([number, seed])
    users = [f"u{user}" if user % 3 else None for user in rng.integers(30, size=events)]
    times = START + pd.to_timedelta(86_400 * number + np.sort(rng.integers(86_400, size=events)), "s")
    return pd.DataFrame(
        {"user_id": users, "item_id": [f"i{n}" for n in rng.integers(40, size=events)], "timestamp": times}
    )


def days(*numbers):
    return pd.concat(map(day, numbers))


def tally(frame):
    times = pd.to_datetime(frame["timestamp"], utc=True).astype(str).fillna("") if "timestamp" in frame else ""
    return Counter(
        frame.assign(timestamp=times)[["user_id", "item_id", "timestamp"]].fillna("").itertuples(False, None)
    )


class Log:
    def __init__(self, folder):
        self.site, self.folder, self.index = Site(folder), folder / "logs", LogIndex()
        self.folder.mkdir()
        (folder / "items.csv").write_text("item_id\ni0\n")
        self.write("nothing.csv", day(0)[:0])

    def write(self, name, frame):
        (frame.to_parquet if name.endswith(".parquet") else frame.to_csv)(self.folder / name, index=False)

    def ingest(self, files=(), *settings):
        for name, frame in dict(files).items():
            self.write(name, frame)
        self.run = Run(self.site.workspace(*settings, events=self.folder, items=self.site.folder / "items.csv"))
        self.data, index, notes = ingest(self.run, self.index)
        self.index, self.notes = LogIndex.model_validate_json(index.model_dump_json()), " ".join(notes)
        return self.data

    def table(self, start=None):
        pieces = EventPieces.of(self.run, self.data, start)
        return pa.concat_tables([SCHEMA.empty_table(), *map(pieces.load, range(len(pieces.pieces)))])

    def events(self):
        table = self.table()
        by_hour = hourly_events(self.run, self.data, START.date())
        assert len(table) == self.data.events == table["timestamp"].null_count + sum(map(sum, by_hour.values()))
        return tally(table.to_pandas())

    def withdraw(self, *names):
        found = files_to_withdraw([f"{self.folder}/{name}".rstrip("/") for name in names], self.index)
        withdrawals, leaving, staying = plan_withdrawal(self.run, self.index, found)
        self.index = self.index.withdrawing(withdrawals)
        self.ingest()
        return leaving, staying

    def seen(self):
        return Seen.everything(self.data, self.data.horizon)

    def new_to(self, seen):
        table = self.table()
        return seen.may_lack(self.data, table.append_column("key", pa.array(np.zeros(len(table), np.uint64)))).sum()


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


@pytest.mark.parametrize("seed", range(3))
def test_an_event_counts_as_often_as_the_file_with_most_of_it_has_it(log, seed):
    rng, pool, files = np.random.default_rng(seed), days(0, 1)[::6], {}
    for turn in range(2):
        new = {
            f"{rng.integers(1000)}-{turn}{suffix}": pool.sample(rng.integers(1, 30), replace=True, random_state=rng)
            for suffix in (".csv", ".parquet")
        }
        files |= new
        log.ingest(new)
        assert log.events() == np.bitwise_or.reduce([tally(frame) for frame in files.values()])
    assert len(read_loose_events(Inputs(events=str(log.folder)), Events())) == log.data.events
    del files[name := rng.choice(list(files))]
    log.withdraw(name)
    assert log.events() == np.bitwise_or.reduce([tally(frame) for frame in files.values()])


@pytest.mark.parametrize("deleted", [False, True])
def test_compaction_changes_nothing_despite_placeholders_spaces_and_stand_in_times(log, deleted):
    daily = {f"{n}.csv": day(n, 40).fillna("guest").assign(query=" lamp") for n in range(4)}
    for frame in daily.values():
        frame.loc[5, ["item_id", "timestamp"]] = "timeless", pd.Timestamp(0)
    before = log.ingest(daily)
    for name in daily if deleted else ():
        (log.folder / name).unlink()
    assert log.ingest({"march.parquet": pd.concat(daily.values())}) == before
    assert log.index.files[f"{log.folder}/march.parquet"].reading.placeholders == {"user_id": ["guest"]}
    assert "160 of its 160 events are in earlier files" in log.notes


def test_a_monthly_file_adds_only_what_is_new_and_only_its_period_is_read(log, monkeypatch):
    before, read = log.ingest({f"{n}.csv": day(n) for n in range(5)}), set()
    seen, real = log.seen(), store.Piece.read
    monkeypatch.setattr(store.Piece, "read", lambda piece, *names: read.add(piece.file) or real(piece, *names))
    after = log.ingest({"month.csv": days(3, 4, 5)})
    assert [any(each.folder in file for file in read) for each in before.logs[:5]] == [False] * 3 + [True] * 2
    read.clear()
    assert log.ingest() == after and not read
    assert changed_days(log.run, before, after) == {datetime(2026, 3, 6).date()} and log.new_to(seen) == 60


def test_a_delta_table_that_is_compacted_has_no_changed_day_and_nothing_new(log):
    from deltalake import DeltaTable, write_deltalake

    for n in range(3):
        write_deltalake(log.folder / "delta", day(n).astype({"timestamp": str}), mode="append")
    before, seen = log.ingest(), log.seen()
    DeltaTable(log.folder / "delta").optimize.compact()
    assert not new_spans(log.run, before, log.ingest()) and len(log.data.logs) == 2
    assert log.events() == tally(days(0, 1, 2)) and log.new_to(seen) == 0


def test_a_monthly_file_stands_for_deleted_daily_ones_when_it_is_corrected_or_read_otherwise(log):
    unmapped = {f"{n}.csv": day(n).rename(columns={"user_id": "who"}) for n in range(2)}
    log.ingest(unmapped | {"month.csv": pd.concat(unmapped.values())})
    (log.folder / "0.csv").unlink()
    log.ingest({}, "inputs.columns.user_id=who")
    assert log.events() == tally(days(0, 1))
    (log.folder / "1.csv").unlink()
    log.ingest({"month.csv": pd.concat(unmapped.values())[::2]}, "inputs.columns.user_id=who")
    assert log.events() == tally(days(0, 1)[::2])


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize("read_rows", [45, 60])
def test_rotation_loses_nothing_and_doubles_nothing(log, timed, beside, read_rows):
    """With 45, each log grows between the run that reads it and its rotation."""
    frames = [day(n) if timed else day(n).drop(columns="timestamp") for n in range(4)]
    log.ingest({"events.csv": frames[0][:read_rows]})
    for n in range(1, 4):
        seen, before = log.seen(), log.data
        old = {f"events.csv.{ago}": frames[n - ago] for ago in (1, 2) if beside and ago <= n}
        log.ingest(old | {"events.csv": frames[n][:read_rows]})
        earlier = frames[:n] if beside else [frame[:read_rows] for frame in frames[:n]]
        assert log.events() == tally(pd.concat([*earlier, frames[n][:read_rows]]))
        assert "events.csv was rotated" in log.notes and log.new_to(seen) == log.data.events - before.events


def test_a_rotated_file_can_still_grow_be_corrected_and_be_emptied(log):
    steps = [
        (day(0), day(0), ""),
        (day(1)[:30], pd.concat([day(0), day(1)[:30]]), "was rotated, and 60 earlier events from 2026-03-01"),
        (day(1), days(0, 1), "grew from 30 events to 60"),
        (day(1)[::2], pd.concat([day(0), day(1)[::2]]), "was corrected: its 30 events replace the 60"),
        (day(1)[:0], pd.concat([day(0), day(1)[::2]]), "has no events now, and 30 earlier events"),
        (day(1, seed=1), pd.concat([day(0), day(1, seed=1)]), "was corrected"),
        (day(0, seed=1), pd.concat([day(0, seed=1), day(1, seed=1)]), "was corrected"),
    ]
    for content, expected, said in steps:
        log.ingest({"events.csv": content})
        assert log.events() == tally(expected) and said in log.notes


def test_an_export_of_the_last_days_keeps_the_days_before_and_corrects_its_own(log):
    truth = [day(n) for n in range(9)]
    for frame in truth:
        frame.loc[4, "timestamp"] = pd.Timestamp(0)
    for last in range(5, 10):
        truth[4] = truth[4][::2] if last == 6 else truth[4]
        log.ingest({"events.csv": pd.concat(truth[last - 5 : last])})
        assert log.events() == tally(pd.concat(truth[:last]).replace({pd.Timestamp(0): None}))


def test_withdrawn_content_stays_out_under_any_name_until_it_changes(log):
    log.ingest({"a.parquet": day(0), "b.csv": days(1, 2), "c.csv": day(2), "gone.csv": day(3)})
    (log.folder / "gone.csv").unlink()
    assert log.withdraw("a.parquet", "gone.csv", "b*") == (180, 60) and log.events() == tally(day(2))
    (log.folder / "b.csv").rename(log.folder / "b.csv.1")
    assert log.ingest({"a.parquet": day(0)}).events == 60 and "b.csv.1 was not read" in log.notes
    assert log.withdraw("a.parquet") == (0, 0) and not log.notes
    assert log.ingest({"a.parquet": day(0)[1:]}).events == 119
    with pytest.raises(InputError, match=r"logs/c\.cs was never ingested.*logs/c\.csv"):
        log.withdraw("a.parquet", "c.cs")
    assert log.withdraw("") == (119, 0) and not log.data.logs


def test_withdrawing_a_rotated_name_takes_its_last_content_only(log):
    for n in range(3):
        log.ingest({"events.csv": day(n)})
    assert log.withdraw("events.csv") == (60, 0) and log.events() == tally(days(0, 1))
    assert log.withdraw("events.csv@*") == (120, 0)


def test_only_a_model_that_may_have_had_withdrawn_events_starts_from_nothing(log):
    log.ingest({"0.csv": day(0), "1.csv": day(1), "both.csv": days(0, 1)})
    early = log.seen()
    log.ingest({"2.csv": day(2)})
    log.withdraw("2.csv")
    log.withdraw("0.csv")
    assert log.new_to(early) == 0
    log.withdraw("both.csv")
    assert log.new_to(early) == 60 and log.new_to(log.seen()) == 0


def test_a_window_has_the_events_with_no_time_of_a_file_that_ends_before_it(log):
    old = day(0)
    old.loc[:2, "timestamp"] = pd.Timestamp(0)
    log.ingest({"old.csv": old, "new.csv": day(9)})
    table = log.table(datetime(2026, 3, 5, tzinfo=UTC))
    assert (len(table), table["timestamp"].null_count) == (63, 3)


def test_a_file_that_comes_to_hold_ubi_queries_is_looked_at_again(log):
    event = {"action_name": "click", "query_id": "q", "event_attributes": {"object": {"object_id": "i1"}}}
    (log.folder / "events.jsonl").write_text(json.dumps(event))
    (log.folder / "queries.jsonl").write_text(json.dumps({"index": {"_index": "ubi_queries"}, "item_id": "i2"}))
    log.ingest()
    (log.folder / "queries.jsonl").write_text(json.dumps({"query_id": "q", "user_query": "lamp"}))
    log.ingest()
    assert "lamp" in log.table()["query"].to_pylist()
