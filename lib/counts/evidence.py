"""All the counts together: a shortlist of items for each request, and what each count says of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.counts import habits, words
from sidflow.lib.counts.clicks import CLICKS, Clicks
from sidflow.lib.counts.neighbours import FOLLOWS, Neighbours
from sidflow.lib.counts.scores import Scores
from sidflow.lib.counts.texts import IndexedTexts, Texts
from sidflow.lib.counts.trends import TRENDING, Trends
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.requests import Opinion, Requests
from sidflow.lib.models.common.selection import shortlists_of
from sidflow.lib.ragged import Ragged

# The columns whose best items are shortlisted, and how many of each. They cover every baseline's top ten.
TO_RECOMMEND = (
    dict.fromkeys((*TRENDING, *FOLLOWS), 10)
    | dict.fromkeys(habits.OWN, 20)
    | {"own 60": 100, "trending 7": 30, "near latest": 30, "near lately": 30, "peers": 20, "peers lately": 30}
)
TO_SEARCH = dict.fromkeys((*CLICKS, *words.BM25), 10) | {"tf-idf": 50, "query covered": 20, "own 5 events": 5}
TO_SEARCH |= {"named": 20}
INDEXED_READS = 32_768


def scanned_items(count: int, is_indexed: bool) -> int:
    """About how many of a catalog's items a request reads."""
    return min(count, INDEXED_READS) if is_indexed else count


class Evidence(NamedTuple):
    shortlists: Ragged  # of items, for each request
    columns: dict[str, Array]  # each (pairs,), in the order of the shortlists
    from_network: tuple[str, ...]  # the names of its columns

    @property
    def rows(self) -> Array:
        """(pairs,): the request of each."""
        return np.repeat(np.arange(len(self.shortlists)), self.shortlists.lengths)

    def of_requests(self, chosen: Array) -> Evidence:
        """`chosen` is a (requests,) mask."""
        rows, items = self.shortlists.pairs()
        pairs = chosen[rows]
        columns = {name: values[pairs] for name, values in self.columns.items()}
        return Evidence(Ragged.of_lengths(items[pairs], self.shortlists.lengths[chosen]), columns, self.from_network)


@dataclass(frozen=True, eq=False)
class Counts:
    """A request's `users` are rows of the neighbours' log, which needs only the events that have a user."""

    neighbours: Neighbours
    texts: Texts
    trends: Trends
    clicks: Clicks
    now: float

    @classmethod
    def of(cls, log: Log, texts: Texts, searches: bool = True) -> Self:
        """Without `searches`, it counts no clicks."""
        count = len(texts.items)
        clicks = Clicks.of(log if searches else log.without_queries(), count)
        return cls(Neighbours(log, count, log.end), texts, Trends.of(log, count), clicks, log.end)

    @property
    def item_count(self) -> int:
        return len(self.texts.items)

    def _count_histories(self, requests: Requests) -> tuple[list[Scores], dict[str, Array]]:
        own, whole = habits.habits(requests, self.now)
        return [own, self.neighbours.near(requests), self.neighbours.alike(requests)], whole

    @cached_property
    def _of_no_history(self) -> tuple[list[Scores], dict[str, Array]]:
        return self._count_histories(Requests.of_queries(pa.nulls(1, pa.string())))

    def _of_histories(self, requests: Requests) -> tuple[list[Scores], dict[str, Array]]:
        if requests.histories.lengths.any():
            return self._count_histories(requests)
        scores, whole = self._of_no_history
        return scores, {name: values.repeat(len(requests)) for name, values in whole.items()}

    def evidence(
        self,
        requests: Requests,
        sources: Mapping[str, int],
        barred: Ragged,
        candidates: list[Array | None] | None = None,
        network: Callable[[Requests], Opinion] | None = None,
    ) -> Evidence:
        """For requests that all ask one question. `sources` are as TO_RECOMMEND; `candidates` replace a shortlist."""
        own, whole = self._of_histories(requests)
        scores: list[Scores | words.Matches] = [*own]
        if requests.searching.any():
            clicks, asked = self.clicks.scores(requests.queries)
            matches, worded = self.texts.words.scores(requests.queries, requests.allowed)
            scores += [clicks, matches, self.texts.names.scores(requests.queries)]
            whole |= asked | worded
            if isinstance(self.texts, IndexedTexts):
                requests = replace(requests, hints=matches.holders.padded())
        opinion = network(requests) if network else None
        by_name = {name: each for each in scores for name in each.names}
        offers = [
            by_name.get(name, self.trends).best(name, most, barred, requests.allowed) for name, most in sources.items()
        ]
        offered = np.hstack([*offers, *([opinion.proposals] if opinion else [])])
        shortlists = shortlists_of(offered, requests.allowed, barred, candidates)
        rows, items = shortlists.pairs()
        columns = self.trends.at(items) | {name: values.astype(np.float32)[rows] for name, values in whole.items()}
        for each in scores:
            columns |= each.at(rows, items)
        figures = opinion.figures(rows, items) if opinion else {}
        return Evidence(shortlists, columns | figures, tuple(figures))
