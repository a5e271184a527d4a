"""The rules of the daily loop, on a shop that adds a file a day. The tests share one workspace, in order."""

import threading
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from planted import SETTINGS, backward_combiners
from sidflow.flows import models as models_flow
from sidflow.flows.study import run_study
from sidflow.lib.errors import InputError
from sidflow.lib.evaluation.ranking import ndcg
from sidflow.lib.features.roles import Role
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.shop import generate_shop
from sidflow.run import Run
from sidflow.spark.session import Cluster
from sidflow.storage import releases, store
from sidflow.tasks.features import events as event_tables
from sidflow.tasks.features.seen import read_seen, unseen
from sidflow.tasks.features.split import latest_table, split_events
from sidflow.tasks.models import judge, train
from sidflow.tasks.outcome import outcome_lines
from sidflow.tracking.releases import history_run

pytestmark = pytest.mark.usefixtures("spark")
VICTIM = "P000399"
DAILY = "daily.models=retriever,automlp"


class Shop:
    def __init__(self, site):
        shop = generate_shop(items=400, users=300, searches=9500, days=38)
        events = shop.events.to_pandas()
        self.site, self.items = site, shop.items.to_pandas()
        self.days = [day for _, day in events.groupby(events["timestamp"].dt.date)]
        self.logs, self.catalog, self.today = site.folder / "logs", site.folder / "items.csv", 19
        self.logs.mkdir()
        self.items.to_csv(self.catalog, index=False)
        pd.concat(self.days[:20]).to_csv(self.logs / "00.csv", index=False)

    def write(self, number, spoil=lambda day: day):
        spoil(self.days[number]).to_csv(self.logs / f"{number}.csv", index=False)

    def next_day(self, *spoil):
        self.today += 1
        self.write(self.today, *spoil)
        return str(self.days[self.today]["timestamp"].iloc[0].date())

    def exposure(self, name, item):
        queries = pd.DataFrame({"query": self.days[-2]["query"]})
        return np.mean([item in row for row in self.site.model(name).predict(queries)["item_ids"]])

    def learned_days(self):
        with Run(self.site.workspace()) as run:
            features = split_events(run, releases.published(run.workspace).data)
            return {str(time.date()) for time in latest_table(run, features)["timestamp"].to_pylist()}

    def next_run_reads(self):
        return self.site.workspace().config, self.site.manifest().logs


@pytest.fixture(scope="module")
def shop(new_site, spark):
    shop = Shop(new_site())
    shop.first = shop.site.run_flow("daily", DAILY, *SETTINGS, events=shop.logs, items=shop.catalog)
    return shop


def codes(outcome):
    return [finding.code for release in outcome.held for finding in release.findings if finding.holds]


def to_one_item(day):
    return day.assign(item_id=day["item_id"].mask(np.arange(len(day)) % 2 == 0, VICTIM))


def shuffled(day):
    return day.assign(item_id=np.random.default_rng(0).permutation(day["item_id"]))


def test_the_ids_are_published_first_and_then_each_model(shop):
    assert [(release.kind, release.retrained) for release in shop.first.published] == [
        ("generation", []),
        ("model", ["retriever"]),
        ("model", ["automlp"]),
    ]


def test_what_is_registered_is_what_was_judged_weight_for_weight(shop, monkeypatch):
    judged, ask = [], judge.Bench.ask

    def spy(bench, cases, model, **options):
        judged.append(model)
        return ask(bench, cases, model, **options)

    monkeypatch.setattr(judge.Bench, "ask", spy)
    shop.next_day()
    assert shop.site.run_flow("retriever").status == "published"
    registered = shop.site.model("retriever").unwrap_python_model()._answer.args[0].model

    def is_registered(model):
        weights = registered.network.state_dict()
        same_counts = np.array_equal(model.blend.counts.trends.values(), registered.blend.counts.trends.values())
        return same_counts, all(weights[name].equal(own) for name, own in model.network.state_dict().items())

    assert (is_registered(judged[0]), is_registered(judged[-1])) == ((False, False), (True, True))


