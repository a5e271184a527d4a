"""A blend is at least as good as counting, whatever its network, and follows what the log's shoppers do."""

import numpy as np
import pyarrow as pa
import pytest

from planted import timed_log
from sidflow.lib.counts.evidence import Counts
from sidflow.lib.counts.texts import Texts
from sidflow.lib.evaluation.questions import after_cut, in_visits
from sidflow.lib.models.blend.combiner import Combiner
from sidflow.lib.models.blend.fit import fit_combiners
from sidflow.lib.models.blend.ranker import Blend, rank_by_baselines
from sidflow.lib.models.common.requests import Opinion, Requests
from sidflow.lib.question import Question
from sidflow.lib.training.loop import seeded

ITEMS, USERS, CUT = 300, 400, 90
IDS = pa.array([f"i{n}" for n in range(ITEMS)])
VISIT = Question.NEXT_VISIT


def noise(requests, count, _):
    rng = np.random.default_rng(0)
    proposals = rng.integers(ITEMS, size=(len(requests), count))
    return Opinion(proposals, lambda rows, _: {"network": rng.normal(-6, 3, len(rows)).astype(np.float32)})


def shop(basket, rng):
    """Each user has six visits in a hundred days. The last ten days are the future."""
    rows = [
        (user, item, day, None)
        for user in range(USERS)
        for day in np.sort(100 * rng.random(6))
        for item in basket(user, day)
    ]
    log = timed_log(rows, IDS, validation_from=80)
    future = log.times >= 20_000 + CUT
    past, texts = log.where(~future), Texts.of(IDS)
    blend = Blend(Counts.of(past, texts), noise, fit_combiners(past, texts, noise, [VISIT], seeded(0)))
    return blend, after_cut(log, future, [VISIT])[VISIT]


def against_baselines(blend, cases):
    policy = blend.combiners[VISIT].policy
    offered = rank_by_baselines(blend.counts, policy.baselines, cases.requests, 10, policy.offers_seen)
    offered["blend"] = blend.rank(cases.requests, 10).items
    return {name: cases.ndcg(items).mean() for name, items in offered.items()}


def test_where_shoppers_come_back_for_their_favourites_it_offers_those(rng):
    favourites = rng.integers(ITEMS, size=(USERS, 8))
    blend, cases = shop(lambda user, _: rng.choice(favourites[user], 4), rng)
    scores, policy = against_baselines(blend, cases), blend.combiners[VISIT].policy
    assert policy.offers_seen and policy.baselines[0].name == "buy again"
    assert scores["blend"] > 0.95 * scores["buy again"] > 5 * scores["trending"]
    others = blend.rank(cases.requests, 10, exclude_seen=True).items
    assert not cases.requests.histories.holds(np.repeat(np.arange(len(cases)), 10), others.ravel()).any()


def test_where_nobody_buys_twice_it_offers_what_is_trending_and_new_to_them(rng):
    bought = [set() for _ in range(USERS)]

    def basket(user, day):
        items = {int(day + rng.integers(30)) for _ in range(3)} - bought[user]
        bought[user] |= items
        return items

    blend, cases = shop(basket, rng)
    scores = against_baselines(blend, cases)
    assert not blend.combiners[VISIT].policy.offers_seen and scores["blend"] > 0.9 * max(scores.values()) > 0.1
    assert (blend.rank(cases.requests, 10).items >= CUT - 10).mean() > 0.9


def test_a_model_gets_the_same_combiner_whether_or_not_another_fitted_the_first_stage(rng):
    rows = [(user, user // 4 + rng.integers(9), 100 * rng.random(), None) for user in range(USERS) for _ in range(8)]
    log, texts, known = timed_log(sorted(rows), IDS, validation_from=80), Texts.of(IDS), {}
    fit_combiners(log, texts, noise, [Question.NEXT_ITEM, VISIT], seeded(1), first_stages=known)
    shared = fit_combiners(log, texts, noise, [VISIT], seeded(0), first_stages=known)[VISIT]
    alone = fit_combiners(log, texts, noise, [VISIT], seeded(0))[VISIT]
    assert shared.weights[0] is known[VISIT].combiner.weights[0] and shared.policy == alone.policy
    np.testing.assert_array_equal(shared.weights[1]["first"], alone.weights[1]["first"])


def test_an_item_with_no_events_gets_no_head_start_where_such_items_never_sell(rng):
    blend, cases = shop(lambda *_: rng.integers(200, size=4), rng)
    assert (blend.rank(cases.requests, 10).items >= 200).mean() < 0.01


@pytest.mark.parametrize("cases_of", [after_cut, in_visits])
def test_a_next_visit_is_a_set_and_its_request_has_none_of_it(cases_of):
    log = timed_log([(0, 1, 0, None), (0, 2, 5, None), (0, 3, 5, None), (0, 2, 5.001, None)], IDS)
    cases = cases_of(log, log.times > 20_001, [VISIT, Question.NEXT_ITEM])
    assert (cases[VISIT].requests.histories[0].tolist(), cases[VISIT].wanted[0].tolist()) == ([1], [2, 3])
    assert cases[VISIT].ndcg(np.array([[3, 2]])) == pytest.approx([1]) and len(cases[Question.NEXT_ITEM]) >= 2


def test_a_title_finds_its_item_first_unless_those_who_type_it_choose_another():
    titles = ["Battle 3", "Battle 3 Limited Edition", "Battle 3 Guide", "Racer", "Racer Deluxe"]
    texts = Texts(pa.table({"item_id": IDS[:5], "title": titles}))
    rows = [(user, 1 + user // 16, 0, "battle 3") for user in range(20)] + [(0, 4, 0, "racer"), (1, 4, 0, "racer")]
    counts = Counts.of(timed_log(rows + [(user, 1, 0, "i0") for user in range(20)], IDS[:5]), texts)
    blend = Blend(counts, None, {Question.SEARCH: Combiner.unfitted(Question.SEARCH, True)})
    found = blend.rank(Requests.of_queries(pa.array(["battle 3", "racer", "i0"])), 2).items
    assert found.tolist() == [[1, 0], [3, 4], [0, 1]]
