"""The daily loop on Online Retail: clean days, planted bad ones, and how often the gate errs.

START is the first day that is replayed. The constants of the gate and of warm starts were chosen with START=2011-06-01.
"""

import os
import shutil
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from common import champion, read, row, run_parts, workspace

from sidflow.config import Spark
from sidflow.flows.daily import run_daily
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.ranking import ndcg
from sidflow.lib.idmap import IdMap
from sidflow.lib.models import SPECS
from sidflow.lib.models.common.profiles import WIDTH
from sidflow.lib.models.common.requests import Requests
from sidflow.lib.ragged import Ragged
from sidflow.lib.release.challengers import challenger_findings
from sidflow.lib.release.findings import decide
from sidflow.lib.training.loop import seeded
from sidflow.overrides import assignments, merged
from sidflow.run import Run
from sidflow.spark.session import Cluster
from sidflow.storage import releases
from sidflow.storage.workspace import Workspace
from sidflow.tasks.features.split import split_events
from sidflow.tasks.models.judge import model_bench
from sidflow.tasks.models.parts import stored_model

START = pd.Timestamp(os.environ.get("START", "2011-09-15"))
DAYS_BEHIND, DAYS, LATER_DAYS = 137, 20, 20
LATER_REQUESTS = 3000
LOSS = 0.15
MODELS = os.environ.get("MODELS", "retriever,ciess").split(",")
SETTINGS = [
    "events.types={cancel: ignore, adjustment: ignore}",
    f"daily.models={','.join(MODELS)}",
    "storage.keep_releases=100",
    "retriever.width=64",  # short training
    "retriever.max_steps=1000",
    "retriever.learning_rate=0.005",
    "ciess.search=never",
]


def _one_item(day, rng):
    return day.assign(item_id=day["item_id"].mask(rng.random(len(day)) < 0.5, rng.choice(day["item_id"].unique())))


def _one_bot(day, rng):
    times = pd.Timestamp(day["timestamp"].iloc[0]) + pd.to_timedelta(10 * np.arange(2000), "s")
    bot = {"user_id": "bot", "item_id": rng.choice(day["item_id"].unique()), "event_type": "purchase"}
    return pd.concat([day, pd.DataFrame(bot | {"timestamp": times.strftime("%Y-%m-%dT%H:%M:%S")})])


FAULTS = {
    2: ("one item", _one_item),
    6: ("one bot", _one_bot),
    9: ("shuffled item ids", lambda day, rng: day.assign(item_id=rng.permutation(day["item_id"]))),
    13: ("doubled events", lambda day, _: day.loc[day.index.repeat(2)]),
    16: ("a tenth of the traffic", lambda day, rng: day[rng.random(len(day)) < 0.1]),
}


def _log(data):
    """The events before START, and those of each trading day from then on."""
    events = read(data / "online_retail/events.csv.gz")
    days = pd.to_datetime(events["timestamp"].str[:10])
    behind = events[(days >= START - pd.Timedelta(days=DAYS_BEHIND)) & (days < START)]
    return behind, [own for _, own in events[days >= START].groupby(days)]


def _run(folder, data, *settings):
    inputs = {"events": str(folder / "logs"), "items": str(data / "online_retail/items.csv")}
    with Run(
        Workspace(folder / "home", merged(assignments([*SETTINGS, *settings]), {"inputs": inputs})), "daily"
    ) as run:
        return run_daily(run)


def _replay(folder, data, faults):
    """One file a day. Yields each day's number, its fault and its outcome."""
    behind, days = _log(data)
    shutil.rmtree(folder)
    (folder / "logs").mkdir(parents=True)
    behind.to_csv(folder / "logs/00.csv", index=False)
    yield 0, "", _run(folder, data)
    for number, day in enumerate(days[:DAYS], 1):
        name, spoil = faults.get(number, ("", lambda day, _: day))
        spoil(day, np.random.default_rng(number)).to_csv(folder / f"logs/{number:02}.csv", index=False)
        yield number, name, _run(folder, data)


