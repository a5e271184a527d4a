"""Stable IDs, gates, promotion, rollback and pruning, on given vectors."""

import json
import shutil
from datetime import datetime, timedelta

import mlflow
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from servers import webhook
from sidflow.alerts import alert
from sidflow.flows import drafts
from sidflow.lib.errors import InputError
from sidflow.storage import releases, store
from sidflow.tasks.outcome import markdown, outcome_lines
from sidflow.tracking.client import connect
from support import ROOT, vector_table


def twins(numbers, prefix):
    return vector_table(numbers).set_column(0, "item_id", pa.array([f"{prefix}{n}" for n in numbers]))


def write_log(path, counts, first_day=0):
    path.parent.mkdir(exist_ok=True)
    start = datetime(2026, 3, 1) + timedelta(days=first_day)
    times = [start + timedelta(days=day + n / count) for day, count in enumerate(counts) for n in range(count)]
    path.write_text("item_id,timestamp\n" + "".join(f"i{n % 50},{time}\n" for n, time in enumerate(times)))


def test_no_id_moves_or_is_reused_through_changes_returns_and_a_rollback(site, cli):
    site.run_vectors(range(300))
    issued = site.sids()

    def check(outcome):
        for item, sid in site.sids(outcome.release).items():
            assert issued.setdefault(item, sid) == sid
        assert len(set(issued.values())) == len(issued)
        return outcome

    changed = [vector_table(range(20, 290)), vector_table(range(290, 300), shift=1), twins(range(20), "a")]
    second = check(site.run_vectors(pa.concat_tables(changed)))
    assert second.release.changes == {"added": 20, "retired": 20, "moved": 0}
    assert second.release.drift["changed_share"] == 0.1
    assert cli("rollback", "--home", site.home)["release"] == 1
    assert site.aliases_agree()

    held = check(site.run_vectors(pa.concat_tables([vector_table(range(300)), twins(range(20), "b")])))
    assert (held.status, site.manifest().release.number) == ("held", 1)
    cli("promote", held.release.number, "--home", site.home)
    assert (
        check(site.run_vectors(pa.concat_tables([vector_table(range(300)), twins(range(20), "a")]))).status
        == "published"
    )
    states = [release["state"] for release in cli("releases", "--home", site.home)["releases"]]
    assert states == ["superseded", "rolled back", "superseded", "published"]
    assert site.aliases_agree()


def test_the_tokenizer_looks_up_published_items_and_encodes_others(site):
    site.run_vectors(range(100))
    model, vector = site.model("tokenizer"), vector_table([5])["embedding"][0].as_py()
    answer = model.predict(pd.DataFrame({"item_id": ["i5", "new"], "embedding": [None, vector]}, index=[7, 3]))
    assert answer["sid"].tolist() == [site.sids()["i5"], None]
    assert answer["codes"][7] == answer["codes"][3]
    for frame, message in (
        ({"item_id": [1.5]}, "floats"),
        ({"itemid": ["i5"]}, "`item_id`\\?"),
        ({"item_id": ["x"]}, "embedding"),
    ):
        with pytest.raises(InputError, match=message):
            model.predict(pd.DataFrame(frame))


def test_an_unchanged_rerun_publishes_nothing_and_a_changed_setting_is_not_served_from_the_cache(site):
    site.run_vectors(range(200))
    assert [site.run(*settings).status for settings in ([], ["refit=always"])] == ["unchanged"] * 2
    assert site.run("quantizer.sizes=4,4", "refit=never").status == "unchanged"
    held = site.run()
    assert (held.status, held.release.ids.scheme.sizes) == ("held", [4, 4])
    assert site.run().release.number == held.release.number
    assert site.run("refit=always").status == "published"


def test_a_held_generation_brings_its_settings_only_when_it_is_promoted(site, cli):
    site.run_vectors(range(200))
    held = site.run("quantizer.sizes=4,4")
    assert site.run().status == "unchanged"
    cli("promote", held.release.number, "--home", site.home)
    assert site.workspace().config.quantizer.sizes == [4, 4] and site.run().status == "unchanged"


def test_a_release_in_which_an_id_has_moved_is_never_published(site, cli):
    site.run_vectors(range(100))
    shutil.rmtree(site.home / "ledgers")
    assert "have moved within generation 1" in site.run_vectors(vector_table(range(100), shift=1)).release.held[0]
    assert "cannot be promoted" in cli("promote", 2, "--home", site.home, status=2)["error"]


