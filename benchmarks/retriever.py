"""The retriever's network, with default settings. SEEDS=0,1,2 chooses the seeds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from common import champion, read, row, run_parts, sidflow, timed, workspace
from logs import PAPERS_SPLIT, SEEDS, Means, beauty, cases_of, is_last, with_ids
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from sidflow.lib.devices import training_device
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.ranking import ndcg, recall, target_ranks
from sidflow.lib.idmap import positions
from sidflow.lib.models.baselines.neural import SASRec
from sidflow.lib.models.baselines.popularity import Popularity
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.config import SequenceConfig
from sidflow.lib.models.retriever.config import MODES, RetrieverConfig
from sidflow.lib.models.retriever.method import RetrieverMethod
from sidflow.lib.training.loop import seeded

METHOD = RetrieverMethod(RetrieverConfig())


def _trained(model, log, rng):
    return timed(model.fit, rng, Cases.held_out(log).validator(model))[0]


def _figures(ranks):
    return recall(ranks, 10), ndcg(ranks, 10)


def _beauty_ids(folder, data):
    return with_ids(folder, beauty(data)[0], read(data / "amazon_beauty/items.csv"), *PAPERS_SPLIT)


def amazon_beauty(data):
    """The seeds share one set of IDs. Only seed 0 has the ablations and the baselines."""
    with workspace("beauty-0") as folder:
        catalog, log = _beauty_ids(folder, data)
    cases, means = cases_of(beauty(data)[1], log, catalog), Means("Recall@10", "NDCG@10", "seconds")

    def add(name, model, seconds, **options):
        means.add(name, seed, *_figures(cases.ranks(model, **options)), seconds)

    for seed in SEEDS:
        rng, model = seeded(seed), METHOD.build(catalog, log.training(), {})
        seconds = _trained(model, log, rng)
        add("beam alone, seen kept", model, seconds, exclude_seen=False, mode="generative")
        add("hybrid", model, seconds)
        if seed == 0:
            more, (later, _) = timed(METHOD.caught_up, model.state_dict(), catalog, log, {}, rng)
            add(
                "beam alone, seen kept, brought up to date",
                later,
                seconds + more,
                exclude_seen=False,
                mode="generative",
            )
            add("hybrid, brought up to date", later, seconds + more)
            add("dense", model, seconds, mode="dense")
            some = cases.take(np.arange(0, len(cases.targets), 20))
            for mode in MODES[:2]:
                beamed, whole = (_figures(some.ranks(model, mode=mode, beam=beam)) for beam in (None, len(catalog)))
                means.add(f"lost to the beam, {mode}", seed, *np.subtract(whole, beamed), 0)
            model.repeat_odds.zero_()
            add(
                "beam alone, seen kept, no correction for repeats",
                model,
                seconds,
                exclude_seen=False,
                mode="generative",
            )
            config = SequenceConfig(epochs=30, minutes=METHOD.config.minutes)  # with no text, it needs more passes
            rival = SASRec(catalog, log.training(), config)
            add("SASRec", rival, _trained(rival, log, rng))
            add("popularity", Popularity(catalog, log.training()), 0)
    means.show()


def own_rows(data):
    """What it saves and costs when only the most frequent items have a row, on Amazon Beauty, at equal steps."""
    with workspace("peers-beauty") as folder:
        catalog, log = _beauty_ids(folder, data)
    cases = cases_of(beauty(data)[1], log, catalog)
    row("rows", "bytes of weights", "Recall@10", "NDCG@10", "seconds")
    for rows in len(catalog), len(catalog) // 10:
        rng, method = seeded(0), RetrieverMethod(RetrieverConfig(own_rows=rows, max_steps=600, minutes=60))
        model = method.build(catalog, log.training(), {}).to(training_device())
        seconds, size = _trained(model, log, rng), sum(each.nbytes for each in model.parameters())
        row(rows, size, *(float(each.mean()) for each in _figures(cases.ranks(model))), seconds)


def _nearest_text(cases, vectors, decay):
    rows, places = cases.requests.histories.places()
    weights = decay ** (cases.requests.histories.stops[rows] - 1.0 - places)
    seen = cases.requests.histories.values[places]
    scores = (
        sparse.csr_array((weights, (rows, seen)), shape=(len(cases.targets), vectors.shape[0])) @ vectors @ vectors.T
    )
    scores = scores.toarray() if sparse.issparse(scores) else scores
    scores[rows, seen] = -1
    return target_ranks(np.argsort(-scores, axis=1)[:, :10], cases.targets)


def withheld_items(data):
    """The encoder, the IDs and the retriever are made without 5% of the items, which a later release then adds."""
    (events, test), items, means = beauty(data), read(data / "amazon_beauty/items.csv"), Means("Recall@10", "NDCG@10")
    withheld = items["item_id"][np.random.default_rng(0).random(len(items)) < 0.05]
    kept = events[~events["item_id"].isin(withheld)]
    with workspace("withheld") as folder:
        if not (folder / "home").exists():
            with_ids(folder, kept, items[~items["item_id"].isin(withheld)], *PAPERS_SPLIT)
        catalog, log = with_ids(folder, kept, items, *PAPERS_SPLIT)
    old = positions(catalog.table["item_id"], pa.array(withheld.tolist())) < 0
    earlier = Catalog(catalog.table.filter(old), [], catalog.tokens.filter(old), catalog.vectors[old], catalog.encoder)
    before = replace(log, items=(old.cumsum() - 1)[log.items])

    # A withheld validation item is in no log, so its user's history there ends just before it.
    validation = cases_of(events[is_last(events) & events["item_id"].isin(withheld)], log, catalog)
    cases, others = (cases_of(part, log, catalog) for _, part in sorted(test.groupby(~test["item_id"].isin(withheld))))
    texts = items.set_index("item_id").loc[catalog.table["item_id"].to_pylist()].agg(" ".join, axis=1)
    spaces = catalog.vectors, sparse.csr_array(TfidfVectorizer(sublinear_tf=True).fit_transform(texts))
    options = [(vectors, decay) for vectors in spaces for decay in (0.01, 0.5, 0.8, 1)]
    best = max(options, key=lambda option: recall(_nearest_text(validation, *option), 10).mean())
    for seed in SEEDS:
        rng, first = seeded(seed), METHOD.build(earlier, before.training(), {})
        _trained(first, before, rng)
        model = METHOD.build(catalog, log, {}).eval()
        model.load_state_dict(first.state_dict())
        for name, each in ("validation", validation), ("test", cases):
            means.add(f"withheld, {name}: nearest text", seed, *_figures(_nearest_text(each, *best)))
            for mode in MODES[:2]:
                means.add(f"withheld, {name}: {mode}", seed, *_figures(each.ranks(model, mode=mode)))
        means.add("the other items, test: hybrid", seed, *_figures(others.ranks(model)))
    means.show()


def registered(data):
    """Speed through the registered model, at its default size. A brief training does for that."""
    events, test = beauty(data)
    with workspace("beauty-0") as folder:
        if not (folder / "home").exists():
            _beauty_ids(folder, data)
        sidflow("run", "retriever", "--home", folder / "home", "--set=retriever.max_steps=200")
        model = champion(folder / "home", "retriever")
        request = pd.DataFrame({"history": events.groupby("user_id")["item_id"].agg(list)[test["user_id"]][:5000]})
        row("mode", "requests a second", "with queries", "one request, ms", "with a query")
        for mode in MODES:
            requests = (
                request,
                request.assign(query=read(data / "amazon_beauty/items.csv")["title"].str[:25][:5000].tolist()),
            )
            ones = [1000 * timed(model.predict, each[:1], {"mode": mode}, repeats=9)[0] for each in requests]
            row(mode, *(len(each) / timed(model.predict, each, {"mode": mode})[0] for each in requests), *ones)


def study(data):
    with workspace("beauty-0") as folder:
        _beauty_ids(folder, data)
        cost = sidflow("run", "study", "--home", folder / "home")
    seconds, answer = cost.seconds, cost.answer
    for section in answer["study"]["sections"]:
        print(f"\n{section['title']}. {section['text']}")
        for each in section["rows"]:
            row(
                each["name"],
                *(
                    f"{name} {value:.4f}" + (f" ±{each['margins'][name]:.4f}" if name in each["margins"] else "")
                    for name, value in each["values"].items()
                ),
            )
    print(f"\n{answer['study']['verdict']} {seconds:.0f} seconds.")


if __name__ == "__main__":
    run_parts(__doc__, amazon_beauty, own_rows, withheld_items, registered, study)
