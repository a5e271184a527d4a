"""DHE, as its flow trains and reports it."""

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.paired import TWO_SIDED_95, compare
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.method import LONG_LOG, Method, Plan
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.models.dhe.baselines import ROUNDED, baselines, learned_bytes, parameters, serving_bytes
from sidflow.lib.models.dhe.config import DheConfig
from sidflow.lib.models.dhe.model import Dhe, code_bytes
from sidflow.lib.models.factors.model import Factors
from sidflow.lib.reports.comparison import Row, Section
from sidflow.lib.reports.scoring import quality

MOST_PARAMETERS = 1_000_000  # that a share gives. Every step pays for all of them.
MOST_CODE_SHARE = 0.8  # of the budget


def _advice(own: Array, table: Array, users: Array, width: int) -> str:
    """From each case's NDCG."""
    result = compare(own, table, users)
    if result.gain > TWO_SIDED_95 * result.error:
        return ""
    settings = f"ciess.backbone=mf --set ciess.search=never --set ciess.sparsity=0 --set ciess.width={max(2, width)}"
    return (
        " DHE shows no gain over the 8-bit table here. Unless you need vectors for new items, take such a table: "
        f"`sidflow run ciess --set {settings}` trains one."
    )


class DheMethod(Method[DheConfig]):
    def learned(self, log: Log) -> Log:
        return log.distinct()

    def default_plan(self, catalog: Catalog, log: Log) -> Plan:
        """The budget is fixed here, so the networks keep their size as users and items are added."""
        config = self.config
        ids = len(catalog) + len(log.keys)
        if config.budget > 1:
            return {"parameters": np.array([int(config.budget)])}
        an_id = config.budget * config.width  # this and the next: in parameters
        coded = code_bytes(config.width) / 4
        has_codes = config.codes and config.distil != 0 and coded <= MOST_CODE_SHARE * an_id
        count = min((an_id - has_codes * coded) * ids, MOST_PARAMETERS)
        return {"parameters": np.array([int(count)]), "has_codes": np.array([has_codes])}

    def build(self, catalog: Catalog, log: Log, plan: Plan) -> Ranker:
        return Dhe(catalog, log, self.config, int(plan["parameters"][0]), bool(plan.get("has_codes", False)))

    def compare(self, model: Ranker, cases: Cases, rng: np.random.Generator) -> list[Section]:
        assert isinstance(model, Dhe)
        if not len(cases.targets):
            return []
        cases = cases.for_repeated_use(model) if len(model.log) > LONG_LOG else cases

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
        if table := dict(models).get(ROUNDED):
            scores = figures["DHE"]["NDCG@10"], figures[ROUNDED]["NDCG@10"]
            text += _advice(*scores, cases.requests.users, table.config.width)
        return [Section(title="What the table's size buys", text=text, rows=rows, bars=["bytes to serve", "AUC"])]

    def describe(self, model: Ranker, cases: Cases) -> tuple[str, list[Section]]:
        assert isinstance(model, Dhe)
        own = learned_bytes(model)
        table = 4 * self.config.width * (len(model.catalog) + len(model.log.keys))
        text = f"What it learned takes {own:,} bytes, {own / table:.0%} of a full table's {table:,}."
        return f"{text} With the ids and any side features, it takes {serving_bytes(model):,}.", []
