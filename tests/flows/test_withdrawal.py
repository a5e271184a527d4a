"""Compaction and `sidflow withdraw`, through the flows."""

import pandas as pd
import pytest

from planted import SETTINGS
from sidflow.lib.encoder import fit
from sidflow.lib.shop import generate_shop
from sidflow.run import Run
from sidflow.storage import releases
from sidflow.storage.records import Memory
from sidflow.tasks.features.seen import read_seen


def write_days(folder, counts):
    folder.mkdir()
    for number, count in enumerate(counts):
        times = pd.date_range(f"2026-03-{number + 1:02}", periods=count, freq=pd.Timedelta(days=1) / count)
        items = [f"i{n % 50}" for n in range(count)]
        pd.DataFrame({"item_id": items, "timestamp": times}).to_parquet(folder / f"{number}.parquet")


def test_a_withdrawal_is_published_at_once_and_nothing_undoes_it(site, cli):
    write_days(logs := site.folder / "logs", [200] * 4)
    home = "--home", site.home
    assert "Nothing is published" in cli("withdraw", logs, *home, status=2)["error"]
    site.run_vectors(range(50), events=logs)
    before = site.manifest()
    assert "never ingested" in cli("withdraw", logs / "0.parquet", logs / "9.parquet", *home, status=2)["error"]
    assert site.manifest() == before

    answer = cli("withdraw", logs / "[123].parquet", *home)
    assert (answer["status"], answer["events"], answer["events_withdrawn"]) == ("published", 200, 600)
    releases.remember(site.workspace(), Memory(logs=before.logs))  # a run that began before
    assert site.run().status == "unchanged"

    assert cli("rollback", *home)["events"] == 800
    assert cli("withdraw", logs / "0.parquet", *home)["published"] == []
    assert site.run().release.data.events == 0


def test_a_withdrawn_day_is_no_longer_suspect(site, cli):
    write_days(logs := site.folder / "logs", [200] * 8 + [20, 200])
    for name in "8", "9":
        (logs / f"{name}.parquet").rename(site.folder / name)
    site.run_vectors(range(50), events=logs)
    for name in "8", "9":
        (site.folder / name).rename(logs / f"{name}.parquet")
    assert site.run().current.data.suspect
    assert cli("withdraw", logs / "8.parquet", "--home", site.home)["suspect"] == []
    assert site.run().status == "unchanged"


@pytest.mark.usefixtures("spark")
def test_compaction_trains_nothing_and_after_a_withdrawal_models_start_from_nothing(site, cli, monkeypatch):
    events = generate_shop(items=60, users=60, searches=900, days=12).events.to_pandas()
    days = [day for _, day in events.groupby(events["timestamp"].dt.date)]
    days[3] = days[3].assign(item_id=days[3]["item_id"].mask(days[3].index % 2 == 0, "junk"))
    (logs := site.folder / "logs").mkdir()
    for number, day in enumerate(days[:6]):
        day.to_csv(logs / f"{number}.csv", index=False)
    pd.concat(days[6:]).to_csv(logs / "rest.csv", index=False)
    lenient = "gates.tolerance=1", "gates.unjudged=promote"
    site.run_flow("retriever", *SETTINGS, "retriever.max_steps=20", "encoder.max_steps=20", *lenient, events=logs)

    pd.concat(days[:3]).to_parquet(logs / "month.parquet")
    (logs / "0.csv").unlink()
    outcome = site.run_flow("retriever", *lenient)
    assert outcome.status == "unchanged" and "count once" in outcome.notes[0]

    answer = cli("withdraw", logs / "3.csv", "--home", site.home)
    assert answer["events"] == len(events) - len(days[3]) and "junk" not in site.sids()
    assert "trained from nothing" in " ".join(answer["notes"])
    release = site.run_flow("retriever", *lenient).release
    assert release.retrained == ["retriever"] and not release.models["retriever"].metrics["warm_start"]
    with Run(site.workspace()) as run:
        assert not read_seen(run, release.models["retriever"].folder).has_withdrawn_events(release.data)

    starts, real = [], fit.fit_encoder
    monkeypatch.setattr(fit, "fit_encoder", lambda *arguments: starts.append(arguments[5]) or real(*arguments))
    site.run("refit=always", *lenient)
    assert starts == [None]
