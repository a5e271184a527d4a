"""The models as a user gets them: a flow with default settings, then the registered model or `sidflow evaluate`."""

import os

import numpy as np
import pandas as pd
from common import champion, read, row, run_parts, sidflow, workspace
from logs import PAPERS_SPLIT, SEEDS, Means, beauty
from sklearn.feature_extraction.text import TfidfVectorizer
from titles import MODEL

from sidflow.lib.evaluation.ranking import mrr, ndcg, recall

RETAIL_CUTS = os.environ.get("CUTS", "2011-09-15,2011-10-15,2011-11-15").split(",")
RETAIL_FLOW = os.environ.get("FLOW", "daily")
WAYS = {"": {}, ", its network alone": {"counts": False}}


def _run(flow, folder, events, items, *settings):
    """Returns the seconds of the whole command."""
    options = [f"--set={setting}" for setting in settings]
    for name, table in ("events", events), ("items", items):
        if table is not None:
            table.to_csv(folder / f"{name}.csv", index=False)
            options.append(f"--{name}={folder / name}.csv")
    return sidflow("run", flow, "--home", folder / "home", *options).seconds


def _evaluated(folder, events, *options):
    events.to_csv(folder / "later.csv", index=False)
    return sidflow("evaluate", "--home", folder / "home", "--events", folder / "later.csv", *options).answer["scores"]


def ranks_of(model, requests, targets, **params):
    found = model.predict(pd.DataFrame(requests), params)["item_ids"]
    return np.array([own.index(item) + 1 if item in own else np.inf for own, item in zip(found, targets, strict=True)])


def _show_future(means, label, seed, folder, future, seconds):
    """NDCG@10 for the known shoppers' next visit: of all items, and of those that are new to the shopper."""
    everything, new = (_evaluated(folder, future, *flags) for flags in ((), ("--new-items",)))
    new = {each["name"]: each["ndcg"] for each in new}
    for each in everything:
        figures = each["cases"], each["ndcg"], new[each["name"]], each["gain"], each["gain_high"] - each["gain"]
        means.add(f"{label}{each['name']}", seed, *figures, seconds)


def _future_means():
    return Means("shoppers", "NDCG@10", "of new items", "gain over the strongest baseline", "95%, +-", "seconds")


def online_retail(data):
    events, items = (read(data / f"online_retail/{name}") for name in ("events.csv.gz", "items.csv"))
    times, means = pd.to_datetime(events["timestamp"]), _future_means()
    for cut in map(pd.Timestamp, RETAIL_CUTS):
        past = events[(times >= cut - pd.Timedelta(days=137)) & (times < cut)]
        future = events[(times >= cut) & (times < cut + pd.Timedelta(days=14))]
        for seed in SEEDS:
            with workspace(f"shipped-retail-{cut:%m-%d}-{seed}") as folder:
                settings = f"seed={seed}", "events.types={cancel: ignore, adjustment: ignore}"
                seconds = _run(RETAIL_FLOW, folder, past, items, *settings)
                _show_future(means, f"{cut:%Y-%m-%d}, ", seed, folder, future, seconds)
    means.show()


def amazon_electronics(data):
    events, items = (read(data / f"amazon_electronics/{name}") for name in ("events.csv.gz", "items.csv"))
    times, cut = pd.to_datetime(events["timestamp"].astype(int), unit="s"), pd.Timestamp("2018-01-01")
    past = events[(times >= "2016-01-01") & (times < cut)]
    future, means = events[(times >= cut) & (times < cut + pd.Timedelta(days=60))], _future_means()
    for seed in SEEDS:
        with workspace(f"shipped-electronics-{seed}") as folder:
            _show_future(means, "", seed, folder, future, _run("retriever", folder, past, items, f"seed={seed}"))
    means.show()


def diginetica(data):
    events, test = (read(data / f"diginetica/{name}") for name in ("events.csv.gz", "test.csv"))
    histories, means = test["history"].str.split(), Means("HR@20", "MRR@20", "seconds")
    # The cases are the prefixes of sessions, the longest first. `evaluate` asks the baselines about whole sessions.
    is_whole = histories.str.len() >= histories.str.len().shift(fill_value=0)
    sessions = pd.DataFrame({"user_id": test["case_id"], "item_id": histories + test["item_id"].str.split()})
    for seed in SEEDS:
        with workspace(f"shipped-diginetica-{seed}") as folder:
            seconds = _run("retriever", folder, events, None, f"seed={seed}", "events.types.view=click")
            model = champion(folder / "home", "retriever")
            for way, params in WAYS.items():
                ranks = ranks_of(model, {"history": histories}, test["item_id"], k=20, **params)
                means.add(f"retriever{way}", seed, recall(ranks, 20), mrr(ranks, 20), seconds)
            for each in _evaluated(folder, sessions[is_whole].explode("item_id"), "-k", "20"):
                means.add(f"{each['name']}, on {each['cases']:,} cases", seed, each["recall"], each["mrr"], 0)
    means.show()


