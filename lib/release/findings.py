"""Findings, and the decision that they add up to."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from pydantic import BaseModel


class Code(StrEnum):
    NOTE = "note"
    # Broken promises
    INVALID_IDS = "invalid_ids"
    MOVED_IDS = "moved_ids"
    EARLIER_AS_OF = "earlier_as_of"
    # Faults of a model
    WORSE = "worse"
    BELOW_BASELINE = "below_baseline"
    CONCENTRATED = "concentrated"
    UNTRAINABLE = "untrainable"
    # Faults of a feed
    CUT_FEED = "cut_feed"
    SPOILT_FEED = "spoilt_feed"
    ACTIVE_LOSS = "active_loss"
    SEARCH_LOSS = "search_loss"
    OWN_SUITE = "own_suite"
    # Changes that the user may have meant
    NOT_JUDGED = "not_judged"
    NEW_GENERATION = "new_generation"
    ROLLED_BACK = "rolled_back"
    INPUT = "input"
    CROWDING = "crowding"
    CATALOG_LOSS = "catalog_loss"
    LOG_LOSS = "log_loss"
    DAY_TRAFFIC = "day_traffic"
    DAY_ITEM = "day_item"
    DAY_SCORE = "day_score"


BROKEN_PROMISES = {Code.INVALID_IDS, Code.MOVED_IDS, Code.EARLIER_AS_OF}
MODEL_FAULTS = {Code.WORSE, Code.BELOW_BASELINE, Code.CONCENTRATED, Code.UNTRAINABLE}
FEED_FAULTS = {Code.CUT_FEED, Code.SPOILT_FEED, Code.ACTIVE_LOSS, Code.SEARCH_LOSS, Code.OWN_SUITE}


class Finding(BaseModel, frozen=True):
    code: Code
    text: str
    holds: bool


class Decision(NamedTuple):
    publish: bool
    promotable: bool  # the user may overrule the findings
    advise_promotion: bool  # and may well want to


def note(text: str) -> Finding:
    return Finding(code=Code.NOTE, text=text, holds=False)


def hold(code: Code, text: str) -> Finding:
    return Finding(code=code, text=text, holds=True)


def decide(findings: Iterable[Finding]) -> Decision:
    """What becomes of a release with these findings."""
    reasons = {finding.code for finding in findings if finding.holds}
    promotable = not reasons & BROKEN_PROMISES
    return Decision(
        not reasons, promotable, bool(reasons) and promotable and not reasons & (MODEL_FAULTS | FEED_FAULTS)
    )


def overruled(findings: Iterable[Finding]) -> list[Finding]:
    """The findings of a release that the user has promoted."""
    return [
        Finding(code=each.code, text=f"Promoted despite this: {each.text}", holds=False) if each.holds else each
        for each in findings
    ]
