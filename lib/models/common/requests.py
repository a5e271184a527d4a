"""The questions that a model is asked, and the form of its answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.question import Question
from sidflow.lib.ragged import Ragged

NEVER = float("-inf")  # the score of an item that may not be offered


@dataclass(frozen=True)
class Requests:
    users: Array  # rows of the log's users, or -1
    histories: Ragged  # rows of the catalog, oldest first
    queries: pa.Array  # normalised; null where there is none
    profiles: Array  # (n, width)
    times: Array  # beside `histories.values`, in days; NaN for "just now"
    kinds: Array  # likewise; -1 where unknown
    moments: Array  # (n,) when each is asked; NaN for the end of the model's log
    returning: Array  # (n,) whether the history's last visit is over
    allowed: Allowed | None = None  # by a filter that all of them have; at least one item is
    hints: Array | None = None  # as `Texts.hints`, where a blend has worked them out for its network

    @classmethod
    def of_sessions(cls, users: Array, histories: Ragged, queries: pa.Array, profiles: Array) -> Self:
        """With histories that have just happened."""
        events = len(histories.values)
        count = len(users)
        times = np.full(events, np.nan)
        kinds = np.full(events, -1, np.int8)
        return cls(users, histories, queries, profiles, times, kinds, np.full(count, np.nan), histories.lengths == 0)

    @classmethod
    def of_queries(cls, queries: pa.Array) -> Self:
        count = len(queries)
        return cls.of_sessions(np.full(count, -1), Ragged.empty(count), queries, np.empty((count, 0), np.float32))

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Array) -> Self:
        if len(rows) == len(self) == 1:
            return self
        own = {name: getattr(self, name)[rows] for name in ("users", "profiles", "moments", "returning")}
        own["hints"] = None
        return replace(self, histories=self.histories.take(rows), queries=self.queries.take(rows), **own)

    def without_queries(self) -> Self:
        return replace(self, queries=pa.nulls(len(self), pa.string()))

    @property
    def searching(self) -> Array:
        if self.queries.null_count in (0, len(self)):  # the usual case, and far quicker
            return np.full(len(self), not self.queries.null_count)
        return np.asarray(self.queries.is_valid())

    def rows_by_question(self) -> dict[Question, Array]:
        """Of the questions that some request asks."""
        searching = self.searching
        asks = searching, ~searching & self.returning, ~searching & ~self.returning
        return {question: np.flatnonzero(rows) for question, rows in zip(Question, asks, strict=True) if rows.any()}


class Ranked(NamedTuple):
    items: Array  # (n, k) rows of the catalog, best first; -1 once there are no more
    scores: Array

    @classmethod
    def nothing(cls, requests: int, k: int) -> Self:
        return cls(np.full((requests, k), -1), np.full((requests, k), NEVER, np.float32))


class Opinion(NamedTuple):
    """A network's part in a blend, for some requests."""

    proposals: Array  # (n, any) items, or -1
    figures: Callable[[Array, Array], dict[str, Array]]  # named scores for (pairs,) requests and items


class Ranks(Protocol):
    """A network, a plain baseline, or a blend of them."""

    def rank(
        self,
        requests: Requests,
        k: int,
        exclude_seen: bool | None = None,
        candidates: list[Array | None] | None = None,
        **options: Any,
    ) -> Ranked: ...