def test_yesterdays_champions_are_scored_on_todays_events_before_they_learn_them(shop):
    before, name = shop.site.manifest().release, shop.next_day()
    release = shop.site.run_flow("sids").release
    assert str(release.days[-1].span) == name and release.models == before.models
    scores = release.days[-1].scores
    assert set(scores) == {"encoder", "retriever", "automlp"} and all(score.fresh for score in scores.values())
    assert scores["retriever"].value == pytest.approx(before.models["retriever"].metrics["search_ndcg_10"], rel=0.2)
    metrics = shop.site.client().get_run(release.mlflow_run).data.metrics
    assert metrics["day_retriever_ndcg_10"] == scores["retriever"].value


def test_mlflow_follows_each_models_gain_and_its_daily_score_beside_counting(shop):
    client, workspace = shop.site.client(), shop.site.workspace()

    def curve(name):
        return {point.step: point.value for point in client.get_metric_history(history_run(client, workspace), name)}

    every = releases.all_releases(workspace)
    challenger = [each for each in every if each.retrained == ["retriever"]][-1]
    gain = challenger.models["retriever"].metrics["gain"]
    assert curve("retriever_gain") == {challenger.number: gain}  # the first one had no champion
    assert curve("retriever_gain_low")[challenger.number] < gain < curve("retriever_gain_high")[challenger.number]
    for name, score in every[-1].days[-1].scores.items():
        assert len(curve(f"day_{name}_ndcg_10")) == 2
        assert curve(f"day_{name}_ndcg_10")[every[-1].number] == score.value
        assert curve(f"day_{name}_baseline_ndcg_10")[every[-1].number] == score.baseline


def test_the_encoders_daily_score_is_that_of_the_registered_model(shop):
    clicks = shop.days[shop.today].query("event_type == 'click'")
    found = shop.site.model("encoder").predict(clicks[["query"]])["item_ids"]
    pairs = zip(found, clicks["item_id"], strict=True)
    ranks = np.array([row.index(item) + 1 if item in row else np.inf for row, item in pairs])
    score = shop.site.manifest().release.days[-1].scores["encoder"]
    assert score.value == pytest.approx(ndcg(ranks, 10).mean(), abs=0.02)


def spy_on_events(monkeypatch):
    """Count the events that models are built on, validated on or searched with, and refuse any of another role."""
    used, build, requests = Counter(), Ranker.__init__, judge.Log.requests
    is_judging = threading.local()

    def record(log, events):
        assert not (log.roles[events] > Role.VALIDATION).any()
        used["events"] += len(log.roles[events])

    def on_build(model, catalog, log):
        record(log, slice(None))
        build(model, catalog, log)

    def on_requests(log, events):
        if not getattr(is_judging, "now", False):
            record(log, events)
        return requests(log, events)

    def judging(*arguments, real=judge.judge_model):
        is_judging.now = True
        try:
            return real(*arguments)
        finally:
            is_judging.now = False

    monkeypatch.setattr(Ranker, "__init__", on_build)
    monkeypatch.setattr(judge.Log, "requests", on_requests)
    monkeypatch.setattr(judge, "judge_model", judging)
    return used


def test_events_that_judge_are_used_for_nothing_else_by_either_model(shop, monkeypatch):
    used = spy_on_events(monkeypatch)
    outcome = shop.site.run_flow("automlp", "automlp.search=always", "gates.tolerance=1")
    assert outcome.status == "published" and not outcome.release.models["automlp"].metrics["warm_start"]
    assert used["events"] > 10_000

    # Under another split, events that the champions have trained on get the role of judge, and must not be asked.
    with Run(shop.site.workspace("features.split=query")) as run:
        release = releases.published(run.workspace)
        features = split_events(run, release.data)
        now_judging = store.read_table(run.at(features.table(Role.JUDGE)))
        seen = [read_seen(run, folder) for folder in (release.generation.encoder, release.models["automlp"].folder)]
        assert [0 < unseen(release.data, now_judging, each).mean() < 0.3 for each in seen] == [True, True]
        monkeypatch.undo()
        assert judge.model_bench(run, [release], features, "automlp").chosen.sum() < 0.2 * len(now_judging)


