"""The rankers that answer from evidence: a blend, and a plain baseline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.counts.evidence import Counts, Evidence, scanned_items
from sidflow.lib.counts.names import ID
from sidflow.lib.counts.texts import IndexedTexts
from sidflow.lib.kernels import on_each_core
from sidflow.lib.models.baselines.plain import TIER, Baseline
from sidflow.lib.models.blend.combiner import Combiner
from sidflow.lib.models.blend.shortlists import Network, barred_items, chunks, shortlisted
from sidflow.lib.models.common.requests import Ranked, Requests
from sidflow.lib.models.common.selection import best_of
from sidflow.lib.question import Question

WEAKEST_MATCH = 1e-3
OUTVOTING_CLICKS = 3  # recent ones, beyond twice those of the named item
Combiners = dict[Question, Combiner]


def _row_maxima(evidence: Evidence, values: Array) -> Array:
    """(pairs,): the highest of the (pairs,) values in each one's shortlist."""
    lengths = evidence.shortlists.lengths
    highest = np.maximum.reduceat(values.astype(np.float32), evidence.shortlists.starts[lengths > 0])
    return np.asarray(highest.repeat(lengths[lengths > 0]))


def _log_chances(evidence: Evidence, scores: Array) -> Array:
    scores = scores - _row_maxima(evidence, scores)
    rows = evidence.rows
    return np.asarray(scores - np.log(np.bincount(rows, np.exp(scores))[rows]))


def _precedence(evidence: Evidence) -> Array:
    """(pairs,): items that the query names go before the others, but for one that its shoppers clearly prefer."""
    named = evidence.columns["named"]
    clicks = evidence.columns["clicks 4"]
    strongest = _row_maxima(evidence, named)
    outvotes = clicks > 2 * _row_maxima(evidence, clicks * (named > 0)) + OUTVOTING_CLICKS
    outvotes &= (strongest > 0) & (strongest < ID) & (clicks == _row_maxima(evidence, clicks))
    return np.where(outvotes, ID, named)


def _overlooked(evidence: Evidence, is_best: Array) -> Array:
    """(pairs,): the item that most of a query's shoppers choose, where the best-scored one is one that none has.

    In a shop whose queries nearly all match their items' words, the combiner has not met this case.
    """
    columns = evidence.columns
    is_favourite = (columns["clicks 4"] > OUTVOTING_CLICKS) & (columns["click share 4"] > 0.5)
    return np.asarray(is_favourite & (_row_maxima(evidence, columns["clicks inf"] * is_best) == 0))


def _search_scores(evidence: Evidence, scores: Array) -> Array:
    """The best score is the log of how well anything matches, from 0 to 1."""
    columns = evidence.columns
    scores = scores - _row_maxima(evidence, scores)
    named = columns["named"]
    precedence = np.where(_row_maxima(evidence, named) > 0, _precedence(evidence), _overlooked(evidence, scores == 0))
    if precedence.any():
        scores = scores + precedence * (1 + _row_maxima(evidence, np.where(precedence > 0, -scores, 0)))
        scores -= _row_maxima(evidence, scores)
    chosen = columns["clicks inf"] / (columns["clicks inf"] + 1)
    match = np.maximum.reduce([columns["query covered"], chosen, named]).clip(WEAKEST_MATCH, 1)
    return np.asarray(scores + np.log(_row_maxima(evidence, match)))


def _breadth(k: int, candidates: list[Array | None] | None) -> int:
    return max(4 * k, 128, *(len(each) for each in candidates or () if each is not None))


@dataclass
class Blend:
    counts: Counts
    network: Network
    combiners: Combiners
    is_indexed: bool = False  # the network does not scan the catalog

    def combiner_of(self, question: Question) -> Combiner:
        """In a log with no times, the next visit is the next item."""
        return self.combiners[question if question in self.combiners else Question.NEXT_ITEM]

    def _parts(self, requests: Requests) -> Iterator[tuple[Combiner, Array, Requests]]:
        """Each combiner, with its rows and their requests."""
        for question, rows in requests.rows_by_question().items():
            some = requests.take(rows)
            if question not in self.combiners:
                some = replace(some, returning=np.zeros(len(rows), bool))
            combiner = self.combiner_of(question)
            strangers = (some.histories.lengths == 0) & (not combiner.policy.knows_guests)
            plain = Combiner.unfitted(question, combiner.policy.offers_seen) if strangers.any() else combiner
            for each, chosen in (combiner, ~strangers), (plain, strangers):
                if chosen.any():
                    yield each, rows[chosen], some.take(np.flatnonzero(chosen))

    def offers_seen(self, requests: Requests) -> Array:
        """(requests,), by default."""
        offers = np.zeros(len(requests), bool)
        for combiner, rows, _ in self._parts(requests):
            offers[rows] = combiner.policy.offers_seen
        return offers

    def by_counting(self, requests: Requests, k: int) -> Array:
        """(requests, k) items, by the baseline that validation found strongest for each one's question."""
        items = np.full((len(requests), k), -1)
        for question, rows in requests.rows_by_question().items():
            policy = self.combiner_of(question).policy
            found = rank_by_baselines(self.counts, policy.baselines[:1], requests.take(rows), k, policy.offers_seen)
            items[rows] = next(iter(found.values()), -1)
        return items

    def rank(
        self,
        requests: Requests,
        k: int,
        exclude_seen: bool | None = None,
        candidates: list[Array | None] | None = None,
        **_: Any,
    ) -> Ranked:
        """Unless told, seen items are offered to a search, and elsewhere if the log's users come back for them."""
        k = min(k, self.counts.item_count)
        ranked = Ranked.nothing(len(requests), k)

        def answer(job: tuple[Combiner, Array, Requests]) -> None:
            combiner, rows, some = job
            offers_seen = combiner.policy.offers_seen if exclude_seen is None else not exclude_seen
            given = [candidates[row] for row in rows] if candidates else None
            evidence = shortlisted(self.counts, self.network, some, k, offers_seen, given)
            finish = _search_scores if some.searching.any() else _log_chances
            scores = finish(evidence, combiner.scores(evidence.columns))
            ranked.items[rows], ranked.scores[rows] = best_of(evidence.shortlists, scores, k)

        scanned = scanned_items(self.counts.item_count, self.is_indexed)
        for combiner, rows, part in self._parts(requests):
            cut = chunks(part, scanned, _breadth(k, candidates))
            on_each_core(answer, [(combiner, rows[chunk], part.take(chunk)) for chunk in cut])
        return ranked


def rank_by_baselines(
    counts: Counts, baselines: list[Baseline], requests: Requests, k: int, offers_seen: bool
) -> dict[str, Array]:
    """(requests, k) items for each baseline's name. The requests all ask one question."""
    found = {baseline.name: np.full((len(requests), k), -1) for baseline in baselines}
    # A sum's best items may be best by neither of its counts, so each count is read well past k.
    sources = {name: max(100, 2 * k) for baseline in baselines for name in baseline.columns}

    def answer(rows: Array) -> None:
        some = requests.take(rows)
        evidence = counts.evidence(some, sources, barred_items(some, offers_seen))
        for baseline in baselines:
            best = best_of(evidence.shortlists, baseline.log_scores(evidence.columns), k)
            found[baseline.name][rows] = np.where(best.scores > -TIER * len(baseline.tiers), best.items, -1)

    scans_words = requests.searching.any() and not isinstance(counts.texts, IndexedTexts)
    on_each_core(answer, chunks(requests, scanned_items(counts.item_count, not scans_words), _breadth(k, None)))
    return found
