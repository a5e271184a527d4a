"""AutoMLP, as its flow searches, trains and reports it."""

import time

import numpy as np

from sidflow.lib.devices import training_device
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.models.automlp.config import AutoMlpConfig
from sidflow.lib.models.automlp.model import AutoMlp, search_length
from sidflow.lib.models.baselines.neural import GRU4Rec, SASRec
from sidflow.lib.models.baselines.popularity import Popularity
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.method import LONG_LOG, Method, Plan, Searched
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.reports.comparison import Row, Section
from sidflow.lib.reports.scoring import quality

TRIAL_EFFORT = 0.2
FEWEST_HELD_OUT = 20


class AutoMlpMethod(Method[AutoMlpConfig]):
    streams = True

    def default_plan(self, catalog: Catalog, log: Log) -> Plan:
        return {"length": np.array([self.config.lengths[len(self.config.lengths) // 2]])}

    def build(self, catalog: Catalog, log: Log, plan: Plan) -> Ranker:
        return AutoMlp(catalog, log, self.config, plan["length"].tolist())

    def search(self, catalog: Catalog, log: Log, rng: np.random.Generator) -> Searched:
        config = self.config
        cases = Cases.held_out(log)
        training = log.training()
        if len(cases.targets) < FEWEST_HELD_OUT:
            return super().search(catalog, log, rng)
        began = time.monotonic()
        shares = search_length(catalog, log, config, rng)
        length = config.lengths[shares.argmax()]
        seconds = time.monotonic() - began

        def trial(name: str, model: Ranker, ours: bool = False) -> Row:
            began = time.monotonic()
            model.to(training_device()).fit(rng, None, TRIAL_EFFORT)
            trained = time.monotonic()
            ranks = cases.ranks(model)
            costs = {
                "seconds to train": round(trained - began, 1),
                "ms a request": 1000 * (time.monotonic() - trained) / len(ranks),
            }
            return Row.of(name, quality(ranks) | costs, ours)

        rows = [
            trial(f"last {each}", AutoMlp(catalog, training, config, [each]), each == length)
            if config.exhaustive or (each == length and config.baselines)
            else Row(name=f"last {each}", values={}, ours=each == length)
            for each in config.lengths
        ]
        chosen = rows[shares.argmax()].model_copy(update={"name": "AutoMLP"}, deep=True)
        for row, share in zip(rows, shares.tolist(), strict=True):
            row.values = {"share in the mix": share} | (row.values if config.exhaustive else {})
        text = f"The search took {seconds:.0f} s and chose a length of {length}."
        if config.exhaustive:
            text += (
                f" Training each length in turn took {sum(row.values['seconds to train'] or 0 for row in rows):.0f} s."
            )
        if shares.max() < 1.25 / len(shares) and len(shares) > 1:
            text += " The shares stayed nearly even, so the length matters little here."
        sections = [Section(title="The short-term length", text=text, rows=rows, bars=["share in the mix"])]
        if config.baselines:
            others: dict[str, Ranker] = {"SASRec": SASRec(catalog, training, config)}
            if len(log) <= LONG_LOG:
                others["GRU4Rec"] = GRU4Rec(catalog, training, config)
                others["long-term module alone"] = AutoMlp(catalog, training, config, [])
            others["popularity"] = Popularity(catalog, training)
            text = f"Each had {TRIAL_EFFORT:.0%} of the usual steps, and {len(cases.targets):,} held-out events."
            text += " Only AutoMLP's modules read the items' text."
            rows = [chosen, *(trial(*each) for each in others.items())]
            sections.append(
                Section(
                    title="Against other models of histories", text=text, rows=rows, bars=["ms a request", "NDCG@10"]
                )
            )
        return Searched({"length": np.array([length])}, sections)

    def describe(self, model: Ranker, cases: Cases) -> tuple[str, list[Section]]:
        assert isinstance(model, AutoMlp)
        return f"Its short-term length is {model.lengths[0]}.", []