def test_a_user_whose_latest_events_judge_still_has_them_in_the_stored_history(shop):
    events = pd.concat(shop.days[: shop.today + 1]).query("event_type != 'impression'")
    seen = events.groupby("user_id")["item_id"].agg(set)
    offered = shop.site.model("automlp").predict(
        {"user_id": list(seen.index)}, params={"k": 400, "exclude_seen": True}
    )["item_ids"]
    assert [400 - len(row) for row in offered] == list(map(len, seen))


def test_a_bad_day_cannot_be_its_own_judge(shop):
    """It is checked before anything learns from it, and stays out while later days are published."""
    before, exposure = shop.site.run_flow("retriever").release, shop.exposure("retriever", VICTIM)
    shop.bad, shop.bad_number = shop.next_day(to_one_item), shop.today
    outcome = shop.site.run_flow("retriever")
    assert "day_item" in codes(outcome) and not outcome.published and shop.site.manifest().release == before
    assert shop.site.run_flow("retriever").release == outcome.release

    clean = shop.next_day()
    later = shop.site.run_flow("retriever")
    assert (later.status, later.release.retrained) == ("published", ["retriever"])
    assert f"sidflow promote {outcome.release.number}" in " ".join(later.notes)
    assert shop.learned_days() & {shop.bad, clean} == {clean}
    assert shop.exposure("retriever", VICTIM) < exposure + 0.05
    with Run(shop.site.workspace()) as run:
        judging = store.read_table(run.at(split_events(run, later.release.data).table(Role.JUDGE)))
    assert len({time.date() for time in judging["timestamp"].to_pylist()}) >= 10


def test_a_suspect_day_is_learned_once_it_is_corrected(shop):
    shop.write(shop.bad_number, shuffled)
    assert list(map(str, shop.site.run_flow("sids").release.data.suspect)) == [shop.bad]
    shop.write(shop.bad_number)
    assert not shop.site.run_flow("sids").release.data.suspect and shop.bad in shop.learned_days()


def test_a_collapse_holds_the_day_and_not_the_ids_until_the_user_promotes_it(shop, cli):
    bad = shop.next_day(shuffled)
    shop.items.loc[400] = "new", "Acme alpine tent", "Acme", "Outdoors > tent"
    shop.items.to_csv(shop.catalog, index=False)
    outcome = shop.site.run_flow("sids")
    assert set(codes(outcome)) == {"day_score"} and "new" in shop.site.sids()
    shop.next_day()
    assert shop.site.run_flow("sids").status == "published" and bad not in shop.learned_days()
    status = cli("status", "--home", shop.site.home)
    assert (status["suspect"], list(status["waiting"])) == ([bad], [str(outcome.release.number)])
    assert cli("promote", outcome.release.number, "--home", shop.site.home)["suspect"] == []
    assert bad in shop.learned_days()
    shop.write(shop.today - 1)
    assert shop.site.run_flow("sids").status == "published"


def test_a_real_hit_and_a_bot_hold_nothing_and_the_bot_sways_no_encoder(shop):
    def with_hit_and_bot(day):
        hit = day.assign(item_id="new", query="acme tent", timestamp=day["timestamp"] + pd.Timedelta("1s"))[:-1]
        bot = day[:-1].sample(2000, replace=True, random_state=0).assign(user_id="U999999", item_id=VICTIM)
        return pd.concat([day, hit, bot])

    before = shop.exposure("encoder", VICTIM)
    shop.next_day(with_hit_and_bot)
    outcome = shop.site.run_flow("sids", "refit=always", "gates.tolerance=0.2")
    assert outcome.status == "published" and outcome.release.days[-1].top.share > 0.4
    assert "The new encoder against the champion: no worse" in " ".join(outcome.release.notes)
    assert shop.exposure("encoder", VICTIM) < before + 0.05
    assert "`refit=always` did nothing" in shop.site.run_flow("sids", "refit=always").notes[0]


