"""Serving from an index: its recall on real titles, beside faiss HNSW, and its speed on generated shops.

The shops are those that `interfaces.py` has published, so give both the same WORKSPACES.
"""

import faiss
import numpy as np
import pandas as pd
import pyarrow as pa
from common import champion, read, row, run_parts, sidflow, timed, workspace
from serving import RATES, loaded, under_load
from shops import HUGE, LARGE, GeneratedShop, draws, shop_name

from sidflow.lib.index.exact import nearest
from sidflow.lib.index.search import DEPTH, recall
from sidflow.lib.models import SPECS
from sidflow.lib.text import normalize_queries
from sidflow.run import Run
from sidflow.serving.catalog import read_vectors
from sidflow.storage import releases, store
from sidflow.storage.workspace import Workspace
from sidflow.tasks.models.parts import load_catalog, model_parts
from sidflow.tasks.models.served import served_model

FILTERS = {"none": "", "50%": "draw < 5000", "1%": "draw < 100", "0.01%": "draw < 1"}


def _overlaps(home, name, asked, filters=FILTERS):
    """Of the registered model's top ten with that of the same release, searched exactly on float vectors."""
    with Run(Workspace(home)) as run:
        exact = served_model(run, releases.published(run.workspace).but(index=None), name)
    model = champion(home, name)
    row(f"{name}: overlap, where a filter passes", *filters)
    for label, (requests, params) in asked.items():
        shares = []
        for where in filters.values():
            found, best = (each.predict(requests.assign(where=where), params)["item_ids"] for each in (model, exact))
            shares.append(np.mean([len({*own} & {*all_}) / len(all_) for own, all_ in zip(found, best, strict=True)]))
        row(label, *map(float, shares))


def _titles_home(data, folder):
    """Home Depot's catalog and searches, among all the other real titles."""
    items, titles = read(data / "homedepot/items.csv"), read(data / "titles/titles.csv")["title"]
    titles = titles[~titles.isin(items["title"])]
    items = pd.concat(
        [items[["item_id", "title"]], pd.DataFrame({"item_id": "t" + titles.index.astype(str), "title": titles})]
    )
    items.assign(draw=draws(len(items))).to_csv(folder / "items.csv", index=False)
    inputs = "--events", data / "homedepot/events.csv", "--items", folder / "items.csv"
    row(f"sids on {len(items):,} titles, seconds", sidflow("run", "sids", "--home", folder / "home", *inputs).seconds)
    return folder / "home", items, read(data / "homedepot/test.csv")[["query"]].drop_duplicates()


def titles(data):
    with workspace("index-titles") as folder:
        home, items, queries = _titles_home(data, folder)
        row("recall that the flow measured", releases.published(Workspace(home)).index.recalls)
        asked = {
            "search": (queries, {}),
            "search, by vectors alone": (queries, {"counts": False}),
            "similar items": (items[["item_id"]].sample(1000, random_state=0), {}),
        }
        _overlaps(home, "encoder", asked)
        row("", *RATES)
        row("encoder", *loaded(home, "encoder", queries[:1000]))


