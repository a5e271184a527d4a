"""The figures that every model's report has."""

from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.ranking import ndcg, recall, target_ranks
from sidflow.lib.release.challengers import Answers, Judgement
from sidflow.lib.reports.comparison import Figures, Row, Section

TWO_SIDED_95 = 1.96


class Scored(BaseModel):
    sentence: str
    metrics: dict[str, float]
    sections: list[Section]


def quality(ranks: Array) -> Figures:
    return {"Recall@10": recall(ranks, 10), "NDCG@10": ndcg(ranks, 10)}


def scored(title: str, answers: Answers, judgement: Judgement) -> Scored:
    count, popularity = len(answers.targets), judgement.against_popularity
    if not count:
        return Scored(sentence="No held-out events could score it.", metrics={"cases": 0}, sections=[])
    sides = {title: answers.challenger, "champion": answers.champion, "popularity": answers.popularity}
    ranks = {name: target_ranks(side, answers.targets) for name, side in sides.items() if side is not None}
    metrics = {"cases": count, "recall_10": float(recall(ranks[title], 10).mean()), "ndcg_10": popularity.own}
    if champion := judgement.against_champion:
        spread = TWO_SIDED_95 * champion.error
        metrics |= {"gain": champion.gain, "gain_low": champion.gain - spread, "gain_high": champion.gain + spread}
    section = Section(
        title="This model, as it is registered",
        text=f"On {count:,} events that were kept from all training and searching, ranking the whole catalog.",
        rows=[Row.of(name, quality(own), name == title) for name, own in ranks.items()],
        bars=["Recall@10", "NDCG@10"],
    )
    sentence = f"NDCG@10 is {popularity.own:.3f} on {count:,} events; popularity has {popularity.rival:.3f}"
    if popularity.gain <= TWO_SIDED_95 * popularity.error:
        sentence += ", so no gain is shown"
    return Scored(sentence=f"{sentence}.", metrics=metrics, sections=[section])