def test_no_summary_advises_promoting_a_generation_whose_encoder_failed_the_gate(shop):
    outcome = shop.site.run_flow("sids", "encoder.width=8", "encoder.epochs=0", "retriever.max_steps=1")
    assert {"new_generation", "worse"} <= set(codes(outcome))
    assert "promote" not in " ".join(outcome_lines(shop.site.workspace(), outcome))


def test_a_champion_that_cannot_be_scored_is_named_and_holds_up_nothing(shop, monkeypatch):
    monkeypatch.setattr("sidflow.tasks.models.daily_scores._rank_events", None)
    shop.next_day()
    outcome = shop.site.run_flow("sids")
    assert outcome.status == "published" and list(outcome.release.days[-1].scores) == ["encoder"]
    assert "The retriever champion could not be scored" in " ".join(outcome.release.notes)


def test_the_cost_of_a_day_follows_that_days_events(shop, monkeypatch):
    read, load = set(), event_tables.EventPieces.load

    def spy(pieces, index):
        read.add(pieces.data.logs[pieces.pieces[index].file].content)
        return load(pieces, index)

    monkeypatch.setattr(event_tables.EventPieces, "load", spy)
    monkeypatch.setattr(Cluster, "session", None)  # Spark must not start
    shop.next_day()
    logs = shop.site.run_flow("sids").release.data.logs
    assert logs[-1].content in read and read <= {log.content for log in logs[-3:]}  # drift is over two days


def test_a_run_that_publishes_nothing_changes_nothing_that_the_next_run_reads(shop, monkeypatch):
    site, trial, few = shop.site, shop.site.folder / "trial.csv", shop.site.folder / "few.csv"
    assert site.run_flow("retriever").status == "published"
    before = shop.next_run_reads()
    shop.days[shop.today + 1].to_csv(trial, index=False)
    shop.items[:250].to_csv(few, index=False)
    assert site.run("seed=5", "storage.keep_releases=50", events=trial, items=few).status == "held"
    with monkeypatch.context() as patch:
        patch.setattr(train, "fit_combiners", backward_combiners)
        assert site.run_flow("automlp", "automlp.max_steps=1", "features.max_events=9999").status == "held"
    with pytest.raises(InputError, match="text_columns"):
        site.run("refit=always", "encoder.text_columns=absent", events=trial)
    study = "study.effort=0.01", "study.top_shares=0.1", "retriever.width=16"
    monkeypatch.setattr("sidflow.lib.study.crowding.crowding_sections", lambda *_: [])
    assert site.run(*study, flow=run_study, events=trial).status == "unchanged"
    to_one_item(shop.days[shop.today + 1]).to_csv(trial, index=False)
    assert site.run(events=trial).status == "held"
    assert shop.next_run_reads() == before and site.run_flow("retriever").status == "unchanged"


def test_one_models_failure_holds_up_nothing_else(shop):
    shop.next_day()
    outcome = shop.site.run_flow("daily", DAILY, "retriever.learning_rate=1e30", "gates.tolerance=0.2")
    assert (outcome.status, list(outcome.failures)) == ("failed", ["retriever"])
    assert [release.retrained for release in outcome.published] == [[], ["automlp"], []] and shop.site.aliases_agree()
    assert shop.site.workspace().config.retriever.learning_rate < 1


def test_one_models_slowness_holds_up_nothing_else(shop, monkeypatch):
    automlp_is_published, real, publish = threading.Event(), train.train_model, models_flow.publish

    def slow(run, draft, features, name, *more):
        assert name != "retriever" or automlp_is_published.wait(120)
        return real(run, draft, features, name, *more)

    def announce(*arguments):
        release = publish(*arguments)
        automlp_is_published.set()
        return release

    monkeypatch.setattr(train, "train_model", slow)
    monkeypatch.setattr(models_flow, "publish", announce)
    monkeypatch.setattr(models_flow, "_patience", lambda *_: 3)
    shop.next_day()
    outcome = shop.site.run_flow("daily", DAILY, "gates.tolerance=0.2")
    assert [release.retrained for release in outcome.published] == [[], ["automlp"], ["retriever"], []]
    assert shop.site.aliases_agree()


