"""Beside other libraries. PEERS names a Python that has RecTools, implicit, rabitqlib and superkmeans."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
from common import champion, read, row, run_parts, sidflow, squared_error, timed, workspace
from logs import PAPERS_SPLIT, beauty, is_last
from shipped import ranks_of
from titles import titles_vectors

from sidflow import KMeans
from sidflow.lib.evaluation.ranking import ndcg

MINUTES = [float(each) for each in os.environ.get("MINUTES", "0.5,1,2,4").split(",")]
PEER_MINUTES = float(os.environ.get("PEER_MINUTES", "inf"))
SASREC = {"n_blocks": 2, "n_heads": 1, "loss": "softmax", "lr": 0.002, "train_min_user_interactions": 2}
SASREC_TRIES = {
    "beauty": [
        {"n_factors": width, "dropout_rate": dropout, "session_max_len": 12, "batch_size": 128}
        for width, dropout in ((64, 0.3), (128, 0.4), (256, 0.5))
    ],
    "ml1m": [
        {"n_factors": width, "dropout_rate": dropout, "session_max_len": 200}
        for width, dropout in ((64, 0.1), (128, 0.2), (256, 0.3))
    ],
}


def _peer(part, folder, argument):
    """Its results, as they come."""
    command = [os.environ["PEERS"], Path(__file__).with_name("peer_side.py"), part, folder, json.dumps(argument)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield from (json.loads(line.removeprefix("result")) for line in process.stdout if line.startswith("result"))
    assert process.returncode == 0


def kmeans(data):
    x = titles_vectors(data)

    def error(centroids):
        return squared_error(x, centroids[faiss.knn(x, centroids, 1)[1][:, 0]])

    row("k", "", "seconds", "error")
    with workspace("peers-kmeans") as folder:
        np.save(folder / "x.npy", x)
        for k in 256, 4096:
            seconds, model = timed(KMeans(k).fit, x, repeats=3)
            row(k, "sidflow", seconds, error(model.centroids))
            for each in _peer("kmeans", folder, k):
                row(k, each["name"], each["seconds"], error(np.load(folder / each["file"])))


def _ours(folder, flow, *settings):
    """For each budget, the seconds of the flow's whole command and its registered model. The IDs are made first."""
    inputs = [f"--{path.stem}={path}" for path in (folder / "events.csv", folder / "items.csv") if path.exists()]
    options = "--home", folder / "home", *inputs, *(f"--set={setting}" for setting in settings)
    row("sidflow run sids", sidflow("run", "sids", *options).seconds)
    for minutes in MINUTES:
        cost = sidflow("run", flow, *options, "--afresh", f"--set={flow}.minutes={minutes}", allowed=(0, 3))
        if cost.answer["status"] == "held":
            sidflow("promote", cost.answer["release"], "--home", folder / "home")
        yield f"{flow}.minutes={minutes}", cost.seconds, champion(folder / "home", flow)


def _write_split(data, name, folder):
    """Each user's last item is the test, and the one before it validation. Returns the test."""
    if name == "beauty":
        (events, test), items = beauty(data), read(data / "amazon_beauty/items.csv")
    else:
        every, items = read(data / "ml1m/events.csv"), read(data / "ml1m/items.csv")
        events, test = every[~is_last(every)], every[is_last(every)]
    for table, rows in ("events", events), ("test", test), ("items", items):
        rows.to_csv(folder / f"{table}.csv", index=False)
    return test


def sasrec_epochs(data):
    """What RecTools' SASRec reaches after each tenth epoch. On a CUDA device, since two cores would take a day."""

    def train(name, folder, options):
        length = {"device": "cuda", "epochs_a_score": 10, "most_seconds": 300}
        for each in _peer("sasrec", folder, SASREC | options | length):
            row(name, options, each["epochs"], each["validation"], each["test"])

    row("", "settings", "epochs", "NDCG@10 on validation", "on test")
    with ThreadPoolExecutor(8) as pool:
        trainings = []
        for name, tries in SASREC_TRIES.items():
            with workspace(f"peers-{name}") as folder:
                _write_split(data, name, folder)
                trainings += [pool.submit(train, name, folder, options) for options in tries]
        for training in trainings:
            training.result()


def _next_item(data, name):
    """NDCG@10 with seen items dropped. SASRec has its narrowest settings, which are the quickest."""
    with workspace(f"peers-{name}") as folder:
        test = _write_split(data, name, folder)
        row("", "seconds", "NDCG@10", "of the network alone")
        for label, seconds, model in _ours(folder, "retriever", *PAPERS_SPLIT):
            asked = {"user_id": test["user_id"]}, test["item_id"]
            ranks = (ranks_of(model, *asked, exclude_seen=True, counts=counts) for counts in (True, False))
            row(label, seconds, *(float(ndcg(each, 10).mean()) for each in ranks))
        row("RecTools' SASRec, epochs", "seconds", "NDCG@10", "on validation")
        length = {"device": "cpu", "epochs_a_score": 4, "most_seconds": 60 * PEER_MINUTES}
        for each in _peer("sasrec", folder, SASREC | SASREC_TRIES[name][0] | length):
            row(each["epochs"], each["seconds"], each["test"], each["validation"])


def sasrec_beauty(data):
    _next_item(data, "beauty")


def sasrec_ml1m(data):
    _next_item(data, "ml1m")


def _recall(found, wanted):
    """Averaged over users."""
    hits = found.merge(wanted).groupby("user_id").size()
    sizes = wanted.groupby("user_id").size()
    return float((hits.reindex(sizes.index, fill_value=0) / sizes).mean())


def als_gowalla(data):
    """Recall@20. ALS's settings are chosen on a tenth of the training pairs."""
    events, test = (read(data / f"gowalla/{name}.csv")[["user_id", "item_id"]] for name in ("events", "test"))
    is_validation, users = np.random.default_rng(0).random(len(events)) < 0.1, test[["user_id"]].drop_duplicates()
    with workspace("peers-gowalla") as folder:

        def als(training, wanted, options):
            training.to_csv(folder / "events.csv", index=False)
            (result,) = _peer("als", folder, options)
            figure = _recall(read(folder / "found.csv"), wanted)
            row(f"ALS, {options}", result["seconds"], figure)
            return figure

        row("on validation", "seconds", "Recall@20")
        grid = [
            {"factors": factors, "alpha": alpha, "regularization": penalty, "iterations": 10}
            for factors in (64, 256)
            for alpha, penalty in ((10, 1), (30, 10), (30, 60), (100, 100))
        ]
        best = max(grid, key=lambda options: als(events[~is_validation], events[is_validation], options))
        row("on test", "seconds", "Recall@20")
        als(events, test, best)
        for label, seconds, model in _ours(folder, "ciess", "ciess.search=never"):
            found = model.predict(users, {"k": 20, "exclude_seen": True})["item_ids"]
            pairs = pd.DataFrame({"user_id": users["user_id"].to_numpy(), "item_id": found}).explode("item_id")
            row(label, seconds, _recall(pairs, test))


if __name__ == "__main__":
    run_parts(__doc__, kmeans, sasrec_epochs, sasrec_beauty, sasrec_ml1m, als_gowalla)
