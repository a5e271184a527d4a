"""DHE, CIESS and AutoMLP, with default settings, beside their baselines. SEEDS=0,1,2 chooses the seeds."""

import time

import numpy as np
import pandas as pd
import torch
from common import read, row, run_parts, timed
from logs import SEEDS, Means, beauty, cases_of, catalog_of, is_last, log_of

from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.ranking import mrr, ndcg, recall
from sidflow.lib.models.automlp.config import AutoMlpConfig
from sidflow.lib.models.automlp.method import TRIAL_EFFORT
from sidflow.lib.models.automlp.model import AutoMlp, search_length
from sidflow.lib.models.baselines.neural import GRU4Rec, SASRec
from sidflow.lib.models.baselines.popularity import Popularity
from sidflow.lib.models.ciess.config import CiessConfig
from sidflow.lib.models.ciess.method import Selection
from sidflow.lib.models.ciess.model import Ciess
from sidflow.lib.models.ciess.size_search import Validator
from sidflow.lib.models.dhe.config import DheConfig
from sidflow.lib.models.dhe.method import DheMethod, baselines, parameters
from sidflow.lib.models.factors.model import Factors
from sidflow.lib.training.loop import seeded


def dhe_gowalla(data):
    """Each table gets the best of three penalties, on validation. The smaller ones have seed 0 only."""
    events, test = read(data / "gowalla/events.csv"), read(data / "gowalla/test.csv")
    catalog, method = catalog_of(events[["item_id"]].drop_duplicates()), DheMethod(DheConfig())
    log = log_of(events, catalog, np.random.default_rng(0).random(len(events)) < 0.01)
    both = log_of(pd.concat([events, test]), catalog, np.arange(len(events) + len(test)) >= len(events))
    validation, cases, validator = Cases.held_out(log), cases_of(test[::20], log, catalog), Validator(both, 5000)
    means = Means("parameters", "AUC", "Recall@20", "seconds")

    def add(name, model, seconds):
        means.add(name, seed, parameters(model), cases.auc(model), validator.figures(model)["Recall@20"], seconds)

    def tables(model, l2):
        config = model.config.model_copy(update={"l2": l2})
        return {"full table": Factors.of_tables(catalog, model.log, config)} | dict(baselines(model, config))

    for seed in SEEDS:
        rng, model = seeded(seed), method.build(catalog, log.training(), method.default_plan(catalog, log))
        add("DHE", model, timed(model.fit, rng, validation.validator(model))[0])
        add("full table, default penalty", model.teacher[0], 0)
        if seed == 2:
            plan = method.default_plan(catalog, log)
            seconds, (later, _) = timed(method.caught_up, model.state_dict(), catalog, log, plan, rng)
            add("DHE, brought up to date", later, seconds)
        if seed == 1:  # the best of the three was the largest
            table = tables(model, 0.25)["full table"]
            add("full table, penalty 0.25", table, timed(table.fit, rng)[0])
        for name in tables(model, None) if seed == 0 else ():
            tries = {l2: tables(model, l2)[name] for l2 in (0.01, 0.04, 0.12)}
            seconds = {l2: timed(table.fit, rng)[0] for l2, table in tries.items()}
            best = max(tries, key=lambda l2, tries=tries: validation.auc(tries[l2]).mean())
            add(f"{name}, penalty {best}", tries[best], seconds[best])
        add("popularity", Popularity(catalog, model.log), 0)
    means.show()


def dhe_unseen_items(data):
    """5% of the items lose all their events."""
    (events, test), items = beauty(data), read(data / "amazon_beauty/items.csv")
    catalog, means = catalog_of(items), Means("AUC, unseen items", "AUC, the others", "seconds")
    for seed in SEEDS:
        rng, method = seeded(seed), DheMethod(DheConfig())
        unseen = items["item_id"][rng.random(len(items)) < 0.05]
        kept, new = events[~events["item_id"].isin(unseen)], test["item_id"].isin(unseen)
        log = log_of(kept, catalog, is_last(kept))
        model = method.build(catalog, log.training(), method.default_plan(catalog, log))
        seconds = timed(model.fit, rng, Cases.held_out(log).validator(model))[0]
        means.add(
            "DHE with side features",
            seed,
            *(cases_of(part, log, catalog).auc(model) for part in (test[new], test[~new][::4])),
            seconds,
        )
    means.show()


