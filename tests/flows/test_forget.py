"""`sidflow forget`, with real models and MLflow."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from planted import MODELS
from servers import wait_until
from sidflow.erasure.turns import forget
from sidflow.flows.daily import run_daily
from sidflow.storage import releases, store
from sidflow.storage.workspace import Workspace
from traces import traces, unpack

USER, OTHER = "U000004", "U000001"
LENIENT = "gates.unjudged=promote"


def answers(site, name):
    """The other user's is the network's own, since what goes together is counted from the histories that remain."""
    model = site.model(name)
    own = model.predict({"user_id": [OTHER]}, {"k": 20, "counts": False})
    return pd.concat([model.predict({"user_id": [USER, "nobody"]}, {"k": 20}), own], ignore_index=True)


def rows_of_others(site):
    files = [*site.home.glob("data/*/events/*.parquet"), *site.home.glob("**/model/*.parquet")]
    return {file: [row for row in pq.read_table(file).to_pylist() if row["user_id"] != USER] for file in files}


@pytest.mark.usefixtures("spark")
def test_a_user_goes_from_every_release_stays_out_and_the_weights_can_be_trained_afresh(site, cli):
    inputs = unpack(site, 2)
    with inputs["events"].open("a") as log:
        log.write(f'"{USER}","a query of their own","P000002","click",2026-03-29 10:00:00Z\n"{USER}",cut off\n')
    events = pd.read_csv(inputs["events"]).dropna(subset="item_id")
    site.run_flow("daily", LENIENT, **inputs)
    before, sids, others = {name: answers(site, name) for name in MODELS}, site.sids(), rows_of_others(site)
    kinds = {file.rpartition("/")[2] for file in traces(site.home, USER)}
    assert kinds >= {"part-00000.parquet", "histories.parquet", "weights.safetensors", "plan.safetensors"}

    report = cli("forget", USER, "U00004", "--home", site.home)
    assert not traces(site.home, USER) and not traces(site.home, "a query of their own")
    assert report["not_found"] == ["U00004"] and report["removed"]["rejected_values"] == 2  # in each stored copy
    assert report["removed"]["events"] == 2 * (events["user_id"] == USER).sum()  # the old log, what it gained, and both
    for kind, folder in ("stored_models", "data"), ("model_versions", "artifacts"):
        assert report["removed"][kind] == len(list((site.home / folder).rglob("histories.parquet"))) >= 8
    assert rows_of_others(site).items() <= others.items() and site.sids() == sids and site.aliases_agree()
    for name in MODELS:
        now = answers(site, name)
        assert before[name]["scores"][0] != before[name]["scores"][1]
        assert now["item_ids"][0] == now["item_ids"][1] and now["scores"][0] == pytest.approx(now["scores"][1])
        if name != "ciess":  # its graph has lost that user's links
            assert now["scores"][2] == pytest.approx(before[name]["scores"][2], abs=1e-4)
    assert cli("forget", USER, "--home", site.home)["forgotten_before"] == 1
    assert site.run_flow("daily", LENIENT).status == "unchanged"

    # The old files are read again, and the log has a new day, in which the user is back.
    last = events[events["timestamp"] >= "2026-03-29"]
    day = last.assign(timestamp=last["timestamp"].str.replace("03-29", "03-30"))
    day.to_csv(inputs["events"].with_name("events-2.csv"), index=False)
    for path in inputs["events"], inputs["users"]:
        path.write_text(path.read_text() + "\n")
    logs = inputs["events"].with_name("events*.csv")
    release = site.run_flow("daily", LENIENT, events=logs).release
    assert not release.held and not release.data.suspect and not traces(site.home, USER)
    assert all(release.models[name].metrics["warm_start"] for name in MODELS)

    # Weights this small may lose to their champions, so a release may be held.
    fresh = site.run_flow("daily", LENIENT, "afresh=true", "daily.models=dhe")
    assert [each.models["dhe"].metrics["warm_start"] for each in fresh.releases] == [False] and site.sids() == sids

    cli("rollback", "--home", site.home)
    cli("export", "sft", "--out", site.folder / "sft", "--home", site.home)
    assert not traces(site.home, USER) and not traces(site.folder / "sft", "a query of their own")


@pytest.mark.usefixtures("spark")
def test_an_encoder_that_is_trained_afresh_owes_nothing_to_the_last(site, new_site, cli):
    inputs, settings = unpack(site, 1), ["encoder.max_steps=10", LENIENT, "refit=always"]
    site.run(*settings, **inputs)
    cli("forget", "U000009", "--home", site.home)
    afresh = site.run(*settings, "afresh=true").release.generation

    never = new_site()
    events = pd.read_csv(inputs["events"])
    events[events["user_id"] != "U000009"].to_csv(never.folder / "events.csv", index=False)
    width = f"encoder.width={afresh.recipe['encoder.width']}"
    first = never.run(*settings, width, events=never.folder / "events.csv", items=inputs["items"]).release.generation
    weights = [own.home / each.encoder / "model/dssm.safetensors" for own, each in ((site, afresh), (never, first))]
    assert weights[0].read_bytes() == weights[1].read_bytes()


@pytest.mark.parametrize("number", [1, 2])
def test_an_earlier_format_is_erased_with_the_lines_that_its_records_quote(site, cli, number):
    unpack(site, number)
    line, sids = f"row 3: '{USER},cut off'", site.sids()
    for path in site.home.glob("**/*.json"):
        text = path.read_text().replace('"examples": {}', f'"examples": {{"malformed": "{line}"}}')
        path.write_text(text.replace('"notes": [\n', f'"notes": ["Rejected: malformed (1; {line})",\n'))
    assert str(site.home / "releases/1.json") in traces(site.home, USER)
    (site.folder / "users.txt").write_text(f"{USER}\n")
    assert cli("forget", "--file", site.folder / "users.txt", "--home", site.home)["removed"]["events"]
    assert not traces(site.home, USER) and traces(site.home, OTHER)
    assert site.sids() == sids and json.loads((site.home / "manifest.json").read_text())["format"] == 3
    if number == 2:
        ask = ["recommend", "--model", "ciess", "--home", site.home]
        assert cli(*ask, USER) == cli(*ask, "nobody") != cli(*ask, OTHER)


def test_an_earlier_model_loses_its_rare_profile_values_at_the_next_run(site):
    inputs = unpack(site, 2)
    files = list(site.home.glob("**/histories.parquet"))
    for file in files:
        table = pq.read_table(file)
        profiles = [[("email", "n/a" if n else "ann@example.com")] for n in range(len(table))]
        pq.write_table(table.set_column(1, "profile", pa.array(profiles, table["profile"].type)), file)
    site.run(**inputs)
    assert not traces(site.home, "ann@example.com")
    assert [pq.read_table(file)["profile"][1].as_py() for file in files] == [[("email", "n/a")]] * 8


@pytest.fixture
def small(site):
    """With given vectors, so that a run needs no training."""
    (site.folder / "logs").mkdir()
    (site.folder / "logs/1.csv").write_text(f"user_id,item_id\n{USER},i1\n{OTHER},i2\n")
    site.run_vectors(range(50), events=site.folder / "logs")
    (site.folder / "logs/2.csv").write_text(f"user_id,item_id\n{OTHER},i3\n{USER},i4\n")
    return site


def test_it_waits_for_an_open_run_and_erases_what_that_run_publishes(small):
    def flow(run):
        outcome = run_daily(run)
        flow.forgetting = pool.submit(forget, small.workspace(), [USER])
        wait_until((small.home / "forgotten.json").exists)
        with pytest.raises(TimeoutError):
            flow.forgetting.result(0.5)
        assert len(traces(small.home, USER)) == 2
        return outcome

    with ThreadPoolExecutor() as pool:
        assert small.run(flow=flow).status == "published"
    assert flow.forgetting.result().removed.events == 2 and not traces(small.home, USER)


def test_a_run_on_another_machine_erases_what_it_wrote_when_it_ends(small, new_site, monkeypatch):
    elsewhere, commit = Workspace(new_site().home, {"storage": {"tables": str(small.home)}}), releases.commit

    def commit_after_forget(*arguments):
        forget(elsewhere, [USER])
        # As a model would be, that was trained on what the run had read.
        store.write_table(str(small.home / arguments[1].ids.folder / "late"), pa.table({"user_id": [USER]}))
        commit(*arguments)

    monkeypatch.setattr(releases, "commit", commit_after_forget)
    assert small.run().status == "published" and len(small.sids()) == 50 and not traces(small.home, USER)


def test_a_copy_of_a_home_leaves_the_files_of_the_original_alone(small, cli):
    (model, *_) = small.home.glob("artifacts/models/*/artifacts/artifacts")
    store.write_table(f"{model}/model", pa.table({"user_id": [USER]}))
    copy, before = shutil.copytree(small.home, small.folder / "copy"), traces(small.home, USER)
    cli("forget", USER, "--home", copy)
    assert not traces(copy, USER) and traces(small.home, USER) == before


def test_bad_usage_forgets_nobody(small, cli):
    home = "--home", small.home
    assert "Name the users" in cli("forget", *home, status=2)["error"]
    assert "empty" in cli("forget", USER, "", *home, status=2)["error"]
    assert "no file" in cli("forget", USER, "--file", small.folder / "none.txt", *home, status=2)["error"]
    assert "no workspace" in cli("forget", USER, "--home", small.folder / "typo", status=2)["error"]
    assert traces(small.home, USER) and not (small.folder / "typo").exists()