def beside_hnsw(data):
    """After `titles`. Recall is of the exact top ten on float vectors, for test queries that neither was tuned on."""
    with workspace("index-titles") as folder, Run(Workspace(folder / "home")) as run:
        release = releases.published(run.workspace)
        catalog = load_catalog(model_parts(run, release, "encoder"))
        floats = read_vectors(run.at(release.vectors, "rows"), catalog.table["item_id"])
    texts = normalize_queries(pa.array(read(data / "homedepot/test.csv")["query"].unique()))
    queries, index = catalog.encoder.queries(texts), catalog.by_query
    best = nearest(queries, floats, DEPTH)[0]

    def show(label, search, size):
        seconds, found = timed(search, slice(None), repeats=3)
        one = timed(lambda: [search(slice(row, row + 1)) for row in range(len(queries))])[0]
        scores = np.einsum("qd,qkd->qk", queries, floats[found])
        row(label, recall(scores, best), len(queries) / seconds, len(queries) / one, size / 2**20)

    def ours(rows):
        return index.nearest(queries[rows], DEPTH, None, catalog.texts.hints(texts[rows])).items

    row("", "recall", "queries a second, all at once", "one at a time", "MiB")
    show("sidflow, with its words", ours, store.size(run.at(release.index.base, "index")))
    hnsw = faiss.IndexHNSWFlat(floats.shape[1], 32, faiss.METRIC_INNER_PRODUCT)
    hnsw.hnsw.efConstruction = 200
    row("HNSW, seconds to build", timed(hnsw.add, floats)[0])
    size = faiss.serialize_index(hnsw).nbytes
    for breadth in 32, 64, 128, 256, 512, 1024, 2048:
        hnsw.hnsw.efSearch = breadth
        show(f"HNSW32, efSearch {breadth}", lambda rows: hnsw.search(queries[rows], DEPTH)[1], size)


def _bytes(home):
    return sum({path.stat().st_ino: path.stat().st_size for path in home.rglob("*") if path.is_file()}.values())


def _days(size):
    """A day adds a thousandth to the catalog."""
    with workspace(shop_name(size)) as folder:
        shop, home = GeneratedShop(folder, *size), folder / "home"
        later = len(list(folder.glob("logs/*.parquet"))) - shop.days + 1
        row("", "seconds", "GiB of memory", "MiB added to the workspace")
        for stock_seed, label in enumerate(["a day", "a change of stock alone"]):
            shop.write(later, stock_seed)
            before, cost = _bytes(home), sidflow("run", "sids", "--home", home)
            row(label, cost.seconds, cost.total, (_bytes(home) - before) / 2**20)


def _recommenders(home):
    return [name for name in SPECS if name in releases.published(Workspace(home)).models]


def _answers(size):
    with workspace(shop_name(size)) as folder:
        home, requests = folder / "home", GeneratedShop(folder, *size).requests(1000)
        searches, shoppers = requests["retriever"], requests["ciess"]
        row("", *RATES)
        row("encoder", *loaded(home, "encoder", requests["encoder"]))
        for label in "50%", "1%":
            row(f"encoder, filter {label}", *loaded(home, "encoder", requests["encoder"].assign(where=FILTERS[label])))
        row("retriever, a user and a query", *loaded(home, "retriever", searches))
        for name in _recommenders(home):
            row(f"{name}, a user", *loaded(home, name, shoppers))
        row("tokenizer", *loaded(home, "tokenizer", requests["tokenizer"]))


def _agreement(size):
    with workspace(shop_name(size)) as folder:
        requests = GeneratedShop(folder, *size).requests(200)
        _overlaps(folder / "home", "encoder", {"search": (requests["encoder"], {})})
        asked = {"a user and a query": (requests["retriever"], {}), "a user": (requests["ciess"], {})}
        _overlaps(folder / "home", "retriever", asked)
        for name, record in releases.published(Workspace(folder / "home")).models.items():
            row(name, {key: value for key, value in record.metrics.items() if key.startswith("index_recall")})


def large_days(_):
    _days(LARGE)


def large_answers(_):
    _answers(LARGE)


def large_overlap(_):
    _agreement(LARGE)


def large_server(_):
    """Searches by known users, with a filter, across a rollback and a promotion."""
    with workspace(shop_name(LARGE)) as folder:
        home, requests = folder / "home", GeneratedShop(folder, *LARGE).requests(1000)["retriever"]
        row("requests a second", "ms, median", "99th percentile", "failed", "releases that answered", "GiB")
        row(*under_load(home, requests.assign(where=FILTERS["50%"])))


def huge_days(_):
    _days(HUGE)


def huge_answers(_):
    _answers(HUGE)


def huge_overlap(_):
    _agreement(HUGE)


if __name__ == "__main__":
    large = large_days, large_answers, large_overlap, large_server
    run_parts(__doc__, titles, beside_hnsw, *large, huge_days, huge_answers, huge_overlap)
