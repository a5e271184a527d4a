"""Findings about a day's events, from its figures and those of the days before it."""

from collections.abc import Mapping, Sequence
from datetime import date
from statistics import median
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.release.config import Gates
from sidflow.lib.release.findings import Code, Finding, hold, note

FEWEST_EVENTS = 100  # for any figure of a day to count
USUAL_DAYS = 7
DAYS_RECORDED = 60
GROWTH = 1.5  # times the largest share of recent days, up to which a hit is taken to be growing
NAMED = 0.5  # share of an item's events after a search that names it, from which it is taken to be a hit
SURE = 4  # standard errors; every champion is tested every day


class Span(BaseModel, frozen=True):
    """A day in UTC; or where events have no times, the rows that were added to a file."""

    day: date | None = None
    source: str | None = None
    content: str | None = None  # the digest of that file
    first_row: int = 0

    def __str__(self) -> str:
        return str(self.day) if self.day else f"the new rows of {self.source}"


class Score(NamedTuple):
    """A champion's NDCG@10."""

    value: float
    error: float
    cases: int
    fresh: bool  # all the events are later than its training
    baseline: float | None = None  # on the same cases: of the plain baseline that was strongest on its validation


class TopItem(NamedTuple):
    item: str
    share: float  # of the day's events, counting a limited number for each user
    named: float  # share of its events that follow a search for a word of its text


class Day(BaseModel, frozen=True):
    span: Span
    events: int
    usual_events: float | None = None  # in the same hours of other days
    top: TopItem | None = None
    scores: dict[str, Score] = {}
    promoted: bool = False  # it was suspect, and the user has said that it is real

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def latest_days(days: Sequence[Day], new: Day) -> list[Day]:
    """The record of days with one more, oldest first. It keeps only fresh scores, those of an earlier check too."""
    before = next((day for day in days if day.span == new.span), new)
    scores = {name: score for day in (before, new) for name, score in day.scores.items() if score.fresh}
    days = [*(day for day in days if day.span != new.span), new.but(scores=scores, promoted=before.promoted)]
    return sorted(days, key=lambda day: day.span.day or date.max)[-DAYS_RECORDED:]


def _score_text(name: str, score: Score) -> str:
    return f"{name} {score.value:.3f}" + ("" if score.baseline is None else f" (counting {score.baseline:.3f})")


def day_notes(days: Sequence[Day]) -> list[Finding]:
    """The champions' scores on the latest of these days that has any."""
    for day in reversed(days):
        if scores := [_score_text(name, score) for name, score in day.scores.items() if score.fresh]:
            return [note(f"On {day.span}, before learning from it, the champions had NDCG@10 of: {', '.join(scores)}.")]
    return []


def usual_traffic(earlier: Array) -> float:
    """The events to expect on a day, from the (days,) counts of those before it, the latest first.

    It is the median day of the best week, so that traffic which ebbs counts and a spike does not; or less, where
    that day of the week is always quiet.
    """
    earlier = np.trim_zeros(earlier, "b")
    if not len(earlier):
        return 0
    usual = max(float(np.median(earlier[at : at + 7])) for at in range(0, max(1, len(earlier) - 6), 7))
    same_weekday = np.sort(earlier[6::7])
    if len(same_weekday):
        usual = min(usual, float(same_weekday[-2 if len(same_weekday) > 2 else -1]))
    return usual


def _traffic_finding(day: Day, gates: Gates) -> Finding | None:
    usual = day.usual_events or 0
    if usual < FEWEST_EVENTS or day.events >= (1 - gates.max_traffic_loss) * usual:
        return None
    text = f"Traffic fell from {usual:,.0f} events a day to {day.events:,} on {day.span} (`gates.max_traffic_loss`)."
    return hold(Code.DAY_TRAFFIC, text)


def _item_finding(day: Day, earlier: Sequence[Day], gates: Gates) -> Finding | None:
    if day.top is None or day.top.named >= NAMED:
        return None
    # A hit that searches explained makes room for itself, and for no other item.
    tops = [each.top for each in earlier[-USUAL_DAYS:] if each.top]
    usual = max((top.share for top in tops if top.item == day.top.item or top.named < NAMED), default=0)
    if day.top.share <= max(gates.max_item_share, GROWTH * usual):
        return None
    return hold(
        Code.DAY_ITEM,
        f"The item {day.top.item!r:.80} has {day.top.share:.0%} of the events of {day.span}, where up to {usual:.0%} "
        "would be usual, and searches do not explain it (`gates.max_item_share`).",
    )


def _score_finding(day: Day, model: str, usual: float, gates: Gates) -> Finding | None:
    score = day.scores[model]
    # A sale adds events that no champion foresaw, but takes none away from those that it does.
    added = max(1, day.events / day.usual_events) if day.usual_events else 1
    error = max(score.error, np.sqrt(usual * (1 - usual) / 2 / score.cases))  # a low score understates its own
    if score.value * added >= (1 - gates.max_score_loss) * usual or usual - score.value < SURE * error:
        return None
    return hold(
        Code.DAY_SCORE,
        f"The {model} champion's NDCG@10 fell from a usual {usual:.3f} to {score.value:.3f} on {day.span} "
        "(`gates.max_score_loss`).",
    )


def day_findings(day: Day, earlier: Sequence[Day], judged: Mapping[str, float], gates: Gates) -> list[Finding]:
    """Why a day is suspect. `earlier` are sound days, oldest first; `judged` has each champion's score at its gate."""
    if any(each.promoted and each.span == day.span for each in earlier):
        return []
    earlier = [each for each in earlier if each.span != day.span]
    promoted = [place for place, each in enumerate(earlier) if each.promoted]
    if promoted:  # what the user has accepted is the usual from then on
        earlier = earlier[promoted[-1] :]
    findings = [_traffic_finding(day, gates), _item_finding(day, earlier, gates)]
    for model in day.scores:
        before = [each.scores[model].value for each in earlier if model in each.scores]
        usual = median(before[-USUAL_DAYS:]) if before else judged.get(model, 0)
        findings.append(_score_finding(day, model, usual, gates))
    return [finding for finding in findings if finding]