def later_requests(data, first_day, days=LATER_DAYS):
    """Each known shopper's first purchase of an item in those clean days, with the true history before it."""
    behind, rest = _log(data)
    events = pd.concat([behind, *rest[: first_day + days]])
    events = events[(events["event_type"] == "purchase") & (events["user_id"] != "")]
    catalog = set(read(data / "online_retail/items.csv")["item_id"])
    begins, histories, requests = rest[first_day]["timestamp"].min(), {}, []
    for user, item, moment in events[["user_id", "item_id", "timestamp"]].to_numpy():
        history = histories.setdefault(user, [])
        if moment >= begins and item in catalog and item not in history:
            requests.append({"user_id": user, "history": history[-1000:], "target": item})
        history.append(item)
    return pd.DataFrame(requests).sample(LATER_REQUESTS, random_state=0)


def later_scores(folder, name, requests):
    """NDCG@10 of the registered champion."""
    columns = ["user_id", "history"] if name in ("retriever", "automlp") else ["user_id"]
    found = champion(folder / "home", name).predict(requests[columns], {"exclude_seen": True})["item_ids"]
    ranks = [
        row.index(item) + 1 if item in row else np.inf for row, item in zip(found, requests["target"], strict=True)
    ]
    return ndcg(np.array(ranks), 10)


def _show(name, data, faults):
    """Also stores, by day and model, the champion's score on the clean days after the replay."""
    requests, scores, began = later_requests(data, DAYS), {}, time.monotonic()
    row("day", "fault", "IDs", "suspect", *MODELS, *(f"{model}, later" for model in MODELS), "seconds")
    with workspace(f"replay-{name}") as folder:
        for number, fault, outcome in _replay(folder, data, faults):
            seconds = time.monotonic() - began
            assert not outcome.failures, outcome.failures
            fates = {release.kind: "held" if release.held else "published" for release in outcome.releases}
            for release in outcome.releases:
                codes = ", ".join(finding.code for finding in release.findings if finding.holds)
                for model in release.retrained:
                    figures = release.models[model].metrics
                    fates[model] = f"{codes or 'published'} ({figures.get('gain', 0) / figures['ndcg_10']:+.0%})"
                fates["suspect"] = codes if release.kind == "day" else fates.get("suspect", "")
            scores[number] = {model: float(later_scores(folder, model, requests).mean()) for model in MODELS}
            ids = fates.get("ids", fates.get("generation", ""))
            row(number, fault, ids, fates["suspect"], *map(fates.get, MODELS), *scores[number].values(), seconds)
            began = time.monotonic()
        pd.DataFrame(scores).T.to_csv(folder / "scores.csv")


def clean_days(data):
    _show("clean", data, {})


def bad_days(data):
    _show("bad", data, FAULTS)


def losses(_):
    """Each champion of the bad replay against its own before, and the clean replay's of that day. It needs both."""
    with workspace("replay-clean") as first, workspace("replay-bad") as second:
        clean, bad = (pd.read_csv(folder / "scores.csv", index_col=0) for folder in (first, second))
    row("greatest loss on later events", *clean.columns)
    row("against the clean replay", *(1 - bad / clean).max().tolist())
    row("against the day before", *(1 - bad / bad.shift()).max().tolist())
    row("against the day before, in the clean replay", *(1 - clean / clean.shift()).max().tolist())


def _later_cases(requests, name, model):
    items, users = IdMap(model.catalog.table["item_id"]), IdMap(model.log.user_ids).rows(requests["user_id"])
    targets = items.rows(requests["target"])
    if "history" not in SPECS[name].inputs:
        return Cases.of_targets(model.log.requests_of(users[users >= 0]), targets[users >= 0])
    histories = Ragged.of_lists([items.known_rows(history) for history in requests["history"]])
    nothing = pa.nulls(len(requests), pa.string()), np.zeros((len(requests), WIDTH), np.float32)
    return Cases.of_targets(Requests.of_sessions(users, histories, *nothing), targets)