def test_a_shifted_catalog_gets_a_held_generation_that_promote_brings_up_to_date(site, cli):
    site.run_vectors(range(400))
    old, shifted = site.sids(), [vector_table(range(400)), vector_table(range(400, 600), shift=4)]
    held = site.run_vectors(pa.concat_tables(shifted))
    assert (held.status, held.release.generation.number) == ("held", 2)
    assert site.sids().items() > old.items()
    mapping = store.read_table(site.workspace().at(held.release.mapping, "rows")).to_pandas().set_index("item_id")
    assert mapping["old_sid"].to_dict() == site.sids()
    assert mapping["sid"].to_dict() == site.sids(held.release)
    assert held.release.changes["moved"] == (mapping["sid"] != mapping["old_sid"]).sum()

    later = site.run_vectors(pa.concat_tables([*shifted, vector_table([999])]))
    assert later.status == "published"
    assert list(cli("status", "--home", site.home)["waiting"]) == [str(held.release.number)]
    assert cli("promote", held.release.number, "--home", site.home)["generation"] == 2
    assert site.sids().items() > site.sids(held.release).items()
    assert site.aliases_agree()


def test_a_held_generation_keeps_its_ids_though_later_items_crowd_other_codes(site, cli):
    site.run_vectors(range(200))
    held = site.run("ids.remove=top")
    twins = pa.concat_tables([vector_table([0, 1, 2])] * 20).set_column(0, "item_id", [[f"a{n}" for n in range(60)]])
    site.run_vectors(pa.concat_tables([vector_table(range(200)), twins]), "refit=never")
    cli("promote", held.release.number, "--home", site.home)
    assert site.sids().items() > site.sids(held.release).items()


def test_a_refit_on_nearly_the_same_items_keeps_most_first_tokens(site):
    site.run_vectors(range(2000), "quantizer.balance=false")
    old = site.sids()
    new = site.sids(site.run_vectors(range(2010), "refit=always").release)
    assert np.mean([new[item][:5] == old[item][:5] for item in old]) > 0.95
    assert np.mean([new[item] == old[item] for item in old]) > 0.5


def test_a_slow_loss_of_catalog_is_held_and_an_overtaken_release_is_refused(site, cli):
    assert [site.run_vectors(range(size)).status for size in (300, 260, 225)] == ["published", "published", "held"]
    assert "fell from 300 items to 225" in releases.read_release(site.workspace(), 3).held[0]
    site.run_vectors(range(290))
    assert "overtaken" in cli("promote", 3, "--home", site.home, status=2)["error"]
    cli("promote", site.run_vectors(range(200)).release.number, "--home", site.home)
    assert site.run_vectors(range(195)).status == "published"


def test_crowding_is_held(site):
    site.run_vectors(range(100))
    crowd = vector_table([0] * 900).set_column(0, "item_id", pa.array(map(str, range(900))))
    outcome = site.run_vectors(pa.concat_tables([vector_table(range(100)), crowd]))
    assert "max_crowding" in outcome.release.held[0]
    assert len(set(site.sids(outcome.release).values())) == 1000  # though one path has only 256 separators
    assert max(int(sid.split("d_")[1][:-1]) for sid in site.sids(outcome.release).values()) == 255


def test_ids_that_fail_validation_are_never_published(site, cli, monkeypatch):
    site.run_vectors(range(100))
    assign = drafts.assign

    def faulty(run, *arguments):
        ids = assign(run, *arguments)
        table = store.read_table(run.at(ids.folder, "sids"))
        store.write_table(run.at(ids.folder, "sids"), table.take([0, *range(len(table) - 1)]))
        return ids

    monkeypatch.setattr(drafts, "assign", faulty)
    assert "unique of sid" in " ".join(site.run_vectors(range(101)).release.held)
    assert "cannot be promoted" in cli("promote", 2, "--home", site.home, status=2)["error"]


def test_files_count_once_under_any_name_and_a_bad_one_replaces_nothing(site):
    logs = site.folder / "logs"
    write_log(logs / "a.csv", [40])
    assert site.run_vectors(range(50), events=logs).release.data.events == 40
    shutil.copy(logs / "a.csv", site.folder / "copy.csv")
    (logs / "a.csv").rename(logs / "b.csv")
    assert site.run().status == "unchanged"
    write_log(logs / "b.csv", [40, 10])
    write_log(logs / "late.csv", [7], first_day=-1)
    assert site.run().release.data.events == 57
    (logs / "b.csv").write_text("item_id,timestamp\ni1,03/02/2026\n")
    with pytest.raises(InputError, match=r"100.0% of the rows.*03/02/2026.*time_format"):
        site.run()
    shutil.rmtree(logs)
    assert site.run().status == "unchanged"


