"""Cases whose answers the counts have not seen, with their evidence. They tune the baselines and fit the combiners.

The validation events come first. Where those are few, earlier stretches of the log follow, each with the counts as
they stood before it. A network has learned from those stretches, so it is asked only about the validation events.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.counts.evidence import Counts, Evidence, scanned_items
from sidflow.lib.counts.texts import Texts
from sidflow.lib.evaluation import questions
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.paired import FEWEST_CASES
from sidflow.lib.kernels import on_each_core
from sidflow.lib.models.baselines import plain
from sidflow.lib.models.blend.shortlists import Network, chunks, shortlisted
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.selection import best_of
from sidflow.lib.question import Question

DEPTH = 10
ENOUGH_CASES = 12_000  # whose shortlists hold a wanted item
MOST_ASKED, MOST_SCORES = 30_000, 1_000_000_000  # cases; and pairs of a case and an item
NETWORK_SHARE = 1 / 3  # of those cases, since a second stage only corrects the first
AT_ONCE = 2000
STRETCHES = 10
GUESTS = 0.15  # of the cases, at most, where there are enough others
LEAST_REPEATS = 0.01  # of the wanted items, for seen ones to be offered


@dataclass
class Rehearsal:
    """Of one question. It keeps only the cases whose shortlists hold a wanted item; in the rest, all score nought."""

    question: Question
    offers_seen: bool
    network: Network | None = None
    parts: list[tuple[Cases, Evidence]] = field(default_factory=list)
    asked: int = 0
    kept: int = 0
    validating: int = 0  # the first of those kept, which are of the validation events

    @property
    def is_enough(self) -> bool:
        share = NETWORK_SHARE if self.network else 1
        return self.kept >= share * ENOUGH_CASES or self.asked >= share * MOST_ASKED

    @property
    def users(self) -> Array:
        """(kept,)."""
        return np.concatenate([np.empty(0, int), *(cases.requests.users for cases, _ in self.parts)])

    def add(self, cases: Cases, counts: Counts, scanned: int) -> None:
        """`scanned` is about how many items a request reads."""
        if self.network:
            cases = cases.first(max(AT_ONCE, MOST_SCORES // scanned))
        for start in range(0, len(cases), AT_ONCE):
            if self.is_enough:
                return
            block = cases.take(np.arange(start, min(len(cases), start + AT_ONCE)))

            def ask(rows: Array, block: Cases = block) -> tuple[Cases, Evidence]:
                some = block.take(rows)
                return some, shortlisted(counts, self.network, some.requests, DEPTH, self.offers_seen)

            for part in on_each_core(ask, chunks(block.requests, scanned, 128)):
                self._keep(*part)

    def _keep(self, cases: Cases, evidence: Evidence) -> None:
        rows, items = evidence.shortlists.pairs()
        found = np.bincount(rows, cases.wanted.holds(rows, items), len(cases)) > 0
        self.asked += len(cases)
        self.kept += int(found.sum())
        if found.any():
            self.parts.append((cases.take(np.flatnonzero(found)), evidence.of_requests(found)))

    def baselines(self) -> list[plain.Baseline]:
        """The best setting of each, the strongest first."""
        choices = list(plain.settings(self.question))
        totals = np.zeros(len(choices))
        cases_seen = 0
        if self.kept >= FEWEST_CASES:
            for cases, evidence in self.parts:
                for row, baseline in enumerate(choices):
                    offered = best_of(evidence.shortlists, baseline.log_scores(evidence.columns), DEPTH).items
                    totals[row] += cases.ndcg(offered).sum()
                cases_seen += len(cases)
                if cases_seen >= AT_ONCE:
                    break
        return plain.best_settings(self.question, totals)


def _is_split_by_time(log: Log) -> bool:
    later = log.times[log.held_out]
    earlier = log.times[~log.held_out]
    return log.is_timed and len(later) > 0 and len(earlier) > 0 and later.min() >= earlier.max()


def _stretches(log: Log) -> Iterator[tuple[Log, Array]]:
    """Logs that end with a stretch, and its (events,). The newest is first; the last still has half the log before."""
    yield log, log.held_out
    if not _is_split_by_time(log):
        return
    times = np.sort(log.times[~log.held_out])
    cuts = times[np.linspace(len(times) - 1, len(times) // 2, STRETCHES + 1).astype(int)[1:]]
    log = log.training()
    for cut in np.unique(cuts)[::-1]:
        future = log.times >= cut
        if future.any() and not future.all():
            yield log, future
            log = log.where(~future)


def _mostly_known(cases: Cases) -> Cases:
    """All guests get much the same answer, so a few teach as much as many."""
    guests = (cases.requests.histories.lengths == 0) & ~cases.requests.searching
    allowed = max(FEWEST_CASES, GUESTS * (~guests).sum())
    return cases.take(np.flatnonzero(~guests | (guests.cumsum() <= allowed)))


def comes_back_for_items(log: Log, question: Question) -> bool:
    """Whether seen items should be offered. For the next visit, a repeat within one visit does not count."""
    if question == Question.SEARCH:
        return True
    starts = np.arange(len(log))
    if question == Question.NEXT_VISIT and log.is_timed:
        starts = log.visit_starts
    has_history = starts > log.histories.starts[log.users]
    return bool((log.firsts < starts).sum() > LEAST_REPEATS * has_history.sum())


def rehearse(
    log: Log, texts: Texts, network: Network | None, asked: Collection[Question], is_indexed: bool = False
) -> Iterator[Rehearsal]:
    """`log` has its validation events, which `network` has not learned from.

    Each comes as soon as it is complete, since one may take most of a gigabyte.
    """
    rehearsals = {question: Rehearsal(question, comes_back_for_items(log, question), network) for question in asked}
    scanned = scanned_items(len(texts.items), is_indexed)
    cases_of = questions.after_cut if _is_split_by_time(log) else questions.one_by_one
    for stretch, future in islice(_stretches(log), 1 if network else None):
        cases = cases_of(stretch, future, list(rehearsals))
        if not cases:
            break
        counts = Counts.of(stretch.where(~future), texts, Question.SEARCH in cases)
        for question, each in cases.items():
            rehearsal = rehearsals[question]
            # A network starts at the other end, so that where cases are many, the two stages have different ones.
            ordered = each.take(np.arange(len(each))[::-1]) if network else each
            rehearsal.add(_mostly_known(ordered), counts, scanned)
            if stretch is log:
                rehearsal.validating = rehearsal.kept
            if rehearsal.is_enough:
                yield rehearsals.pop(question)
        if not rehearsals:
            return
    yield from rehearsals.values()
