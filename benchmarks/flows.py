"""The `sids` flow on real logs, each from a new workspace."""

import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
from common import BEST_BUY_COLUMNS, champion, read, row, run_parts, sidflow, timed
from sklearn.feature_extraction.text import CountVectorizer
from titles import MODEL

from sidflow.lib.evaluation.ranking import mean_by, recall, target_ranks
from sidflow.lib.text import normalize


def _publish(name, home, *options):
    cost = sidflow("run", "sids", "--home", home, *options)
    answer = cost.answer
    sidflow("export", "sids", "--home", home, "--out", f"{home}/sids.csv")
    exported = read(f"{home}/sids.csv")
    served = champion(home, "tokenizer").predict(exported[["item_id"]])
    ginis = ", ".join(f"{level['gini']:.3f}" for level in answer["diagnosis"]["levels"])
    row(
        name,
        f"{answer['events']:,}",
        f"{answer['items']:,}",
        answer["sizes"],
        ginis,
        cost.seconds,
        cost.driver,
        (served["sid"] == exported["sid"]).all(),
    )
    return answer


def _header():
    row("log", "events", "items", "codes", "Gini", "seconds", "driver GiB", "the champion gives the same IDs")


def bestbuy(data):
    _header()
    with tempfile.TemporaryDirectory() as home:
        _publish(
            "Best Buy",
            home,
            "--events",
            data / "bestbuy/clicks.csv",
            "--items",
            data / "bestbuy/items.csv",
            *BEST_BUY_COLUMNS,
        )


def other_logs(data):
    _header()
    for name in "amazon_beauty", "gowalla":
        items = [f"--items={path}" for path in (data / name).glob("items.csv")]
        with tempfile.TemporaryDirectory() as home:
            _publish(name, home, "--events", data / name / "events.csv", *items)


def _recalls(ranked, test, queries):
    numbers = pd.Index(queries).get_indexer(test["query"])
    ranks = target_ranks(np.array(ranked)[numbers].astype(np.int64), test["item_id"].astype(np.int64).to_numpy())
    return [float(mean_by(recall(ranks, k), numbers).mean()) for k in (10, 100)]


def _homedepot(data, *settings):
    test = read(data / "homedepot/test.csv")
    queries = test["query"].unique()
    _header()
    with tempfile.TemporaryDirectory() as home:
        inputs = "--events", data / "homedepot/events.csv", "--items", data / "homedepot/items.csv"
        answer = _publish("Home Depot", home, *inputs, *settings)
        model = champion(home, "encoder")
        seconds, found = timed(lambda: model.predict(pd.DataFrame({"query": queries}), params={"k": 100}))
        one = timed(model.predict, pd.DataFrame({"query": queries[:1]}), repeats=9)[0]
    row("Recall@10", "Recall@100", "training s", "queries a second", "one query ms")
    row(
        *_recalls(found["item_ids"].tolist(), test, queries),
        answer["metrics"]["encoder_seconds"],
        len(queries) / seconds,
        1000 * one,
    )


def homedepot(data):
    _homedepot(data)


def homedepot_transformer(data):
    _homedepot(data, f"--set=encoder.model={MODEL}")


def homedepot_bm25(data):
    """Over the same normalised words, with k1 and b chosen on the training queries."""
    items, texts = read(data / "homedepot/items.csv"), CountVectorizer(token_pattern=r"[^\W\d]+|\d+")
    counts = texts.fit_transform(normalize(pa.array(items["title"])).to_pylist()).astype(np.float32).tocoo()
    lengths, holders = np.asarray(counts.sum(1))[:, 0], np.bincount(counts.col)
    idf = np.log(1 + (len(items) - holders + 0.5) / (holders + 0.5))

    def recalls(pairs, k1, b):
        weights, queries = counts.copy(), pairs["query"].unique()
        weights.data = (
            idf[counts.col] * counts.data / (counts.data + k1 * (1 - b + b * lengths[counts.row] / lengths.mean()))
        )
        scores = (texts.transform(normalize(pa.array(queries)).to_pylist()) @ weights.T).astype(np.float32).toarray()
        best = np.argpartition(-scores, 100, axis=1)[:, :100]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1), 1)
        return _recalls(items["item_id"].to_numpy()[best], pairs, queries)

    training = read(data / "homedepot/events.csv")
    training = training[training["query"].isin(training["query"].unique()[::10])]
    settings = max(
        ((k1, b) for k1 in (0.6, 1.2) for b in (0.3, 0.75, 1)), key=lambda pair: sum(recalls(training, *pair))
    )
    row("Recall@10", "Recall@100", "k1, b")
    row(*recalls(read(data / "homedepot/test.csv"), *settings), settings)


def peers(data):
    for table in sorted((data / "peer_sids").iterdir()):
        answer = sidflow("diagnose", table).answer
        row(table.name, answer["items"], answer["distinct_ids"], answer["verdict"])


if __name__ == "__main__":
    run_parts(__doc__, bestbuy, homedepot, homedepot_transformer, homedepot_bm25, other_logs, peers)
