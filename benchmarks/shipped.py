"""The retriever as a user gets it: `sidflow run retriever`, then the registered model."""

import numpy as np
import pandas as pd
from common import champion, read, run_parts, sidflow, workspace
from logs import PAPERS_SPLIT, SEEDS, Means, beauty

from sidflow.lib.evaluation.ranking import mrr, ndcg, recall


def _trained(folder, events, items, *settings):
    """The registered retriever, and the seconds of the whole command."""
    options = [f"--set={setting}" for setting in settings]
    for name, table in ("events", events), ("items", items):
        table.to_csv(folder / f"{name}.csv", index=False)
        options.append(f"--{name}={folder / name}.csv")
    seconds = sidflow("run", "retriever", "--home", folder / "home", *options).seconds
    return champion(folder / "home", "retriever"), seconds


def _ranks(model, requests, targets):
    found = model.predict(pd.DataFrame(requests))["item_ids"]
    return np.array([row.index(item) + 1 if item in row else np.inf for row, item in zip(found, targets, strict=True)])


def amazon_beauty(data):
    (events, test), means = beauty(data), Means("Recall@10", "NDCG@10", "seconds")
    items = read(data / "amazon_beauty/items.csv")
    for seed in SEEDS:
        with workspace(f"shipped-beauty-{seed}") as folder:
            model, seconds = _trained(folder, events, items, f"seed={seed}", *PAPERS_SPLIT)
            ranks = _ranks(model, {"user_id": test["user_id"]}, test["item_id"])
        means.add("Amazon Beauty", seed, recall(ranks, 10), ndcg(ranks, 10), seconds)
    means.show()


def bestbuy(data):
    names = {"user": "user_id", "sku": "item_id", "click_time": "timestamp"}
    clicks, items = (read(data / f"bestbuy/{name}.csv").rename(columns=names) for name in ("clicks", "items"))
    is_test = clicks["timestamp"] >= "2011-10-25"
    keys = clicks["query"].str.lower().str.replace(r"[\W_]", "", regex=True)
    new = ~keys[is_test].isin(keys[~is_test]).to_numpy()
    means = Means(f"MRR@5, {is_test.sum():,} clicks", f"MRR@5, {new.sum()} with new queries", "seconds")
    for seed in SEEDS:
        with workspace(f"shipped-bestbuy-{seed}") as folder:
            model, seconds = _trained(folder, clicks[~is_test], items, f"seed={seed}")
            ranks = _ranks(model, {"query": clicks["query"][is_test]}, clicks["item_id"][is_test])
        means.add("Best Buy", seed, mrr(ranks, 5), mrr(ranks[new], 5), seconds)
    means.show()


if __name__ == "__main__":
    run_parts(__doc__, amazon_beauty, bestbuy)