def _later_score(cases, model):
    model.network.eval()  # it forgets the vectors of its earlier weights
    return ndcg(cases.ranks(model, exclude_seen=True), 10).mean()


def _matrices(model):
    """Of its network and its combiners."""
    stages = [stage for combiner in model.blend.combiners.values() for stage in combiner.weights]
    arrays = [torch.from_numpy(each) for stage in stages for each in stage.values()]
    return [each for each in (*model.network.parameters(), *arrays) if each.ndim > 1]


@torch.no_grad()
def _add_noise_until(model, weights, cases, wanted):
    """Add noise to the weights until the NDCG@10 of the cases is about `wanted`. Returns what it is."""
    noise = [each.std() * torch.randn_like(each) for each in weights]
    low, high = 0, None
    for _ in range(12):
        size = (low + high) / 2 if high else max(0.64, 2 * low)
        for matrix, clean, own in zip(_matrices(model), weights, noise, strict=True):
            matrix.copy_(clean + size * own)
        score = _later_score(cases, model)
        if abs(score / wanted - 1) < 0.015:
            break
        low, high = (size, high) if score > wanted else (low, size)
    return score


def _trials(run, release, name, requests, rng):
    """Yields the kind of each trial, its loss where that is measured, and whether the gate passed it."""
    parent = releases.read_release(run.workspace, release.parent)
    bench = model_bench(run, [release, parent], split_events(run, release.data), name)
    cases = bench.cases(SPECS[name].questions())
    with stored_model(run, parent, name) as (_, old), stored_model(run, release, name) as (_, new):
        answers = bench.answers(cases, new, {question: bench.ask(some, old) for question, some in cases.items()})

    def passes(offered):
        spoilt = [each._replace(challenger=own) for each, own in zip(answers, offered, strict=True)]
        return decide(challenger_findings(name, bench.judgement(spoilt, True), run.config.gates)).publish

    for _ in range(20):
        by_user = rng.random(len(bench.log.user_ids))
        failing = {
            "requests": [rng.random(len(each.cases)) for each in answers],
            "users": [by_user[each.cases.requests.users] for each in answers],
        }
        for kind, draws in failing.items():
            offered = [
                np.where(own[:, None] < LOSS, -1, each.challenger) for own, each in zip(draws, answers, strict=True)
            ]
            yield f"fails 15% of {kind}", np.nan, passes(offered)
    score = _later_score(_later_cases(requests, name, old), old)
    later, weights = _later_cases(requests, name, new), [each.detach().clone() for each in _matrices(new)]
    loss = 1 - _add_noise_until(new, weights, later, (1 - LOSS) * score) / score
    yield "noise in its weights", loss, passes([bench.ask(each.cases, new) for each in answers])


def worse_challengers(data):
    """Each challenger of the clean replay is spoilt in three ways, and put to the gate. After `clean_days`."""
    requests, rng, trials = later_requests(data, DAYS), seeded(0), []
    with workspace("replay-clean") as folder, Run(Workspace(folder / "home")) as run:
        for release in releases.all_releases(run.workspace):
            for name in release.retrained:
                if name in MODELS and release.models[name].metrics["warm_start"]:
                    trials += [(name, *trial) for trial in _trials(run, release, name, requests, rng)]
    row("model", "the challenger", "trials", "least loss on later events", "mean", "published")
    for (name, kind), own in pd.DataFrame(trials, columns=["model", "kind", "loss", "passed"]).groupby(
        ["model", "kind"]
    ):
        row(name, kind, len(own), float(own["loss"].min()), float(own["loss"].mean()), int(own["passed"].sum()))


if __name__ == "__main__":
    spark = Cluster(Spark()).session  # the runs borrow it
    run_parts(__doc__, clean_days, bad_days, losses, worse_challengers)
