"""The gate that every new model goes through, the encoder too."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.paired import FEWEST_CASES, Comparison, compare
from sidflow.lib.evaluation.ranking import ndcg
from sidflow.lib.models.blend.combiner import Policy
from sidflow.lib.question import Question
from sidflow.lib.release.config import Gates
from sidflow.lib.release.findings import Code, Finding, hold, note

ONE_SIDED_95 = 1.645
RULED_OUT = 2.5  # times the tolerance: the loss that must be ruled out
SURE = 3  # standard errors
DEPTH = 10  # of the answers that are judged
Verdict = Literal["no worse", "worse", "not judged"]


class Exposure(NamedTuple):
    """An item, and the shares of top tens that hold it."""

    item: str
    challenger: float
    champion: float


class AgainstBaseline(NamedTuple):
    """On one question, against the plain baseline that did best there."""

    question: Question
    baseline: str
    challenger: Comparison
    champion: Comparison | None = None


class Judgement(BaseModel, frozen=True):
    against_baselines: list[AgainstBaseline] = []
    against_champion: Comparison | None = None  # on all the questions together
    exposure: Exposure | None = None  # of the item that gained most without being much chosen
    log_too_small: bool = False  # to spare any events for judging


class Answers(NamedTuple):
    """What each side offered for the cases of one question, best first: (cases, depth) items, or -1."""

    question: Question
    cases: Cases
    challenger: Array
    champion: Array | None
    baselines: dict[str, Array]
    network: Array | None = None  # the challenger's, with no counts, for the first of the cases
    policy: Policy | None = None  # the challenger's


def _compared(cases: list[Cases], own: list[Array], rival: list[Array]) -> Comparison:
    """By NDCG@10, of answers to some sets of cases. A visit counts as all its events."""
    if not cases:
        return Comparison(0, 0, 0, 0)
    scores = (
        np.concatenate([each.ndcg(offered) for each, offered in zip(cases, side, strict=True)]) for side in (own, rival)
    )
    result = compare(next(scores), next(scores), np.concatenate([each.groups for each in cases]))
    return result._replace(cases=sum(int(each.wanted.lengths.sum()) for each in cases))


def _against_baseline(answers: Answers) -> AgainstBaseline:
    name = max(answers.baselines, key=lambda name: answers.cases.ndcg(answers.baselines[name]).mean())
    plain = [answers.baselines[name]]
    champion = None
    if answers.champion is not None:
        champion = _compared([answers.cases], [answers.champion], plain)
    return AgainstBaseline(answers.question, name, _compared([answers.cases], [answers.challenger], plain), champion)


def event_score(answers: list[Answers]) -> float:
    """The challenger's NDCG@10 as a new day will measure it: of each event alone, where there is a history or a query.

    A basket scores far higher as a set than its items do one by one.
    """
    total = events = 0.0
    asks_only_visits = all(each.question == Question.NEXT_VISIT for each in answers)
    for each in answers:
        requests = each.cases.requests
        sizes = each.cases.wanted.lengths.clip(min=1)
        gains = each.cases.hits(each.challenger) @ ndcg(np.arange(1, each.challenger.shape[1] + 1), DEPTH)
        # Where a visit's later events are cases of their own, it stands only for its first.
        weights = ((requests.histories.lengths > 0) | requests.searching) * (sizes if asks_only_visits else 1)
        total += weights @ (gains / sizes)
        events += weights.sum()
    return float(total / max(1, events))


def _exposures(offered: Array, items: int) -> Array:
    """(items,): the share of the cases whose answer holds each item."""
    return np.asarray(np.bincount(offered[offered >= 0], minlength=items) / len(offered))


def _exposure(challenger: Array, champion: Array, item_ids: Array, best_sellers: Array) -> Exposure | None:
    # All guests get one answer, and so do all who send one query. It counts once.
    distinct = np.unique(np.hstack([challenger, champion]), axis=0, return_index=True)[1]
    if len(distinct) < FEWEST_CASES:
        return None
    new, old = (_exposures(side[distinct], len(item_ids)) for side in (challenger, champion))
    new[best_sellers] = 0
    item = int(np.argmax(new - old))
    return Exposure(str(item_ids[item]), float(new[item]), float(old[item]))


def judge(
    answers: list[Answers], item_ids: Array, best_sellers: Array, has_champion: bool, log_too_small: bool
) -> Judgement:
    """`best_sellers` are the rows of the items that many people have lately chosen; these may enter any top ten."""
    against_baselines = [_against_baseline(each) for each in answers]
    if not has_champion:
        return Judgement(against_baselines=against_baselines, log_too_small=log_too_small)
    own = [each.challenger for each in answers]
    theirs = [each.champion for each in answers if each.champion is not None]
    return Judgement(
        against_baselines=against_baselines,
        against_champion=_compared([each.cases for each in answers], own, theirs),
        exposure=_exposure(np.vstack(own), np.vstack(theirs), item_ids, best_sellers) if answers else None,
        log_too_small=log_too_small,
    )


def verdict(result: Comparison, tolerance: float) -> Verdict:
    """A paired test, at 95% on one side. `tolerance` is the share of the rival's score that may be lost.

    "worse": the measured loss is beyond the tolerance, and is not chance. "no worse": otherwise, if a loss of
    RULED_OUT times the tolerance is ruled out. If it is not, the cases are too few to tell.
    """
    if result.cases < FEWEST_CASES:
        return "not judged"
    allowed = tolerance * result.rival
    noise = ONE_SIDED_95 * result.error
    if result.gain < -allowed and result.gain + noise < 0:
        return "worse"
    return "no worse" if result.gain - noise >= -RULED_OUT * allowed else "not judged"


def wear(decline: float, result: Comparison, tolerance: float) -> tuple[float, bool]:
    """The share of the score lost since the best of a line of warm starts, and whether to start from nothing next.

    Each of many small losses passes the gate, and this keeps them from adding up.
    """
    if result.cases < FEWEST_CASES or not result.rival:
        return decline, False
    decline = max(0, decline - result.gain / result.rival)
    return decline, decline > max(tolerance, SURE * result.error / result.rival)


def loses_to_baseline(judgement: Judgement, tolerance: float) -> bool:
    return any(verdict(each.challenger, tolerance) == "worse" for each in judgement.against_baselines)


def _figures(result: Comparison) -> str:
    cases = f"on {result.cases:,} events that neither trained on"
    if result.cases < FEWEST_CASES:
        return cases
    return f"NDCG@10 of {result.own:.3f} against {result.rival:.3f} (+-{ONE_SIDED_95 * result.error:.3f}), {cases}"


def _against_champion(model: str, result: Comparison, log_too_small: bool, gates: Gates) -> Finding:
    found = verdict(result, gates.tolerance)
    text = f"The new {model} against the champion: {found} ({_figures(result)})."
    if found == "worse":
        return hold(Code.WORSE, text)
    if found == "not judged" and (gates.unjudged == "hold" or (gates.unjudged == "auto" and not log_too_small)):
        return hold(Code.NOT_JUDGED, f"{text} The champion stays until more events can tell (`gates.cases`).")
    return note(text)


def challenger_findings(model: str, judgement: Judgement, gates: Gates) -> list[Finding]:
    findings = []
    if judgement.against_champion:
        findings.append(_against_champion(model, judgement.against_champion, judgement.log_too_small, gates))
    for question, baseline, challenger, champion in judgement.against_baselines:
        if verdict(challenger, gates.tolerance) != "worse":
            continue
        text = f"The new {model} loses to the plain baseline `{baseline}` for the {question} ({_figures(challenger)})."
        if champion and verdict(champion, gates.tolerance) == "worse":  # holding would keep a staler loser
            findings.append(note(f"{text} So does the champion."))
        else:
            findings.append(hold(Code.BELOW_BASELINE, text))
    if (exposure := judgement.exposure) and exposure.challenger - exposure.champion > gates.max_exposure_rise:
        text = (
            f"The new {model} puts {exposure.item!r:.80} in {exposure.challenger:.0%} of its top tens, where the "
            f"champion has {exposure.champion:.0%}, though it is no best seller (`gates.max_exposure_rise`)."
        )
        findings.append(hold(Code.CONCENTRATED, text))
    return findings
