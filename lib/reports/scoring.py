"""The figures that every model's report has."""

from typing import NamedTuple

from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.paired import margin
from sidflow.lib.evaluation.ranking import ndcg, recall
from sidflow.lib.models.baselines.popularity import Popularity
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.reports.comparison import Figures, Row, Section


class Scored(NamedTuple):
    sentence: str
    metrics: dict[str, float]
    sections: list[Section]


def quality(ranks: Array) -> Figures:
    return {"Recall@10": recall(ranks, 10), "NDCG@10": ndcg(ranks, 10)}


def against_popularity(title: str, model: Ranker, cases: Cases) -> Scored:
    if not (count := len(cases.targets)):
        return Scored("No held-out events could score it.", {"cases": 0}, [])
    own, popular = cases.ranks(model), cases.ranks(Popularity(model.catalog, model.log))
    metrics = {"cases": count, "recall_10": float(recall(own, 10).mean()), "ndcg_10": float(ndcg(own, 10).mean())}
    section = Section(
        title="This training",
        text=f"On {count:,} held-out events, ranking the whole catalog. The model then trained on those too.",
        rows=[Row.of(title, quality(own), True), Row.of("popularity", quality(popular))],
        bars=["Recall@10", "NDCG@10"],
    )
    sentence = f"NDCG@10 is {metrics['ndcg_10']:.3f} on {count:,} events; popularity has {ndcg(popular, 10).mean():.3f}"
    gains = ndcg(own, 10) - ndcg(popular, 10)
    return Scored(sentence + ("." if gains.mean() > margin(gains) else ", so no gain is shown."), metrics, [section])


def against_champion(ranks: tuple[Array, Array] | None) -> list[Section]:
    if ranks is None or not len(ranks[0]):
        return []
    rows = [Row.of("challenger", quality(ranks[0]), True), Row.of("champion", quality(ranks[1]))]
    return [
        Section(
            title="Against the champion", text=f"On {len(ranks[0]):,} events that neither had trained on.", rows=rows
        )
    ]
