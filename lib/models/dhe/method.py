"""DHE, as its flow trains and reports it."""

from collections.abc import Iterator
from typing import get_args

import numpy as np
from torch import nn

from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.method import Method, Plan
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.models.dhe.config import DheConfig
from sidflow.lib.models.dhe.hashing import SharedRows, Sharing
from sidflow.lib.models.dhe.model import Dhe
from sidflow.lib.models.factors.model import Factors
from sidflow.lib.reports.comparison import Row, Section
from sidflow.lib.reports.scoring import quality

MOST_PARAMETERS = 1_000_000  # that a share gives. Every step pays for all of them.
MOST_PAIRS = 1_000_000  # in a longer log, it is compared only with the strongest of the baselines


def parameters(model: nn.Module) -> int:
    return sum(each.numel() for each in model.parameters())


def baselines(model: Dhe, config: DheConfig) -> Iterator[tuple[str, Factors]]:
    """Untrained tables with as many parameters as `model`."""
    catalog, log = model.catalog, model.log
    share = min(1, parameters(model) / (config.width * (len(catalog) + len(log.keys))))
    yield (
        "narrower table",
        Factors.of_tables(catalog, log, config.model_copy(update={"width": max(1, round(share * config.width))})),
    )
    for sharing in get_args(Sharing) if len(log) <= MOST_PAIRS else ():
        sides = (log.keys, log.histories.lengths), (catalog.keys, model.counts)
        tables = (SharedRows(keys, counts, round(share * len(keys)), config.width, sharing) for keys, counts in sides)
        yield sharing, Factors(catalog, log, config, *tables)


class DheMethod(Method[DheConfig]):
    def learned(self, log: Log) -> Log:
        return log.distinct()

    def default_plan(self, catalog: Catalog, log: Log) -> Plan:
        """The budget is fixed here, so the networks keep their size as users and items are added."""
        budget, table = self.config.budget, self.config.width * (len(catalog) + len(log.keys))
        return {"parameters": np.array([int(budget if budget > 1 else min(budget * table, MOST_PARAMETERS))])}

    def build(self, catalog: Catalog, log: Log, plan: Plan) -> Ranker:
        return Dhe(catalog, log, self.config, int(plan["parameters"][0]))

    def compare(self, model: Ranker, cases: Cases, rng: np.random.Generator) -> list[Section]:
        assert isinstance(model, Dhe)
        if not len(cases.targets):
            return []
        cases = cases.for_repeated_use(model) if len(model.log) > MOST_PAIRS else cases

        def row(name: str, each: Factors) -> Row:
            if not each.users.learned.any():
                each.to(model.popularity.device).fit(rng, cases.validator(each))
            return Row.of(
                name,
                {"parameters": parameters(each), "AUC": cases.auc(each)} | quality(cases.ranks(each)),
                each is model,
            )

        full = model.teacher[0] if model.teacher else model.full_table()
        models = [
            ("DHE", model),
            ("full table", full),
            *(baselines(model, model.table_config) if self.config.baselines else ()),
        ]
        text = (
            f"On {len(cases.targets):,} validation events. AUC is against all the items that the user has not chosen."
        )
        if model.items.features.width:
            text += " Only DHE and the full table read side features."
        return [
            Section(
                title="What the table's size buys",
                text=text,
                rows=[row(*each) for each in models],
                bars=["parameters", "AUC"],
            )
        ]

    def describe(self, model: Ranker, cases: Cases) -> tuple[str, list[Section]]:
        own, table = parameters(model), self.config.width * (len(model.catalog) + len(model.log.keys))
        return f"It has {own:,} parameters, {own / table:.0%} of a full table's for the ids alone.", []
