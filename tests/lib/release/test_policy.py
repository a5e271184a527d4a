"""The release policy, as tables. Nothing here needs Spark, Prefect, torch or a workspace."""

import subprocess
import sys
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.paired import Comparison, compare
from sidflow.lib.models.common.requests import Requests
from sidflow.lib.question import Question
from sidflow.lib.release import damage, days, feeds
from sidflow.lib.release.challengers import (
    AgainstBaseline,
    Answers,
    Exposure,
    Judgement,
    challenger_findings,
    judge,
    verdict,
    wear,
)
from sidflow.lib.release.config import Gates
from sidflow.lib.release.days import DAYS_RECORDED, Day, Score, Span, TopItem, day_findings, latest_days, usual_traffic
from sidflow.lib.release.findings import Code, decide, hold, note, overruled
from sidflow.lib.release.retention import before_last_run, kept_releases
from sidflow.lib.release.tables import Baseline, Tables, table_findings, timing_findings
from sidflow.lib.shop import generate_shop


def reasons(findings):
    return [finding.code for finding in findings if finding.holds]


def test_the_policy_imports_no_service_and_no_torch():
    names = "challengers", "damage", "days", "feeds", "retention", "tables"
    modules = ", ".join(f"sidflow.lib.release.{name}" for name in names)
    script = f"import sys, {modules}; print({{'torch', 'pyspark', 'prefect', 'mlflow'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("codes", "publish", "promotable", "advised"),
    [
        ([], True, True, False),
        (["catalog_loss"], False, True, True),
        (["new_generation", "not_judged"], False, True, True),
        (["day_item", "day_score"], False, True, True),
        (["worse"], False, True, False),
        (["new_generation", "concentrated"], False, True, False),
        (["new_generation", "below_baseline"], False, True, False),
        (["cut_feed", "catalog_loss"], False, True, False),
        (["new_generation", "search_loss"], False, True, False),
        (["moved_ids"], False, False, False),
        (["rolled_back", "invalid_ids"], False, False, False),
        (["earlier_as_of"], False, False, False),
    ],
)
def test_findings_add_up_to_a_decision(codes, publish, promotable, advised):
    findings = [note("a remark"), *(hold(Code(code), "a reason") for code in codes)]
    assert decide(findings) == (publish, promotable, advised)
    assert decide(overruled(findings)).publish


@pytest.mark.parametrize(
    ("new", "changes", "expected"),
    [
        ({}, {}, []),
        ({}, {"moved": 1}, ["moved_ids"]),
        ({"generation": 2}, {"moved": 900}, []),
        ({"items": 850}, {"retired": 150}, ["catalog_loss"]),  # from the peak of 1,100
        ({}, {"retired": 501}, ["catalog_loss"]),
        ({"crowding": 0.51}, {}, ["crowding"]),
        ({"events": 3000}, {}, ["log_loss"]),
    ],
)
def test_tables_are_held_for(new, changes, expected):
    old, changes = Tables(generation=1, items=1000, events=10_000, crowding=0.1), {"moved": 0, "retired": 0} | changes
    baseline = Baseline(catalog_sizes=[1100, 1000], crowding=0.1)
    assert reasons(table_findings(old._replace(**new), old, changes, baseline, Gates())) == expected


@pytest.mark.parametrize(
    ("ending", "is_held"),
    [
        ({"is_open": True}, False),
        ({"is_open": True, "is_broken": True}, True),
        ({"is_open": True, "was_open": True, "is_broken": True, "was_broken": True}, False),  # a daily footer
        ({"is_open": True, "is_shortened": True}, True),
        ({"is_open": True, "was_open": True, "is_shortened": True}, False),  # the stock fell from 10 to 1
        ({"is_open": True, "was_open": True, "is_shortened": True, "lost_rows": 1}, True),
        ({"lost_rows": 80, "share_of_rows": 0.08, "share_of_events": 0.06}, True),
        ({"lost_rows": 150, "share_of_rows": 0.15, "share_of_events": 0.001}, False),  # a clear-out
        ({"lost_rows": 1, "share_of_events": 0.08}, False),  # a best seller has sold out
        ({"lost_rows": 150, "share_of_rows": 0.15}, True),
        ({"lost_rows": 20, "share_of_rows": 0.02}, False),
    ],
)
def test_a_file_is_taken_for_cut_off_when(ending, is_held):
    assert reasons(feeds.ending_findings("items", feeds.Ending("a.csv", **ending), Gates())) == ["cut_feed"] * is_held