def test_a_delta_tables_replaced_files_take_their_events_and_unread_files_are_named(site):
    from deltalake import write_deltalake

    write_deltalake(table := site.folder / "lake/events", pa.table({"item_id": ["i1", "i2", "i3"]}))
    (site.folder / "lake/old.zip").touch()
    assert "'old.zip'" in site.run_vectors(range(50), events=table.parent).notes[0]
    write_deltalake(table, pa.table({"item_id": ["i1", "i2"]}), mode="overwrite")
    assert site.run().release.data.events == 2


def test_ubi_queries_that_come_after_their_events_are_joined(site):
    (logs := site.folder / "ubi").mkdir()
    event = {"action_name": "click", "query_id": "q", "event_attributes": {"object": {"object_id": "i1"}}}
    (logs / "events.jsonl").write_text(json.dumps(event))
    site.run_vectors(range(50), events=logs)
    (logs / "queries.jsonl").write_text(json.dumps({"query_id": "q", "user_query": "lamp"}))
    events = site.run().release.data.logs[0].folder
    assert store.read_table(site.workspace().at(events, "events"))["query"].to_pylist() == ["lamp"]


def test_input_that_does_not_fit_stops_the_first_run(site):
    (site.folder / "log.csv").write_text("item_id,when\nother,1\n")
    with pytest.raises(InputError, match=r"100.0%.*catalog lacks"):
        site.run_vectors(range(20), events=site.folder / "log.csv")
    with pytest.raises(InputError, match="timestamp=wen"):
        site.run("inputs.columns.timestamp=wen", events=site.folder / "log.csv")
    write_log(site.folder / "right.csv", [20])
    assert site.run_vectors(range(20), events=site.folder / "right.csv").release.data.events == 20


def test_a_loss_of_traffic_is_held_and_an_earlier_as_of_never_replaces(site, cli):
    write_log(site.folder / "logs/a.csv", [200] * 8 + [30])
    site.run_vectors(range(50), "as_of=2026-03-09", events=site.folder / "logs")
    assert "Traffic fell from 200 events a day to 30" in site.run("as_of=2026-03-10").release.held[0]
    earlier = site.run("as_of=2026-03-05")
    assert "is before" in cli("promote", earlier.release.number, "--home", site.home, status=2)["error"]
    assert site.manifest().release.number == 1


def test_pruning_spares_the_last_two_the_pinned_and_the_ledger(site, cli):
    site.run_vectors(range(100), "storage.keep_releases=2")
    (own := site.home / "data/2024-01-01-users-own").mkdir()
    cli("pin", 1, "--home", site.home)
    site.run_vectors(range(101), "refit=always")
    gone = site.sids()["i100"]
    for size in 100, 99, 98:
        site.run_vectors(range(size))
    assert [release.number for release in releases.all_releases(site.workspace())] == [1, 4, 5]
    versions = connect(site.workspace()).search_model_versions()
    assert sorted(int(version.version) for version in versions) == [1, 4, 5]
    assert len(list(site.home.glob("data/*-ids-*"))) == len(list(site.home.glob("artifacts/models/*/*/MLmodel"))) == 3
    assert (
        "pruned"
        in cli("export", "sids", "--release", 2, "--out", site.folder / "x.csv", "--home", site.home, status=2)["error"]
    )
    site.run_vectors(range(101))
    assert site.sids()["i100"] == gone
    assert own.exists()


def test_export_gives_the_changes_since_a_release(site, cli):
    site.run_vectors(range(100))
    site.run_vectors(range(1, 101))
    cli("export", "sids", "--since", 1, "--out", site.folder / "changes.parquet", "--home", site.home)
    rows = pq.read_table(site.folder / "changes.parquet", columns=["item_id", "change", "sid"]).to_pydict()
    assert rows == {"item_id": ["i100", "i0"], "change": ["added", "retired"], "sid": [site.sids()["i100"], None]}


