"""Fit a combiner for each question, and make sure that it is no worse than counting."""

from collections.abc import Collection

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
from sidflow.lib.models.common.requests import Question
from sidflow.lib.models.common.selection import best_of

CHECKING = 0.15  # of the users, whose cases stop the training and choose the lean
LEANS = 0, 0.03, 0.1, 0.3, 1
UNREAD = {"named"}  # it overrules the combiner
SECOND_STAGE = {COUNTS: 0.6, "network": 0.3, "generator": 0.1, "encoder": 3.0}  # where its training starts


def _least_lean(combiner: Combiner, rehearsal: Rehearsal, checking: Array, users: Array) -> float:
    """The least of LEANS with which the checking cases score within a standard error of the strongest baseline."""
    scores: list[list[Array]] = [[] for _ in LEANS]
    ends = np.cumsum([len(cases) for cases, _ in rehearsal.parts])
    for (cases, evidence), chosen in zip(rehearsal.parts, np.split(checking, ends[:-1]), strict=True):
        if not chosen.any():
            continue
        cases, evidence = cases.take(np.flatnonzero(chosen)), evidence.of_requests(chosen)
        own = combiner.own_scores(evidence.columns) if evidence.from_network else evidence.columns[COUNTS]
        for lean, found in zip(LEANS, scores, strict=True):
            mixed = leaning(own, combiner.policy.baselines[0], lean, evidence.columns)
            found.append(cases.ndcg(best_of(evidence.shortlists, mixed, DEPTH).items))
    *others, plain = (np.concatenate([np.empty(0), *found]) for found in scores)
    for lean, own in zip(LEANS, others, strict=False):
        result = compare(own, plain, users[checking])
        if result.gain + result.error >= 0:
            return lean
    return LEANS[-1]


def fit_combiner(rehearsal: Rehearsal, rng: np.random.Generator) -> Combiner:
    combiner, parts = Combiner.unfitted(rehearsal.question, rehearsal.offers_seen), rehearsal.parts
    policy = combiner.policy
    if rehearsal.kept < FEWEST_CASES:
        return combiner
    policy.baselines = rehearsal.baselines()
    users = np.concatenate([cases.requests.users for cases, _ in parts])
    lengths = np.concatenate([cases.requests.histories.lengths for cases, _ in parts])
    policy.knows_guests = bool((lengths == 0).sum() >= FEWEST_CASES / 2)
    checking = uniform(combined(users)) < CHECKING
    if not checking.any() or checking.mean() > 0.5:  # a few users have most of the cases
        checking = uniform(combined(np.arange(len(users)))) < CHECKING

    from_network = parts[0][1].from_network
    names = [name for name in parts[0][1].columns if name not in (*UNREAD, *from_network)]
    start = {name: weight for name, weight in policy.stages[0].linear.items() if name in names}
    some = [thinned(cases, own, policy.baselines[0].log_scores(own.columns), rng) for cases, own in parts]
    first, first_weights = fit_stage(some, names, start, checking, rng)
    for _, evidence in parts:
        evidence.columns[COUNTS] = stage_scores(first, first_weights, evidence.columns)

    with_network = [part for part in parts if part[1].from_network]  # they are the first
    count = sum(len(cases) for cases, _ in with_network)
    second, second_weights = Stage(linear=SECOND_STAGE), dict[str, Array]()
    if count >= FEWEST_CASES:
        start = {name: weight for name, weight in SECOND_STAGE.items() if name in (COUNTS, *from_network)}
        some = [thinned(cases, own, stage_scores(second, {}, own.columns), rng) for cases, own in with_network]
        second, second_weights = fit_stage(some, [*names, *from_network], start, checking[:count], rng)
    policy.stages, combiner.weights = [first, second], [first_weights, second_weights]
    policy.lean = _least_lean(combiner, rehearsal, checking, users)
    return combiner


def fit_combiners(
    log: Log,
    texts: Texts,
    network: Network,
    asked: Collection[Question],
    rng: np.random.Generator,
    is_indexed: bool = False,
) -> Combiners:
    """The arguments are those of `rehearse`."""
    combiners = {}
    for rehearsal in rehearse(log, texts, network, asked, is_indexed):
        is_needless = rehearsal.question == Question.NEXT_VISIT and not log.is_timed and Question.NEXT_ITEM in asked
        if not is_needless:
            combiners[rehearsal.question] = fit_combiner(rehearsal, rng)
        rehearsal.parts.clear()
    return combiners