ITEMS = generate_shop(items=200, users=1, searches=1).items.to_pydict()
TITLES = ITEMS["title"]
ACCENTED = [f"Café {title}" for title in TITLES]
MISREAD = [title.encode().decode("cp1252") for title in ACCENTED]
NUMBERED = [f"Product {item}" for item in ITEMS["item_id"]]


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (TITLES, [None] * 200, damage.BLANK),
        (TITLES, ["-"] * 30 + TITLES[30:], damage.BLANK),
        (TITLES, [None] * 10 + TITLES[10:], None),
        (TITLES, ["N/A"] * 50 + TITLES[50:], damage.PLACEHOLDER),
        (TITLES, NUMBERED, damage.PLACEHOLDER),
        (TITLES, ITEMS["item_id"], damage.PLACEHOLDER),
        (TITLES, TITLES[1:] + TITLES[:1], damage.MISPLACED),
        (ACCENTED, MISREAD, damage.GARBLED),
        (ACCENTED, [title.replace("é", "?") for title in ACCENTED], damage.GARBLED),
        (TITLES, [title.encode("cp500").decode("cp1251", "ignore") for title in TITLES], damage.UNRELATED),
        (TITLES, ACCENTED, None),
        (TITLES, [f"New! {title.upper()}, for the whole family" for title in TITLES], None),
        (MISREAD, ACCENTED, None),
        (NUMBERED, TITLES, None),
        ([None] * 200, TITLES, None),
    ],
)
def test_spoilt_titles_are_told_from_edited_and_mended_ones(old, new, fault):
    faults = damage.column_faults(pa.array(old, pa.string()), pa.array(new, pa.string()), set(old), is_title=True)
    findings = feeds.column_findings("items", "title", faults, 200, Gates())
    assert [fault in finding.text for finding in findings] == ([True] if fault else [])


def test_categories_may_be_renamed_and_merged_but_not_all_made_one():
    old = pa.array(ITEMS["category"])
    assert not damage.column_faults(old, pa.array([name.split(" > ")[0] for name in ITEMS["category"]]))
    assert damage.column_faults(old, pa.repeat("Other", 200)) == {damage.PLACEHOLDER: 200}


def test_vectors_of_another_model_pass_and_shuffled_or_blank_ones_do_not(rng):
    old = rng.standard_normal((300, 16))
    other = old @ rng.standard_normal((16, 24)) + 5
    found = [feeds.vector_findings(damage.parted_share(old, new), 300) for new in (other, old[::-1], 0 * old)]
    assert list(map(reasons, found)) == [[], ["spoilt_feed"], ["spoilt_feed"]]


@pytest.mark.parametrize(
    ("result", "is_held"),
    [
        (Comparison(500, 0.26, 0.98, 0.02), True),
        (Comparison(500, 0.83, 0.98, 0.02), True),
        (Comparison(500, 0.93, 0.98, 0.01), False),
        (Comparison(60, 0.83, 0.98, 0.12), False),  # chance
        (Comparison(0, 0, 0, 0), False),
    ],
)
def test_a_clear_loss_of_recall_or_of_active_items_is_held(result, is_held):
    findings = feeds.search_findings(result, result, Gates()) + feeds.coverage_findings("items", result, Gates())
    assert reasons(findings) == ["search_loss", "active_loss"] * is_held


def test_a_hit_that_searches_explain_excuses_no_other_item():
    def day(number, *top):
        return days.Day(span=days.Span(day=datetime(2026, 3, number).date()), events=1000, top=days.TopItem(*top))

    earlier = [day(1, "hit", 0.5, 1)]
    assert not days.day_findings(day(2, "hit", 0.6, 0), earlier, {}, Gates())
    assert reasons(days.day_findings(day(2, "other", 0.6, 0), earlier, {}, Gates())) == ["day_item"]


def test_growth_is_allowed_for_up_to_a_doubling():
    assert [feeds.fair_depth(1000, items) for items in (800, 1000, 1250, 2000, 9000)] == [10, 10, 8, 5, 5]


