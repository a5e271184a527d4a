"""The figures that every model's report leads with: against the strongest plain baseline, question by question."""

import numpy as np
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.paired import TWO_SIDED_95, Comparison
from sidflow.lib.evaluation.ranking import ndcg, recall
from sidflow.lib.question import Question
from sidflow.lib.release.challengers import AgainstBaseline, Answers, Judgement, event_score
from sidflow.lib.release.findings import Finding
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


def _shows_gain(result: Comparison) -> bool:
    return result.gain > TWO_SIDED_95 * result.error


def verdict_of(name: str, judgement: Judgement, findings: list[Finding]) -> tuple[str, bool]:
    """What a model's report opens with, and whether that is bad news."""
    if reasons := [finding.text for finding in findings if finding.holds]:
        return f"This model failed its gate, so any champion goes on answering. {' '.join(reasons)}", True
    if not judgement.against_baselines:
        return "There were too few events to tell whether this model is any good. Run again with a longer log.", True
    level = [f"the {each.question}" for each in judgement.against_baselines if not _shows_gain(each.challenger)]
    if level:
        text = f"It shows no gain over plain counting for {' or '.join(level)}."
        return f"{text} Before you rely on it there, check with `sidflow evaluate`, or raise `{name}.minutes`.", True
    return "It beats plain counting at every question, and passed its gate. Nothing needs doing.", False


def gain_metrics(judgement: Judgement) -> dict[str, float]:
    """Over the champion on the same cases, with its 95% interval."""
    if not (result := judgement.against_champion):
        return {}
    spread = TWO_SIDED_95 * result.error
    return {"gain": result.gain, "gain_low": result.gain - spread, "gain_high": result.gain + spread}


def _clause(answers: Answers, against: AgainstBaseline) -> str:
    result = against.challenger
    text = f"{result.own:.3f} against {result.rival:.3f} for {against.baseline}, on {len(answers.cases):,} "
    text += _CASES[answers.question]
    remarks = [_lean(answers), "" if _shows_gain(result) else "no gain is shown"]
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
    metrics |= gain_metrics(judgement)
    clauses = "; ".join(map(_clause, answers, judgement.against_baselines, strict=True))
    return Scored(
        sentence=f"NDCG@10 is {clauses}.", metrics=metrics, sections=[_section(title, each) for each in answers]
    )
