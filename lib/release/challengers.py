"""The gate that every new model goes through, the encoder too."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.paired import FEWEST_CASES, Comparison, compare
from sidflow.lib.evaluation.ranking import ndcg, target_ranks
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


class Judgement(BaseModel, frozen=True):
    against_popularity: Comparison
    against_champion: Comparison | None = None
    champion_against_popularity: Comparison | None = None
    exposure: Exposure | None = None  # of the item that gained most without being much chosen
    log_too_small: bool = False  # to spare any events for judging


class Answers(NamedTuple):
    """What each side offered for the same cases, best first: (cases, depth) rows of `item_ids`, or -1."""

    item_ids: Array
    targets: Array  # (cases,)
    users: Array  # (cases,) numbers, equal for one user's cases
    challenger: Array
    champion: Array | None
    popularity: Array

    def scores(self, offered: Array) -> Array:
        """(cases,) NDCG@10."""
        return ndcg(target_ranks(offered, self.targets), DEPTH)


def _exposures(offered: Array, items: int) -> Array:
    """(items,): the share of the cases whose answer holds each item."""
    return np.asarray(np.bincount(offered[offered >= 0], minlength=items) / len(offered))


def judge(answers: Answers, best_sellers: Array, log_too_small: bool) -> Judgement:
    """`best_sellers` are the rows of the items that many people have lately chosen; these may enter any top ten."""
    own, popular = answers.scores(answers.challenger), answers.scores(answers.popularity)
    against_popularity = compare(own, popular, answers.users)
    if answers.champion is None:
        return Judgement(against_popularity=against_popularity, log_too_small=log_too_small)
    exposure = None
    # All guests get one answer, and so do all who send one query. It counts once.
    distinct = np.unique(np.hstack([answers.challenger, answers.champion]), axis=0, return_index=True)[1]
    if len(distinct) >= FEWEST_CASES:
        new, old = (
            _exposures(side[distinct], len(answers.item_ids)) for side in (answers.challenger, answers.champion)
        )
        new[best_sellers] = 0
        item = int(np.argmax(new - old))
        exposure = Exposure(str(answers.item_ids[item]), float(new[item]), float(old[item]))
    theirs = answers.scores(answers.champion)
    return Judgement(
        against_popularity=against_popularity,
        against_champion=compare(own, theirs, answers.users),
        champion_against_popularity=compare(theirs, popular, answers.users),
        exposure=exposure,
        log_too_small=log_too_small,
    )


def verdict(result: Comparison, tolerance: float) -> Verdict:
    """A paired test, at 95% on one side. `tolerance` is the share of the rival's score that may be lost.

    "worse": the measured loss is beyond the tolerance, and is not chance. "no worse": otherwise, if a loss of
    RULED_OUT times the tolerance is ruled out. If it is not, the cases are too few to tell.
    """
    if result.cases < FEWEST_CASES:
        return "not judged"
    allowed, noise = tolerance * result.rival, ONE_SIDED_95 * result.error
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
    if verdict(judgement.against_popularity, gates.tolerance) == "worse":
        text = f"The new {model} loses to popularity ({_figures(judgement.against_popularity)})."
        champion = judgement.champion_against_popularity
        if champion and verdict(champion, gates.tolerance) == "worse":  # holding would keep a staler loser
            findings.append(note(f"{text} So does the champion."))
        else:
            findings.append(hold(Code.BELOW_POPULARITY, text))
    if (exposure := judgement.exposure) and exposure.challenger - exposure.champion > gates.max_exposure_rise:
        text = (
            f"The new {model} puts {exposure.item!r:.80} in {exposure.challenger:.0%} of its top tens, where the "
            f"champion has {exposure.champion:.0%}, though it is no best seller (`gates.max_exposure_rise`)."
        )
        findings.append(hold(Code.CONCENTRATED, text))
    return findings