def test_an_earlier_as_of_and_a_rollback_hold_any_release():
    early, late = datetime(2026, 3, 1), datetime(2026, 3, 2)
    assert reasons(timing_findings(early, late, False)) == ["earlier_as_of"]
    assert reasons(timing_findings(late, early, True)) == ["rolled_back"]
    assert not timing_findings(late, late, False) + timing_findings(None, late, False)


def versus(own, rival=0.2, error=0.002, cases=3000):
    return Comparison(cases, own, rival, error)


def against(challenger, champion=None):
    """A clear win on one question hides no loss on another."""
    won = AgainstBaseline(Question.SEARCH, "bm25", versus(0.9))
    return {"against_baselines": [won, AgainstBaseline(Question.NEXT_VISIT, "buy again", challenger, champion)]}


def judged(challenger, champion, best_seller):
    """Each of the cases is another user's, and wants the champion's first item."""
    requests = replace(Requests.of_queries(pa.repeat("x", len(champion))), users=np.arange(len(champion)))
    cases = Cases.of_targets(requests, champion[:, 0])
    answers = Answers(Question.SEARCH, cases, challenger, champion, {"bm25": np.full((len(champion), 1), 1)})
    return judge([answers], np.arange(100), np.array([best_seller]), True, False)


@pytest.mark.parametrize(
    ("figures", "gates", "expected"),
    [
        ({}, {}, []),
        ({"against_champion": versus(0.195)}, {}, []),
        ({"against_champion": versus(0.17)}, {}, ["worse"]),
        ({"against_champion": versus(0.17)}, {"tolerance": 0.2}, []),
        ({"against_champion": versus(0.2, error=0.03)}, {}, ["not_judged"]),
        ({"against_champion": versus(0.2, error=0.03)}, {"unjudged": "promote"}, []),
        ({"against_champion": versus(0.3, cases=49)}, {}, ["not_judged"]),
        ({"against_champion": versus(0, cases=0), "log_too_small": True}, {}, []),
        ({"against_champion": versus(0, cases=0), "log_too_small": True}, {"unjudged": "hold"}, ["not_judged"]),
        (against(versus(0.1)), {}, ["below_baseline"]),
        (against(versus(0.19, error=0.01)), {}, []),
        (against(versus(0.1), versus(0.1)), {}, []),
        ({"exposure": Exposure("x", 0.65, 0.03)}, {}, ["concentrated"]),
        ({"exposure": Exposure("x", 0.65, 0.5)}, {}, []),
    ],
)
def test_a_challenger_is_held_for(figures, gates, expected):
    judgement = Judgement(**against(versus(0.2, 0.05)) | figures)
    assert reasons(challenger_findings("retriever", judgement, Gates(**gates))) == expected


def verdict_on(own, rival):
    return verdict(compare(own, rival, np.arange(len(own))), 0.05)


def test_the_paired_test_tells_worse_from_no_worse_from_unknown(rng):
    champion = (rng.random(4000) < 0.5).astype(float)
    assert verdict_on(champion * (rng.random(4000) < 0.99), champion) == "no worse"
    assert verdict_on(champion * (rng.random(4000) < 0.85), champion) == "worse"
    assert verdict_on(champion[:100][::-1], champion[:100]) == "not judged"
    assert verdict_on(champion[:10], champion[:10]) == "not judged"


@pytest.mark.parametrize("users", [10, 100, 1000])
def test_a_challenger_that_is_15_percent_worse_seldom_passes_however_few_the_cases(users, rng):
    """Each user suits one side better, so that the cases are not independent."""
    passes = {0.85: 0, 1.0: 0}
    for quality in list(passes) * 200:
        groups = np.repeat(np.arange(users), 20)
        leaning = 1 + rng.uniform(-0.5, 0.5, users)[groups]
        champion, challenger = rng.random(len(groups)) < 0.2, rng.random(len(groups)) < 0.2 * quality * leaning
        passes[quality] += verdict(compare(challenger * 1.0, champion * 1.0, groups), 0.05) == "no worse"
    assert passes[0.85] <= 20
    assert users < 1000 or passes[1.0] >= 180


