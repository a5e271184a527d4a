"""DHE, as its flow trains and reports it."""

from collections.abc import Iterator
from typing import get_args

import numpy as np
from torch import nn

from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.paired import TWO_SIDED_95, compare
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

NARROWER = "narrower table"
MOST_PARAMETERS = 1_000_000  # that a share gives. Every step pays for all of them.
MOST_PAIRS = 1_000_000  # in a longer log, it is compared only with the strongest of the baselines


def parameters(model: nn.Module) -> int:
    return sum(each.numel() for each in model.parameters())


def serving_bytes(model: Factors) -> int:
    """All that gives its vectors: the weights, the ids' hashes and places, and the side features as float32."""
    total = sum(each.nbytes for each in (*model.parameters(), *model.buffers()))
    for side in model.users, model.items:
        if features := getattr(side, "features", None):
            total += 4 * features.width * len(side.keys)
    return total


def _advice(own: Array, narrower: Array, users: Array, width: int) -> str:
    """From each case's NDCG."""
    result = compare(own, narrower, users)
    if result.gain > TWO_SIDED_95 * result.error:
        return ""
    settings = f"ciess.backbone=mf --set ciess.search=never --set ciess.sparsity=0 --set ciess.width={max(2, width)}"
    return (
        " DHE shows no gain over the narrower table here. Unless you need vectors for new items, take such a table: "
        f"`sidflow run ciess --set {settings}` trains one."
    )


def baselines(model: Dhe, config: DheConfig) -> Iterator[tuple[str, Factors]]:
    """Untrained tables with as many parameters as `model`."""
    catalog, log = model.catalog, model.log
    share = min(1, parameters(model) / (config.width * (len(catalog) + len(log.keys))))
    yield (
        NARROWER,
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

        figures = {}

        def row(name: str, each: Factors) -> Row:
            if not each.users.learned.any():
                each.to(model.popularity.device).fit(rng, cases.validator(each))
            figures[name] = quality(cases.ranks(each))
            sizes = {"parameters": parameters(each), "bytes to serve": serving_bytes(each)}
            return Row.of(name, sizes | {"AUC": cases.auc(each)} | figures[name], each is model)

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
            text += " Only DHE and the full table read side features, which their bytes include."
        rows = [row(*each) for each in models]
        if narrower := dict(models).get(NARROWER):
            scores = figures["DHE"]["NDCG@10"], figures[NARROWER]["NDCG@10"]
            text += _advice(*scores, cases.requests.users, narrower.config.width)
        return [Section(title="What the table's size buys", text=text, rows=rows, bars=["bytes to serve", "AUC"])]

    def describe(self, model: Ranker, cases: Cases) -> tuple[str, list[Section]]:
        assert isinstance(model, Dhe)
        table = self.config.width * (len(model.catalog) + len(model.log.keys))
        text = f"It has {parameters(model):,} parameters, {parameters(model) / table:.0%} of a full table's for the ids"
        text += f" alone. With all that it reads, it takes {serving_bytes(model):,} bytes"
        return f"{text}, where that table has {4 * table:,}.", []
