"""Fit a combiner for each question, and make sure that it is no worse than counting."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.counts.texts import Texts
from sidflow.lib.digests import combined, uniform
from sidflow.lib.evaluation.paired import FEWEST_CASES, compare
from sidflow.lib.models.blend.combiner import COUNTS, Combiner, Stage, leaning, stage_scores
from sidflow.lib.models.blend.ranker import Combiners
from sidflow.lib.models.blend.rehearsal import DEPTH, Rehearsal, rehearse
from sidflow.lib.models.blend.shortlists import Network
from sidflow.lib.models.blend.stages import fit_stage, thinned
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.selection import best_of
from sidflow.lib.question import Question

CHECKING = 0.15  # of the users, whose cases stop the training and choose the lean
LEANS = 0, 0.03, 0.1, 0.3, 1
UNREAD = {"named"}  # it overrules the combiner
SECOND_STAGE = {COUNTS: 0.6, "network": 0.3, "generator": 0.1, "encoder": 3.0}  # where its training starts


class Checks(NamedTuple):
    scores: Array  # (LEANS, cases): NDCG
    users: Array  # (cases,)


class FirstStage(NamedTuple):
    """It reads the counts alone, so it serves every model of one log."""

    combiner: Combiner  # of that one stage
    checks: Checks  # on the earlier stretches, where no network can be asked
    cases: int


def _checking(users: Array) -> Array:
    checking = uniform(combined(users)) < CHECKING
    if not checking.any() or checking.mean() > 0.5:  # a few users have most of the cases
        checking = uniform(combined(np.arange(len(users)))) < CHECKING
    return np.asarray(checking)


def _checks(combiner: Combiner, rehearsal: Rehearsal, checking: Array) -> Checks:
    scores = [np.empty((len(LEANS), 0))]
    start = 0
    for cases, evidence in rehearsal.parts:
        chosen = checking[start : start + len(cases)]
        start = start + len(cases)
        if not chosen.any():
            continue
        cases = cases.take(np.flatnonzero(chosen))
        evidence = evidence.of_requests(chosen)
        own = combiner.own_scores(evidence.columns)
        mixtures = (leaning(own, combiner.policy.baselines[0], lean, evidence.columns) for lean in LEANS)
        scores.append(np.array([cases.ndcg(best_of(evidence.shortlists, each, DEPTH).items) for each in mixtures]))
    return Checks(np.hstack(scores), rehearsal.users[checking])


def _least_lean(*checks: Checks) -> float:
    """The least of LEANS with which the checking cases score within a standard error of the strongest baseline."""
    *others, plain = np.hstack([each.scores for each in checks])
    users = np.concatenate([each.users for each in checks])
    for lean, own in zip(LEANS, others, strict=False):
        result = compare(own, plain, users)
        if result.gain + result.error >= 0:
            return lean
    return LEANS[-1]


def _inputs(rehearsal: Rehearsal) -> list[str]:
    return [name for name in rehearsal.parts[0][1].columns if name not in (*UNREAD, COUNTS)]


def _first_stage(rehearsal: Rehearsal) -> FirstStage:
    rng = np.random.default_rng(0)  # so that it is the same, whichever model needs it first
    combiner = Combiner.unfitted(rehearsal.question, rehearsal.offers_seen)
    parts = rehearsal.parts
    policy = combiner.policy
    checking = _checking(rehearsal.users)
    start = {name: weight for name, weight in policy.stages[0].linear.items() if name not in SECOND_STAGE}
    policy.stages = [Stage(linear=start)]
    policy.baselines = rehearsal.baselines()
    if rehearsal.kept >= FEWEST_CASES:
        guests = sum(int((cases.requests.histories.lengths == 0).sum()) for cases, _ in parts)
        policy.knows_guests = guests >= FEWEST_CASES / 2
        some = [thinned(cases, own, policy.baselines[0].log_scores(own.columns), rng) for cases, own in parts]
        policy.stages[0], combiner.weights[0] = fit_stage(some, _inputs(rehearsal), start, checking, rng)
    is_earlier = np.arange(rehearsal.kept) >= rehearsal.validating
    return FirstStage(combiner, _checks(combiner, rehearsal, checking & is_earlier), rehearsal.kept)


def _with_network(first: FirstStage, rehearsal: Rehearsal, rng: np.random.Generator) -> Combiner:
    if max(first.cases, rehearsal.kept) < FEWEST_CASES:
        return Combiner.unfitted(rehearsal.question, rehearsal.offers_seen)
    second = Stage(linear=SECOND_STAGE)
    weights = dict[str, Array]()
    checking = _checking(rehearsal.users)
    if rehearsal.kept >= FEWEST_CASES:
        some = []
        for cases, own in rehearsal.parts:
            own.columns[COUNTS] = first.combiner.own_scores(own.columns)
            some.append(thinned(cases, own, stage_scores(second, {}, own.columns), rng))
        start = {name: weight for name, weight in SECOND_STAGE.items() if name in own.columns}
        second, weights = fit_stage(some, _inputs(rehearsal), start, checking, rng)
    policy = first.combiner.policy.model_copy(update={"stages": [*first.combiner.policy.stages, second]})
    combiner = Combiner(policy, [*first.combiner.weights, weights])
    policy.lean = _least_lean(_checks(combiner, rehearsal, checking), first.checks)
    return combiner


def fit_combiners(
    log: Log,
    texts: Texts,
    network: Network,
    asked: Collection[Question],
    rng: np.random.Generator,
    is_indexed: bool = False,
    first_stages: dict[Question, FirstStage] | None = None,
) -> Combiners:
    """`first_stages` are those that other models of this log have fitted; it adds any that they lack.

    The other arguments are those of `rehearse`.
    """
    if not log.is_timed and Question.NEXT_ITEM in asked:  # with no times, the next visit is the next item
        asked = [question for question in asked if question != Question.NEXT_VISIT]
    known = {} if first_stages is None else first_stages
    if lacking := [question for question in asked if question not in known]:
        for rehearsal in rehearse(log, texts, None, lacking, is_indexed):
            known[rehearsal.question] = _first_stage(rehearsal)
            rehearsal.parts.clear()
    combiners = {}
    for rehearsal in rehearse(log, texts, network, asked, is_indexed):
        combiners[rehearsal.question] = _with_network(known[rehearsal.question], rehearsal, rng)
        rehearsal.parts.clear()
    return combiners