def _beauty(data, name, events, test):
    items, means = read(data / "amazon_beauty/items.csv"), Means("Recall@10", "NDCG@10", "seconds")
    for seed in SEEDS:
        with workspace(f"shipped-{name}-{seed}") as folder:
            seconds = _run("retriever", folder, events, items, f"seed={seed}", *PAPERS_SPLIT)
            for each in _evaluated(folder, test):
                means.add(each["name"], seed, each["recall"], each["ndcg"], seconds)
            model = champion(folder / "home", "retriever")
            ranks = ranks_of(model, {"user_id": test["user_id"]}, test["item_id"], counts=False)
            means.add("retriever, its network alone", seed, recall(ranks, 10), ndcg(ranks, 10), seconds)
    means.show()


def amazon_beauty(data):
    _beauty(data, "beauty", *beauty(data))


def amazon_beauty_with_ties_shuffled(data):
    _beauty(data, "beauty-shuffled", *beauty(data, np.random.default_rng(0)))


def _model_numbers(count):
    """Such as KX-4410B, all different."""
    rng, letters = np.random.default_rng(0), list("ABCDEFGHJKLMNPRSTVWXZ")
    numbers = rng.choice(np.arange(1000, 10_000), count, replace=False)
    return [f"{''.join(rng.choice(letters, 2))}-{number}{rng.choice(letters)}" for number in numbers]


def bestbuy(data):
    names = {"user": "user_id", "sku": "item_id", "click_time": "timestamp"}
    clicks, items = (read(data / f"bestbuy/{name}.csv").rename(columns=names) for name in ("clicks", "items"))
    is_test = clicks["timestamp"] >= "2011-10-25"
    keys, test = clicks["query"].str.lower().str.replace(r"[\W_]", "", regex=True), clicks[is_test]
    new, numbers = ~keys[is_test].isin(keys[~is_test]).to_numpy(), _model_numbers(len(items))
    means = Means(f"MRR@5, {is_test.sum():,} clicks", f"MRR@5, {new.sum()} with new queries", "seconds")
    named = Means(f"first, of {len(items)} ids", "of as many model numbers that were added to the titles later")
    for seed in SEEDS:
        with workspace(f"shipped-bestbuy-{seed}") as folder:
            seconds = _run("retriever", folder, clicks[~is_test], items, f"seed={seed}")
            for name in "retriever", "encoder":
                model = champion(folder / "home", name)
                for way, params in WAYS.items():
                    ranks = ranks_of(model, {"query": test["query"]}, test["item_id"], **params)
                    means.add(name + way, seed, mrr(ranks, 5), mrr(ranks[new], 5), seconds)
            guests = test.assign(user_id="")
            on_new = {each["name"]: each["mrr"] for each in _evaluated(folder, guests[new], "-k", "5")}
            for each in _evaluated(folder, guests, "-k", "5"):
                if each["kind"] == "baseline":
                    means.add(each["name"], seed, each["mrr"], on_new[each["name"]], 0)
            _run("sids", folder, None, items.assign(title=items["title"] + " " + numbers), "refit=never")
            for name in "retriever", "encoder":
                model, ids = champion(folder / "home", name), items["item_id"]
                named.add(name, seed, *(ranks_of(model, {"query": asked}, ids) == 1 for asked in (ids, numbers)))
    means.show()


def _homedepot(data, name, *settings, queries=None):
    """Recall is averaged over the test's queries. With `queries`, only that many are trained on."""
    events, items, test = (read(data / f"homedepot/{table}.csv") for table in ("events", "items", "test"))
    if queries:
        events = events[events["query"].isin(events["query"].drop_duplicates().sample(queries, random_state=0))]
    wanted, depths = test.groupby("query")["item_id"].agg(set), (10, 50, 100)
    means = Means(*(f"Recall@{k}" for k in depths), "seconds")

    def add(label, seed, answers, seconds):
        recalls = (
            [len(own & set(found)) / len(own) for own, found in zip(wanted, each, strict=True)] for each in answers
        )
        means.add(label, seed, *recalls, seconds)

    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True, dtype=np.float32)
    titles = grams.fit_transform(items["title"])
    best = items["item_id"].to_numpy()[np.argsort(-(grams.transform(wanted.index) @ titles.T).toarray())[:, :100]]
    add("character TF-IDF", 0, (best[:, :k] for k in depths), 0)
    for seed in SEEDS:
        with workspace(f"shipped-{name}-{seed}") as folder:
            seconds = _run("sids", folder, events, items, f"seed={seed}", *settings)
            model, asked = champion(folder / "home", "encoder"), pd.DataFrame({"query": wanted.index})
            for way, params in WAYS.items():
                add(
                    f"encoder{way}",
                    seed,
                    (model.predict(asked, params | {"k": k})["item_ids"] for k in depths),
                    seconds,
                )
            for each in _evaluated(folder, test):
                row(f"{each['name']}, Recall@10 by pair", seed, each["recall"])
    means.show()


def homedepot(data):
    _homedepot(data, "homedepot")


def homedepot_with_200_queries(data):
    _homedepot(data, "homedepot-200", queries=200)


def homedepot_with_a_transformer(data):
    _homedepot(data, "homedepot-transformer", f"encoder.model={MODEL}")


if __name__ == "__main__":
    parts = online_retail, amazon_electronics, diginetica, amazon_beauty, amazon_beauty_with_ties_shuffled
    run_parts(__doc__, *parts, bestbuy, homedepot, homedepot_with_200_queries, homedepot_with_a_transformer)
