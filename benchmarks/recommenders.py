"""DHE, CIESS and AutoMLP, with default settings, beside their baselines. SEEDS=0,1,2 chooses the seeds."""

import time
from itertools import islice
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from common import read, row, run_parts, timed
from logs import SEEDS, Means, beauty, cases_of, catalog_of, is_last, log_of

from sidflow.lib.devices import training_device
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.ranking import mrr, ndcg, recall
from sidflow.lib.models.automlp.config import AutoMlpConfig
from sidflow.lib.models.automlp.method import TRIAL_EFFORT
from sidflow.lib.models.automlp.model import AutoMlp, search_length
from sidflow.lib.models.baselines.neural import GRU4Rec, SASRec
from sidflow.lib.models.baselines.popularity import Popularity
from sidflow.lib.models.ciess.config import CiessConfig
from sidflow.lib.models.ciess.method import PRUNED, PRUNED_EFFORT, Selection
from sidflow.lib.models.ciess.model import Ciess, Pruned
from sidflow.lib.models.ciess.size_search import Validator
from sidflow.lib.models.common.layers import adam
from sidflow.lib.models.dhe import model as dhe_model
from sidflow.lib.models.dhe.baselines import baselines, learned_bytes
from sidflow.lib.models.dhe.config import DheConfig
from sidflow.lib.models.dhe.method import DheMethod
from sidflow.lib.models.factors.model import Factors
from sidflow.lib.training.loop import seeded
from sidflow.lib.training.schedule import Schedule


class _Gowalla:
    def __init__(self, data):
        events, test = read(data / "gowalla/events.csv"), read(data / "gowalla/test.csv")
        self.catalog = catalog = catalog_of(events[["item_id"]].drop_duplicates())
        self.log = log = log_of(events, catalog, np.random.default_rng(0).random(len(events)) < 0.01)
        both = log_of(pd.concat([events, test]), catalog, np.arange(len(events) + len(test)) >= len(events))
        self.validation, self.cases = Cases.held_out(log), cases_of(test[::20], log, catalog)
        self.test, self.means = Validator(both, 5000), Means("bytes", "AUC", "Recall@20", "seconds")

    def add(self, name, seed, model, seconds):
        size = 0 if isinstance(model, Popularity) else learned_bytes(model)
        self.means.add(name, seed, size, self.cases.auc(model), self.test.figures(model)["Recall@20"], seconds)

    def dhe(self, name, seed, **settings):
        method, rng = DheMethod(DheConfig(**settings)), seeded(seed)
        plan = method.default_plan(self.catalog, self.log)
        model = method.build(self.catalog, self.log.training(), plan).to(training_device())
        self.add(name, seed, model, timed(model.fit, rng, self.validation.validator(model))[0])
        return model


def dhe_gowalla(data):
    gowalla = _Gowalla(data)
    for seed in SEEDS:
        model = gowalla.dhe("DHE", seed)
        gowalla.add("its teacher", seed, model.teacher[0], 0)
        for name, table in islice(baselines(model, model.config), 2):
            gowalla.add(name, seed, table, timed(table.to(training_device()).fit, seeded(seed))[0])
    gowalla.means.show()


def dhe_baselines(data):
    """With no time limit. Each table gets the best of four penalties, on validation."""
    gowalla = _Gowalla(data)
    model = gowalla.dhe("DHE with no codes", 0, codes=False, minutes=60)

    def tables(l2):
        config = model.config.model_copy(update={"l2": l2})
        return {"full table": Factors.of_tables(model.catalog, model.log, config)} | dict(baselines(model, config))

    tries = {l2: tables(l2) for l2 in (0.01, 0.04, 0.12, 0.25)}
    for name in tables(None):
        for each in tries.values():
            each[name].to(training_device()).fit(seeded(0))
        best = max(tries, key=lambda l2, name=name: recall(gowalla.validation.ranks(tries[l2][name]), 20).mean())
        gowalla.add(f"{name}, penalty {best}", 0, tries[best][name], 0)
    gowalla.add("popularity", 0, Popularity(model.catalog, model.log), 0)


def dhe_published(data):
    """No teacher and no codes; Adam at 0.001 on binary cross-entropy, for three times the default's minutes."""
    with (
        patch.object(dhe_model, "_optimizers", lambda model, _: adam(model, 0.001)),
        patch.object(Factors, "batch_size", 1024),
    ):
        _Gowalla(data).dhe("DHE as published", 0, distil=0, loss="bce", l2=0, epochs=100, minutes=6)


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


