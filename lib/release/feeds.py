"""Findings about a new catalog, users file or set of vectors, against those of the published release."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from sidflow.lib.evaluation.paired import FEWEST_CASES, Comparison
from sidflow.lib.release.challengers import DEPTH, verdict
from sidflow.lib.release.config import Gates
from sidflow.lib.release.findings import Code, Finding, hold

Subject = Literal["items", "users"]
FEWEST_ROWS = 5  # fewer are edits, however small the table
MOST_PARTED = 0.25  # shuffling parts half of all neighbours, and another model of the same items parts few
_FEEDS = {"items": "catalog", "users": "users file"}


class Ending(NamedTuple):
    """How a file ends, beside the published one."""

    source: str
    is_open: bool = False  # it has no final line break
    was_open: bool = False
    is_broken: bool = False  # its last line is no row
    was_broken: bool = False
    is_shortened: bool = False  # a value of its last row is just the start of the published one
    lost_rows: int = 0  # that followed its last row in the published file, if all of them are gone
    share_of_rows: float = 0
    share_of_events: float | None = None  # of the recent ones, that name the lost rows; None with too few events


def _stops_in_mid_line(ending: Ending) -> bool:
    # Many writers leave out the final line break, and some add a footer every day, so neither is proof alone.
    if not ending.is_open:
        return False
    if ending.is_broken and not ending.was_broken:
        return True
    return ending.is_shortened and (ending.lost_rows > 0 or not ending.was_open)


def ending_findings(subject: Subject, ending: Ending, gates: Gates) -> list[Finding]:
    lost = f"the {ending.lost_rows:,} {subject} that followed in the published file are gone"
    if _stops_in_mid_line(ending):
        text = f"{ending.source} is cut off in mid-line" + (f": {lost}." if ending.lost_rows else ".")
        return [hold(Code.CUT_FEED, text)]
    if ending.lost_rows < FEWEST_ROWS:
        return []
    text = f"{ending.source} seems cut off: {lost}"
    if ending.share_of_events is None:
        if ending.share_of_rows > gates.max_feed_loss:
            return [hold(Code.CUT_FEED, f"{text} (`gates.max_feed_loss`).")]
    elif ending.share_of_events > gates.max_feed_loss / 2:  # their place in the file is evidence too
        text += f", though {ending.share_of_events:.0%} of recent events name them (`gates.max_feed_loss`)."
        return [hold(Code.CUT_FEED, text)]
    return []


def column_findings(subject: Subject, column: str, faults: Mapping[str, int], rows: int, gates: Gates) -> list[Finding]:
    """`faults` counts the column's spoilt values by kind, among `rows` rows that both tables have."""
    spoilt = sum(faults.values())
    if spoilt < min(FEWEST_ROWS, rows) or spoilt <= gates.max_feed_loss * rows:
        return []
    text = (
        f"In the {_FEEDS[subject]}, the column {column!r:.80} {max(faults, key=faults.__getitem__)} "
        f"for {spoilt / rows:.0%} of the {subject} (`gates.max_feed_loss`)."
    )
    return [hold(Code.SPOILT_FEED, text)]


def vector_findings(parted: float, rows: int) -> list[Finding]:
    """`parted` is the share of `rows` items that are no longer near their nearest neighbour."""
    if rows < FEWEST_CASES or parted <= MOST_PARTED:
        return []
    text = f"The vectors part {parted:.0%} of the items from their nearest neighbour: are they blank, or out of order?"
    return [hold(Code.SPOILT_FEED, text)]


def coverage_findings(subject: Subject, covered: Comparison, gates: Gates) -> list[Finding]:
    """`covered` has the shares of recent events whose item, or user, is in the new table and in the published one."""
    if verdict(covered, gates.max_feed_loss) != "worse":
        return []
    text = (
        f"The {_FEEDS[subject]} lacks {subject} that are still active: it covers {covered.own:.0%} of recent events, "
        f"where the published one covers {covered.rival:.0%} (`gates.max_feed_loss`)."
    )
    return [hold(Code.ACTIVE_LOSS, text)]


def fair_depth(published_items: int, items: int) -> int:
    """The published release's depth that matches the draft's top ten.

    New items take places in the answers, though nobody could choose them yet. Growth past a doubling earns no more.
    """
    return round(DEPTH * min(1, max(0.5, published_items / items)))


def search_findings(recall: Comparison, fair: Comparison, gates: Gates) -> list[Finding]:
    """`recall` is that of the draft and of the published release, and `fair` has the latter's at `fair_depth`."""
    if verdict(fair, gates.max_feed_loss) != "worse":
        return []
    text = (
        f"With this catalog, Recall@10 on {recall.cases:,} recent searches falls from {recall.rival:.2f} "
        f"to {recall.own:.2f} (`gates.max_feed_loss`)."
    )
    return [hold(Code.SEARCH_LOSS, text)]
