"""All the counts together: a shortlist of items for each request, and what each count says of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.counts import habits, words
from sidflow.lib.counts.clicks import CLICKS, Clicks
from sidflow.lib.counts.neighbours import FOLLOWS, Neighbours
from sidflow.lib.counts.scores import Scores
from sidflow.lib.counts.texts import Texts
from sidflow.lib.counts.trends import TRENDING, Trends
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.requests import Opinion, Requests
from sidflow.lib.ragged import Ragged

# The columns whose best items are shortlisted, and how many of each. They cover every baseline's top ten.
TO_RECOMMEND = (
    dict.fromkeys((*TRENDING, *FOLLOWS), 10)
    | dict.fromkeys(habits.OWN, 20)
    | {"own 60": 100, "trending 7": 30, "near latest": 30, "near lately": 30, "peers": 20, "peers lately": 30}
)
TO_SEARCH = dict.fromkeys((*CLICKS, *words.BM25), 10) | {"tf-idf": 50, "query covered": 20, "own 5 events": 5}
TO_SEARCH |= {"named": 20}


class Evidence(NamedTuple):
    shortlists: Ragged  # of items, for each request
    columns: dict[str, Array]  # each (pairs,), in the order of the shortlists
    from_network: tuple[str, ...]  # the names of its columns

    @property
    def rows(self) -> Array:
        """(pairs,): the request of each."""
        return np.repeat(np.arange(len(self.shortlists)), self.shortlists.lengths)


@dataclass(frozen=True, eq=False)
class Counts:
    """A request's `users` are rows of the neighbours' log, which needs only the events that have a user."""

    neighbours: Neighbours
    texts: Texts
    trends: Trends
    clicks: Clicks
    now: float

    @classmethod
    def of(cls, log: Log, texts: Texts) -> Self:
        count = len(texts.items)
        return cls(Neighbours(log, count, log.end), texts, Trends.of(log, count), Clicks.of(log), log.end)

    @property
    def item_count(self) -> int:
        return len(self.texts.items)

    def _scores(self, requests: Requests) -> tuple[list[Scores], dict[str, Array]]:
        own, whole = habits.habits(requests, self.now)
        scores = [own, self.neighbours.near(requests), self.neighbours.alike(requests)]
        if requests.searching.any():
            for found, figures in self.clicks.scores(requests.queries), self.texts.words.scores(requests.queries):
                scores.append(found)
                whole |= figures
            scores.append(self.texts.names.scores(requests.queries))
        return scores, whole

    def evidence(
        self,
        requests: Requests,
        sources: Mapping[str, int],
        barred: Ragged,
        candidates: list[Array | None] | None = None,
        opinion: Opinion | None = None,
    ) -> Evidence:
        """For requests that all ask one question. `sources` are as TO_RECOMMEND; `candidates` replace a shortlist."""
        (scores, whole), count = self._scores(requests), len(requests)
        by_name = {name: each for each in scores for name in each.names}
        offers = [
            by_name.get(name, self.trends).best(name, most, barred, requests.allowed) for name, most in sources.items()
        ]
        offered = np.hstack([*offers, *([opinion.proposals] if opinion else [])])
        rows, items = np.repeat(np.arange(count), offered.shape[1]), offered.ravel()
        if given := {row: each for row, each in enumerate(candidates or ()) if each is not None}:
            items = np.concatenate([np.where(np.isin(rows, list(given)), -1, items), *given.values()])
            rows = np.append(rows, np.repeat(list(given), [len(each) for each in given.values()]))
        if requests.allowed is not None:
            items = np.where(requests.allowed[items], items, -1)
        shortlists = Ragged.of_pairs(rows, items, count)
        if len(barred.values):
            rows, items = shortlists.pairs()
            shortlists = Ragged.of_pairs(rows, np.where(barred.holds(rows, items), -1, items), count)

        rows, items = shortlists.pairs()
        columns = self.trends.at(items) | {name: values.astype(np.float32)[rows] for name, values in whole.items()}
        for each in scores:
            columns |= each.at(rows, items, self.item_count)
        figures = opinion.figures(rows, items) if opinion else {}
        return Evidence(shortlists, columns | figures, tuple(figures))