class _Ratings:
    """Sizes are chosen on a quarter of the pairs, which then join the training half, as in the paper's code."""

    def __init__(self, data, seed, config, means, users):
        events, self.rng = read(data / "ml1m/events.csv"), seeded(seed)
        events = events[events["user_id"].isin(events["user_id"].unique()[:users])].reset_index(drop=True)
        self.seed, self.config, self.means = seed, config, means
        self.catalog = catalog_of(events[["item_id"]].drop_duplicates())
        places = pd.Series(self.rng.random(len(events))).groupby(events["user_id"]).rank(pct=True).to_numpy()
        whole = log_of(events, self.catalog, places > 0.75)
        self.validator, self.began = Validator(whole, len(whole.keys)), time.monotonic()
        order = np.lexsort((places > 0.75, pd.factorize(events["user_id"])[0]))
        self.log = whole.holding_out(places[order] > 0.5).where(~whole.held_out)

    def untrained(self, sizes=None):
        return Ciess(self.catalog, self.validator.training, self.config, sizes)

    def test(self, name, model, effort=1):
        model.to(training_device()).fit(self.rng, None, effort)
        figures, seconds = self.validator.figures(model), time.monotonic() - self.began
        self.means.add(name, self.seed, model.stored_bytes(), figures["Recall@20"], figures["NDCG@20"], seconds)
        return model


def _ciess(data, config, seeds, sparsities=(0.8, 0.9, 0.95), users=None):
    means = Means("stored bytes", "Recall@20", "NDCG@20", "seconds so far")
    for seed in seeds:
        ratings = _Ratings(data, seed, config, means, users)
        selection = Selection(ratings.catalog, ratings.log, config, ratings.rng)
        shortlist, full = selection.shortlist(), ratings.test("full table", ratings.untrained())
        for sparsity in sparsities:
            selection.config = config.model_copy(update={"baselines": config.baselines and sparsity == 0.9})
            results = selection.searched(shortlist, sparsity) | selection.baselines(sparsity)
            print(f"The winner on validation: {max(results, key=lambda name, own=results: own[name].quality)}")
            for name, result in results.items():
                ratings.test(f"{name}, {sparsity:.0%}", ratings.untrained(result.sizes))
            if config.baselines:
                ratings.test(f"{PRUNED}, {sparsity:.0%}", Pruned(full, sparsity), PRUNED_EFFORT)
    means.show()


def ciess(data):
    _ciess(data, CiessConfig(minutes=60), SEEDS)


def ciess_float32(data):
    _ciess(data, CiessConfig(minutes=60, precision="float32"), SEEDS)


def ciess_published(data):
    """On 1,000 users, at 90%: the default, then BPR from random vectors on the whole graph, with the actors alone.

    Those have 3 of the paper's 30 episodes.
    """
    _ciess(data, CiessConfig(minutes=60, baselines=False), [0], [0.9], 1000)
    spread = Factors._spread
    paper = {
        "_start_from": lambda *_: None,
        "_spread": lambda model, own, hidden=None: spread(model, own),
        "batch_size": 10_000,
        "schedule": lambda model, effort: Schedule.of(effort * 40 * len(model.log) / 10_000, 4),
    }
    settings = {"precision": "float32", "loss": "bpr", "l2": 1e-4, "grid": False, "baselines": False}
    with patch.multiple(Factors, **paper):
        _ciess(data, CiessConfig(**settings, episodes=3, iterations=10, minutes=60), [0], [0.9], 1000)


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


def automlp_published(data):
    """With a short-term length of 4 and no search, for three times the default's minutes."""
    form = {"causal": False, "loss": "bce", "layers": 8, "width": 64, "mixer_width": 256}
    (catalog, log, cases), rng = _movies(data), seeded(0)
    model = AutoMlp(catalog, log.training(), AutoMlpConfig(**form, learning_rate=0.001, minutes=6), [4])
    row("steps", model.to(training_device()).fit(rng).steps)
    candidates = _popular_negatives(cases, np.bincount(log.items, minlength=len(catalog)), rng)
    sampled, full = cases.ranks(model, candidates=candidates), cases.ranks(model)
    figures = mrr(sampled, 10), ndcg(sampled, 10), recall(sampled, 10), ndcg(full, 10), recall(full, 10)
    row("MRR@10", "NDCG@10", "HR@10", "full NDCG@10", "full HR@10")
    row(*(float(each.mean()) for each in figures))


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
    run_parts(
        __doc__,
        *(dhe_gowalla, dhe_baselines, dhe_published, dhe_unseen_items),
        *(ciess, ciess_float32, ciess_published),
        *(automlp, automlp_published, automlp_exhaustive, history_length),
    )