def ciess(data):
    """Sizes are chosen on a quarter of the pairs, which then join the training half, as in the paper's code."""
    events = read(data / "ml1m/events.csv")
    catalog = catalog_of(events[["item_id"]].drop_duplicates())
    means = Means("stored bytes", "Recall@20", "NDCG@20", "validation Recall@20", "seconds so far")
    config = CiessConfig()
    for seed in SEEDS:
        rng = seeded(seed)
        places = pd.Series(rng.random(len(events))).groupby(events["user_id"]).rank(pct=True).to_numpy()
        whole = log_of(events, catalog, places > 0.75)
        validator, began = Validator(whole, len(whole.keys)), time.monotonic()
        order = np.lexsort((places > 0.75, pd.factorize(events["user_id"])[0]))
        log = whole.holding_out(places[order] > 0.5).where(~whole.held_out)
        selection = Selection(catalog, log, config, rng)
        shortlist = selection.shortlist()

        def test(name, result, seed=seed, rng=rng, validator=validator, began=began):
            model = Ciess(catalog, validator.training, config, result.sizes)
            model.fit(rng)
            figures = validator.figures(model)
            means.add(
                name,
                seed,
                model.stored_bytes(),
                figures["Recall@20"],
                figures["NDCG@20"],
                result.figures["Recall@20"],
                time.monotonic() - began,
            )

        for sparsity in 0.8, 0.9, 0.95:
            ((origin, result),) = selection.searched(shortlist, sparsity).items()
            print(f"The winner at {sparsity:.0%}: {origin}")
            test(f"the grid and the actors, {sparsity:.0%}", result)
        if seed == 0:
            test("full table", selection.result(selection.full))
        for sparsity in 0.8, 0.9, 0.95:
            selection.config = config.model_copy(update={"baselines": sparsity == 0.9 and seed == 0})
            for name, result in selection.baselines(sparsity).items():
                test(f"{name}, {sparsity:.0%}", result)
        if seed == 0:
            test(
                "the actors' sizes alone, 90%",
                *selection.searched([trial for trial in shortlist if not trial.explored], 0.9).values(),
            )
            selection.full.config = config.model_copy(update={"walk": 0})
            test(
                "the actors' sizes alone, no walk, 90%",
                *selection.searched([trial for trial in selection.shortlist() if not trial.explored], 0.9).values(),
            )
    means.show()


def _movies(data):
    events, catalog = read(data / "ml1m/events.csv"), catalog_of(read(data / "ml1m/items.csv"))
    earlier = events[~is_last(events)]
    log = log_of(earlier, catalog, is_last(earlier))
    return catalog, log, cases_of(events[is_last(events)], log, catalog)


def _popular_negatives(cases, counts, rng):
    """Each target, with 100 items that its user has not seen, drawn by popularity."""
    keys = rng.exponential(size=(len(cases.targets), len(counts))) / (counts + 1e-12)
    keys[cases.requests.histories.pairs()], keys[np.arange(len(keys)), cases.targets] = np.inf, -1
    return list(np.argpartition(keys, 101, axis=1)[:, :101])


def automlp(data):
    (catalog, log, cases), config = _movies(data), AutoMlpConfig()
    means = Means("MRR@10", "NDCG@10", "HR@10", "full NDCG@10", "full HR@10", "seconds")
    validation = Cases.held_out(log)
    for seed in SEEDS:
        rng, training = seeded(seed), log.training()
        candidates = _popular_negatives(cases, np.bincount(log.items, minlength=len(catalog)), rng)
        searching, shares = timed(search_length, catalog, log, config, rng)
        row("search", seed, dict(zip(config.lengths, shares.astype(float).round(2).tolist(), strict=True)), searching)
        models = {
            "AutoMLP": AutoMlp(catalog, training, config, [config.lengths[shares.argmax()]]),
            "long-term module alone": AutoMlp(catalog, training, config, []),
            "SASRec": SASRec(catalog, training, config),
            "GRU4Rec": GRU4Rec(catalog, training, config),
            "popularity": Popularity(catalog, training),
        }
        for name, model in list(models.items())[: None if seed == 0 else 1]:  # the baselines have one seed
            seconds = timed(model.fit, rng, validation.validator(model))[0] + searching * (name == "AutoMLP")
            sampled, full = cases.ranks(model, candidates=candidates), cases.ranks(model)
            means.add(
                name,
                seed,
                mrr(sampled, 10),
                ndcg(sampled, 10),
                recall(sampled, 10),
                ndcg(full, 10),
                recall(full, 10),
                seconds,
            )
    means.show()


def automlp_exhaustive(data):
    (catalog, log, _), config = _movies(data), AutoMlpConfig()
    row("length", "validation NDCG@10", "seconds")
    for length in config.lengths:
        rng, model = seeded(0), AutoMlp(catalog, log.training(), config, [length])
        seconds = timed(model.fit, rng, None, TRIAL_EFFORT)[0]
        row(length, float(ndcg(Cases.held_out(log, 10_000).ranks(model), 10).mean()), seconds)


def history_length(data):
    """Milliseconds for 64 histories, from their items' vectors to their states."""
    catalog, log, _ = _movies(data)
    row("history", "AutoMLP", "SASRec")
    for length in 50, 100, 200, 400, 800:
        config = AutoMlpConfig(history=length)
        inputs, last = torch.randn(64, length, config.width), torch.full((64,), length - 1)
        with torch.no_grad():
            models = AutoMlp(catalog, log, config, [4]), SASRec(catalog, log, config)
            row(length, *(1000 * timed(model.eval().states_at, inputs, last, repeats=5)[0] for model in models))


if __name__ == "__main__":
    run_parts(__doc__, dhe_gowalla, dhe_unseen_items, ciess, automlp, automlp_exhaustive, history_length)