def test_a_run_that_is_overtaken_builds_on_the_other_and_undoes_nothing(site, new_site, monkeypatch):
    """Two machines share the tables, and so no lock."""
    other, tables = new_site(), f"storage.tables={site.folder / 'tables'}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{site.home}/mlflow.db")
    site.run_vectors(range(100), tables)
    publish, theirs = releases.commit, {}

    def after_the_other(*arguments):
        monkeypatch.setattr(releases, "commit", publish)
        other.run_vectors(pa.concat_tables([vector_table(range(100)), twins(range(9), "a")]), tables)
        theirs.update(other.sids())
        publish(*arguments)

    monkeypatch.setattr(releases, "commit", after_the_other)
    site.run_vectors(pa.concat_tables([vector_table(range(100)), twins(range(9), "b")]))
    assert len(set((theirs | site.sids()).values())) == 118
    assert site.manifest().history == [1, 3, 4]
    assert site.aliases_agree()


def test_the_webhook_hears_the_reason_and_markdown_keeps_text_as_text(site, monkeypatch):
    release = site.run_vectors(range(20)).release
    with webhook() as hook:
        monkeypatch.setenv("SIDFLOW_WEBHOOK_URL", hook.url)
        alert("held", "<b>", 1, ["why"])
    assert hook.heard == [{"event": "held", "text": "&lt;b>", "release": 1, "reasons": ["why"]}]
    assert not set("<>[]!`") & set(markdown(["<b>![x](y)`"], release, {}))


def test_mlflow_and_the_overview_follow_each_releases_state(site, cli, page):
    for count in 100, 101, 60:
        site.run_vectors(range(count))
    client = site.client()

    def states():
        runs = client.search_runs([client.get_experiment_by_name("sidflow").experiment_id], "tags.kind = 'release'")
        return {run.info.run_name: run.data.tags["state"] for run in runs}

    assert list(states()) == [f"release {number}: the IDs" for number in (3, 2, 1)]
    assert list(states().values()) == ["held", "published", "superseded"]
    cli("rollback", "--home", site.home)
    assert list(states().values()) == ["held", "rolled back", "published"]
    for number in 1, 2, 3:
        version = client.get_model_version("sidflow-tokenizer", number)
        assert f"release {number}" in version.description and version.tags["release"] == str(number)
    page.goto((site.home / "overview.html").as_uri())
    assert "Release 3 is held" in page.inner_text(".verdict.bad")
    assert page.get_by_label("Items", exact=True).locator("circle.held").text_content() == "release 3, Items: 60"
    assert "1 IDs added" in cli("releases", "--home", site.home)["releases"][1]["figures"]


def test_a_run_that_changes_nothing_repeats_no_changes(site):
    site.run_vectors(range(100))
    first, second = (" ".join(outcome_lines(site.workspace(), site.run_vectors(range(101)))) for _ in "ab")
    assert "1 added" in first and "1 added" not in second and "is published, since 20" in second


def test_a_workspace_of_format_1_opens_whole_and_goes_on(site, cli):
    """Never rewrite this fixture: it stands for what users have stored."""
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1.tar.xz", site.home)
    expected = json.loads((ROOT / "tests/fixtures/format-1.json").read_text())
    assert [release.number for release in releases.all_releases(site.workspace())] == [1, 2]
    assert site.sids() == expected
    stored = {name: mlflow.pyfunc.load_model(str(site.home / "models" / name)) for name in ("tokenizer", "encoder")}
    assert stored["tokenizer"].predict({"item_id": list(expected)})["sid"].tolist() == list(expected.values())
    assert len(stored["encoder"].predict({"query": ["kettle"]})["item_ids"][0]) == 10
    (site.folder / "items.csv").write_text(
        (site.home / "inputs/items.csv").read_text() + '"new","Vorke steel kettle 5, red","Vorke","Kitchen > kettle"\n'
    )
    assert site.run(items=site.folder / "items.csv", events=site.home / "inputs/events.csv").status == "published"
    assert site.sids().items() > expected.items()
    assert site.model("tokenizer").predict(pd.DataFrame({"item_id": list(expected)}))["sid"].tolist() == list(
        expected.values()
    )

    manifest = json.loads((site.home / "manifest.json").read_text())
    (site.home / "manifest.json").write_text(json.dumps(manifest | {"format": 99}))
    assert "Upgrade" in cli("status", "--home", site.home, status=2)["error"]


def test_a_model_shares_the_bytes_of_its_tables_and_outlives_them(site):
    release = site.run_vectors(range(200)).release
    sids, table = site.sids(), site.home / release.vectors / "rows/part-00000.parquet"
    (registered,) = site.home.glob("artifacts/**/vectors/*.parquet")
    assert registered.samefile(table)
    store.delete(str(site.home / "data"))
    assert site.model("tokenizer").predict({"item_id": list(sids)})["sid"].tolist() == list(sids.values())