def test_small_losses_that_add_up_call_for_a_start_from_nothing_and_noise_does_not():
    assert wear(0.02, versus(0.196), 0.05) == (pytest.approx(0.04), False)
    assert wear(0.04, versus(0.196), 0.05)[1] and not wear(0.04, versus(0.196, error=0.01), 0.05)[1]
    assert wear(0.04, versus(0.22), 0.05) == (0, False)


def test_an_item_may_enter_every_top_ten_only_as_a_best_seller(rng):
    champion = np.array([rng.permutation(np.arange(1, 100))[:10] for _ in range(200)])
    challenger = champion.copy()
    challenger[:, 9] = 0
    assert reasons(challenger_findings("encoder", judged(challenger, champion, 5), Gates())) == ["concentrated"]
    assert not reasons(challenger_findings("encoder", judged(challenger, champion, 0), Gates()))


def test_the_one_answer_that_all_guests_get_may_change(rng):
    champion = np.array([rng.permutation(np.arange(1, 100))[:10] for _ in range(200)])
    champion[:100] = champion[0]
    challenger = champion.copy()
    challenger[:100, 9] = 0
    assert judged(challenger, champion, 5).exposure.challenger < 0.02


def day(number, events=1000, share=0.03, named=0.0, score=0.3, cases=800, **more):
    return Day(
        span=Span(day=date(2026, 3, 1) + timedelta(number)),
        events=events,
        usual_events=1000,
        top=TopItem("x", share, named),
        scores={"retriever": Score(score, 0.01, cases, True)},
        **more,
    )


@pytest.mark.parametrize(
    ("today", "yesterday", "expected"),
    [
        ({}, {}, []),
        ({"events": 100}, {}, ["day_traffic"]),
        ({"share": 0.5}, {}, ["day_item"]),
        ({"score": 0.02}, {}, ["day_score"]),
        ({"score": 0.1, "cases": 20}, {}, []),  # chance
        ({"share": 0.2}, {}, []),  # a hit
        ({"share": 0.5, "named": 0.9, "events": 2000}, {}, []),  # a launch that shoppers search for
        ({"share": 0.33}, {"share": 0.24}, []),  # a hit that grows
        ({"events": 3000, "score": 0.11}, {}, []),  # a sale
        ({"share": 0.5, "score": 0.1}, {"share": 0.5, "score": 0.1, "promoted": True}, []),
    ],
)
def test_a_day_is_suspect_for(today, yesterday, expected):
    earlier = [*map(day, range(5)), day(5, **yesterday)]
    assert reasons(day_findings(day(6, **today), earlier, {}, Gates())) == expected


def test_a_first_day_is_compared_with_the_score_at_the_gate_and_a_promoted_one_with_nothing():
    assert reasons(day_findings(day(0, score=0.02), [], {"retriever": 0.3}, Gates())) == ["day_score"]
    assert not day_findings(day(0, share=0.9), [day(0, promoted=True)], {}, Gates())


def test_a_day_that_is_checked_again_keeps_the_score_from_before_it_was_learned():
    again = day(3).but(scores={"retriever": Score(0.9, 0.01, 800, False)})
    days = latest_days([day(3, promoted=True), day(4)], again)
    assert [(each.scores["retriever"].value, each.promoted) for each in days] == [(0.3, True), (0.3, False)]
    assert len(latest_days(list(map(day, range(DAYS_RECORDED))), day(99))) == DAYS_RECORDED


def test_traffic_that_ebbs_over_weeks_counts_and_a_spike_or_a_quiet_weekday_does_not():
    ebbing = 1000 * 0.95 ** np.arange(29)[::-1]
    assert ebbing[0] < 0.4 * usual_traffic(ebbing[1:])
    assert usual_traffic(np.array([9000, 4000] + [500] * 26)) == 500
    assert usual_traffic(np.array(([900] * 6 + [200]) * 4)) == 200


def test_rollback_and_pruning_go_by_runs():
    runs = dict(enumerate("aaabbcdd", 1))
    assert before_last_run([1, 2, 3, 4, 5], runs) == [1, 2, 3]
    assert before_last_run([1, 2, 3], runs) == []
    generations = {number: 1 + (number > 2) for number in runs}
    assert kept_releases([1, 2, 3, 4, 5], runs, generations, [], 2) == {3, 5, 6, 7, 8}
    assert kept_releases([1, 2, 3, 7, 8], runs, generations, [1], 1) == {2, 3, 7, 8}
