"""The retriever, as its flow trains and reports it."""

from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.ranking import recall
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.method import Method, Plan
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.models.retriever.config import MODES, RetrieverConfig
from sidflow.lib.models.retriever.model import Retriever
from sidflow.lib.reports.comparison import Row, Section
from sidflow.lib.reports.scoring import quality

MOST_PAIRS = 2_000_000  # of a case and an item, when every item is scored


class RetrieverMethod(Method[RetrieverConfig]):
    streams = True

    def usable(self, log: Log) -> Log:
        return log

    def default_plan(self, catalog: Catalog, log: Log) -> Plan:
        return {}

    def build(self, catalog: Catalog, log: Log, plan: Plan) -> Ranker:
        return Retriever(catalog, log, self.config)

    def describe(self, model: Ranker, cases: Cases) -> tuple[str, list[Section]]:
        if not len(cases.targets):
            return "", []
        cases = cases.for_repeated_use(model)
        some = cases.first(min(500, 1 + MOST_PAIRS // len(model.catalog)))
        rows = []
        for mode in MODES:
            lost = None
            if mode != "dense":
                beamed, whole = (
                    recall(some.ranks(model, mode=mode, beam=beam), 10) for beam in (None, len(model.catalog))
                )
                lost = float((whole - beamed).mean())
            rows.append(
                Row.of(
                    mode,
                    quality(cases.ranks(model, mode=mode)) | {"Recall@10 lost to the beam": lost},
                    mode == "hybrid",
                )
            )
        text = (
            f"On {len(cases.targets):,} held-out events. The hybrid mode rescores the best items of the other two. "
            f"The beam of {self.config.beam} is set against scoring every item, on {len(some.targets):,} events."
        )
        sentence = "Unlike the recommenders, it is given the query." if cases.requests.searching.any() else ""
        return sentence, [Section(title="Modes", text=text, rows=rows, bars=["Recall@10", "NDCG@10"])]
