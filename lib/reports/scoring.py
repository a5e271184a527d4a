"""The figures that every model's report leads with: against the strongest plain baseline, question by question."""

import numpy as np
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.paired import TWO_SIDED_95
from sidflow.lib.evaluation.ranking import ndcg, recall
from sidflow.lib.models.common.requests import Question
from sidflow.lib.release.challengers import AgainstBaseline, Answers, Judgement, event_score
from sidflow.lib.reports.comparison import Figures, Row, Section

_CASES = {Question.SEARCH: "searches", Question.NEXT_VISIT: "next visits", Question.NEXT_ITEM: "next items"}
_ASKED = {
    Question.SEARCH: "Each gives a query, and wants the item that was then chosen.",
    Question.NEXT_VISIT: "Each gives a user, and wants all the items of a visit that the model saw nothing of.",
    Question.NEXT_ITEM: "Each gives the history so far, and wants the item that came next.",
}


class Scored(BaseModel):
    sentence: str
    metrics: dict[str, float]
    sections: list[Section]


def quality(ranks: Array) -> Figures:
    return {"Recall@10": recall(ranks, 10), "NDCG@10": ndcg(ranks, 10)}


def _quality(cases: Cases, offered: Array) -> Figures:
    """Of as many of the cases as have an answer."""
    figures = cases.first(len(offered)).figures(offered)
    return {"Recall@10": figures["recall"], "NDCG@10": figures["ndcg"]}


def _lean(answers: Answers) -> str:
    if not (answers.policy and answers.policy.lean):
        return ""
    return f"{answers.policy.lean:.0%} of each score is that of {answers.policy.baselines[0].name}"


def _section(title: str, answers: Answers) -> Section:
    sides = {title: answers.challenger, "champion": answers.champion} | answers.baselines
    sides["its network alone"] = answers.network
    rows = [Row.of(name, _quality(answers.cases, own), name == title) for name, own in sides.items() if own is not None]
    text = f"On {len(answers.cases):,} cases that were kept from all training and tuning. {_ASKED[answers.question]}"
    if answers.policy and answers.question != Question.SEARCH:
        text += " Seen items are offered." if answers.policy.offers_seen else " Seen items are not offered."
    if lean := _lean(answers):
        text += f" On validation it fell short of counting, so {lean}."
    if answers.network is not None and len(answers.network) < len(answers.cases):
        text += f" The network alone was asked {len(answers.network):,} of them."
    return Section(title=_CASES[answers.question].capitalize(), text=text, rows=rows, bars=["Recall@10", "NDCG@10"])


def _clause(answers: Answers, against: AgainstBaseline) -> str:
    result = against.challenger
    text = f"{result.own:.3f} against {result.rival:.3f} for {against.baseline}, on {len(answers.cases):,} "
    text += _CASES[answers.question]
    remarks = [_lean(answers), "no gain is shown" if result.gain <= TWO_SIDED_95 * result.error else ""]
    return f"{text} ({'; '.join(filter(None, remarks))})" if any(remarks) else text


def scored(title: str, answers: list[Answers], judgement: Judgement) -> Scored:
    if not answers:
        return Scored(sentence="No held-out events could score it.", metrics={"cases": 0}, sections=[])
    figures = [each.cases.figures(each.challenger) for each in answers]
    metrics = {
        f"{name}_10": float(np.concatenate([each[name] for each in figures]).mean()) for name in ("recall", "ndcg")
    }
    metrics["cases"] = sum(len(each.cases) for each in answers)
    metrics["event_ndcg_10"] = event_score(answers)
    for against in judgement.against_baselines:
        prefix = against.question.replace(" ", "_")
        metrics[f"{prefix}_ndcg_10"] = against.challenger.own
        metrics[f"{prefix}_baseline_ndcg_10"] = against.challenger.rival
    if champion := judgement.against_champion:
        spread = TWO_SIDED_95 * champion.error
        metrics |= {"gain": champion.gain, "gain_low": champion.gain - spread, "gain_high": champion.gain + spread}
    clauses = "; ".join(map(_clause, answers, judgement.against_baselines, strict=True))
    return Scored(
        sentence=f"NDCG@10 is {clauses}.", metrics=metrics, sections=[_section(title, each) for each in answers]
    )