def test_a_rollback_undoes_the_whole_of_the_last_run(shop, cli):
    last = shop.site.manifest().release
    assert cli("rollback", "--home", shop.site.home)["release"] == last.number - 4 and shop.site.aliases_agree()
    cli("promote", last.number, "--home", shop.site.home)
    assert shop.site.manifest().release.models == last.models and shop.site.aliases_agree()


def test_pruning_spares_the_features_that_a_search_is_reading(shop, monkeypatch):
    monkeypatch.setattr("sidflow.tasks.release.prune.GRACE_SECONDS", -1)
    with Run(shop.site.workspace()) as searching:
        features = shop.site.home / split_events(searching, releases.published(searching.workspace).data).folder
        shop.next_day()
        shop.site.run("storage.keep_releases=2")
        assert list(shop.site.home.glob("data/*-features-*")) == [features]
    shop.next_day()
    shop.site.run()
    assert not features.exists()


def test_a_log_a_hundred_times_max_events_trains_on_its_latest_events(shop, site):
    events = pd.concat(shop.days[:-1]).query("event_type != 'impression'")
    events.to_csv(site.folder / "log.csv", index=False)
    most = len(events) // 100
    settings = f"features.max_events={most}", "gates.tolerance=1"
    release = site.run_flow("retriever", *SETTINGS, *settings, events=site.folder / "log.csv").release
    model = release.models["retriever"]
    assert most / 2 < model.metrics["events"] <= 1.1 * most  # a click and its purchase are one
    learned = pd.read_parquet(site.home / model.folder / "model/histories.parquet").explode("history").dropna()
    latest = events[-3 * most :]
    assert set(zip(learned["user_id"], learned["history"], strict=True)) <= set(
        zip(latest["user_id"], latest["item_id"], strict=True)
    )
    with Run(site.workspace()) as run:
        assert split_events(run, release.data).rows["events"] < len(events) / 10


def test_new_rows_of_a_log_without_times_are_checked_as_a_day_is(shop, site):
    days = [day.drop(columns="timestamp") for day in shop.days]
    pd.concat(days[:10]).to_csv(log := site.folder / "log.csv", index=False)
    site.run(*SETTINGS, events=log, items=shop.catalog)
    pd.concat(days[:11]).to_csv(log, index=False)
    assert site.run().status == "published"
    pd.concat([*days[:11], to_one_item(days[11])]).to_csv(log, index=False)
    assert "day_item" in codes(site.run())
    pd.concat(days[:12]).to_csv(log, index=False)
    assert site.run().status == "published"


def test_an_ordinary_day_of_large_baskets_is_no_collapse(site, rng):
    """A visit is judged as a set, which scores far higher than a day's events do one by one."""
    favourites = [rng.permutation(300)[:25] for _ in range(80)]
    orders = [(day, user) for day in range(1, 27) for user in rng.permutation(80)[:20]]
    lines = [(user, item, f"2026-03-{day:02} 10:00") for day, user in orders for item in favourites[user][day % 5 :]]
    log, logs = pd.DataFrame(lines, columns=["user_id", "item_id", "timestamp"]), site.folder / "logs"
    logs.mkdir()
    for number, part in log.groupby(log["timestamp"] >= "2026-03-26"):
        part.to_csv(logs / f"{number}.csv", index=False)
        release = site.run_flow("sids" if number else "dhe", *SETTINGS, events=logs).release
    judged, scored = release.models["dhe"].metrics, release.days[-1].scores["dhe"].value
    assert not release.held and not release.data.suspect
    assert judged["ndcg_10"] / 2 > scored == pytest.approx(judged["event_ndcg_10"], rel=0.3)
