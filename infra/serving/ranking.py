"""What the ranking models share: filters, pages, similar items, and the form of an answer."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array as ListOf

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.idmap import IdMap
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.index.search import VectorSearch
from sidflow.lib.models.blend.shortlists import PROPOSALS
from sidflow.lib.models.common.paging import paged, without
from sidflow.lib.models.common.requests import Ranked
from sidflow.lib.models.common.selection import Candidates
from sidflow.lib.ragged import Ragged
from sidflow.serving.attributes import Attributes, ItemColumns
from sidflow.serving.base import Model
from sidflow.serving.requests import InputFrame

MAX_K = 10_000  # also of the offset
MAX_RESULTS = 100_000_000
FIRST_DEPTH = 10  # of a network alone
NARROWING = "candidates", "where", "offset"


class Ranking(NamedTuple):
    """How a model answers the rows of one request."""

    rank: Callable[
        [Array, Allowed | None, Candidates, int], Ranked
    ]  # some rows, allowed items, their candidates, depth
    blends: bool
    seen: Ragged  # for each row


def nearest_items(
    queries: Array,
    search: VectorSearch,
    allowed: Allowed | None,
    candidates: Candidates,
    k: int,
    hints: Array | None = None,
) -> Ranked:
    ranked = Ranked.nothing(len(queries), k)
    is_open = np.array([given is None for given in candidates], bool)
    found = [
        (
            np.flatnonzero(is_open),
            search.nearest(queries[is_open], k, allowed, None if hints is None else hints[is_open]),
        )
    ]
    for row, given in enumerate(candidates):
        if given is not None:
            among = np.unique(given if allowed is None else given[allowed.mask[given]])
            found.append((np.array([row]), search.among(queries[row : row + 1], k, among)))
    for rows, (scores, items) in found:
        ranked.scores[rows, : items.shape[1]] = scores
        ranked.items[rows, : items.shape[1]] = items
    return ranked


@cache
def _column_index(*names: str) -> pd.Index:
    """Making one takes a tenth of a whole request."""
    return pd.Index(names)


def _page(
    ranking: Ranking, rows: Array, allowed: Allowed | None, candidates: Candidates, offsets: Array, k: int
) -> Ranked:
    """For some rows of a request. `candidates` and `offsets` are of all its rows."""

    def rank(some: Array, depth: int) -> Ranked:
        return ranking.rank(rows[some], allowed, [candidates[row] for row in rows[some]], depth)

    return paged(rank, offsets[rows], k, PROPOSALS if ranking.blends else FIRST_DEPTH)


class RankingModel(Model):
    inputs: tuple[str, ...]  # the columns that ask something

    def __init__(self, parts: Mapping[str, Path], settings: Mapping[str, Any], items: IdMap) -> None:
        self.items = items
        self.release = settings.get("release")
        self._columns = None
        if "attributes" in parts:  # a version that was registered before format 3 has none
            self._columns = Attributes(parts["attributes"], items.ids), ItemColumns(parts["sids"], items.ids)

    @classmethod
    def parameters(cls) -> list[ParamSpec]:
        return [
            ParamSpec("k", DataType.long, 10),
            ParamSpec("exclude_seen", DataType.boolean, None),
            ParamSpec("counts", DataType.boolean, True),
            ParamSpec("attributes", DataType.boolean, False),
        ]

    @classmethod
    def signature(cls) -> ModelSignature:
        outputs = [
            ColSpec(ListOf(DataType.string), "item_ids"),
            ColSpec(ListOf(DataType.double), "scores"),
            ColSpec(DataType.long, "release"),
        ]
        return ModelSignature(None, Schema(outputs), ParamSchema(cls.parameters()))  # type: ignore[arg-type]

    def request(self, frame: Any) -> InputFrame:
        return InputFrame(frame, [*self.inputs, *NARROWING], self.inputs)

    @abstractmethod
    def ranking(self, request: InputFrame, params: Mapping[str, Any]) -> Ranking: ...

    def similar_items(self) -> VectorSearch:
        """Of unit vectors, in a model that takes `item_id`."""
        raise NotImplementedError

    @property
    def columns(self) -> tuple[Attributes, ItemColumns]:
        """Of the catalog, and of the table of IDs."""
        if self._columns is None:
            raise InputError(
                "This version was registered without the catalog's columns, which `where` and `attributes` need. "
                "The next one that a run registers has them."
            )
        return self._columns

    def _similar(self, items: Array, seen: Ragged) -> Ranking:
        """The items nearest to each of the (rows,) `items`, without it and without those `seen`."""

        def rank(rows: Array, allowed: Allowed | None, candidates: Candidates, depth: int) -> Ranked:
            unwanted = Ragged.of_lists([np.append(seen[row], items[row]) for row in rows])
            depth = min(len(self.items), depth + int(unwanted.lengths.max()))
            search = self.similar_items()
            found = nearest_items(search.vectors[items[rows].clip(min=0)], search, allowed, candidates, depth)
            found.items[items[rows] < 0] = -1
            return without(found, unwanted)

        return Ranking(rank, False, seen)

    def predict(self, frame: Any, params: Mapping[str, Any]) -> pd.DataFrame:
        request = self.request(frame)
        k = int(params.get("k", 10))
        if not 1 <= k <= MAX_K:
            raise InputError(f"`k` must be from 1 to {MAX_K:,}, not {k}.")
        offsets = request.whole_numbers("offset", MAX_K)
        depth = k + int(offsets.max(initial=0))
        if depth * len(request) > MAX_RESULTS:
            raise InputError(
                f"{len(request):,} rows of {depth:,} items pass the limit of {MAX_RESULTS:,}. Send fewer at a time."
            )
        groups = defaultdict(list)
        item_ids = request.ids(Columns.ITEM)
        asked = zip(request.texts("where"), item_ids, request.texts(Columns.QUERY), strict=True)
        for row, (condition, item, query) in enumerate(asked):
            if item and query:
                raise InputError(f"Row {row} has both a `query` and an `item_id`. Ask for one or the other.")
            groups[(condition or "").strip(), bool(item)].append(row)

        usual = self.ranking(request, params)
        k = min(k, len(self.items))
        ranked = Ranked.nothing(len(request), k)
        seen = usual.seen if params.get("exclude_seen") else Ragged.empty(len(request))
        similar = self._similar(self.items.rows(item_ids), seen)
        candidates = [None if ids is None else self.items.known_rows(ids) for ids in request.id_lists("candidates")]
        for (condition, has_item), rows in groups.items():
            allowed = self.columns[0].passing(condition) if condition else None
            if allowed is None or allowed.count:
                page = _page(similar if has_item else usual, np.array(rows), allowed, candidates, offsets, k)
                ranked.items[rows], ranked.scores[rows] = page
        return self._answer(ranked, request.frame.index, bool(params.get("attributes")))

    def _answer(self, ranked: Ranked, index: pd.Index, with_attributes: bool) -> pd.DataFrame:
        found = ranked.items >= 0
        items = ranked.items[found]
        edges = np.append(0, found.sum(1).cumsum()).tolist()
        values = {"item_ids": self.items.ids.take(items).to_pylist(), "scores": ranked.scores[found].tolist()}
        if with_attributes:
            attributes, sids = self.columns
            values |= {"sids": sids.column("sid").take(items).to_pylist(), "attributes": attributes.of(items)}
        cells = np.full((len(index), len(values) + 1), self.release, object)
        for column, each in enumerate(values.values()):
            for row, (start, stop) in enumerate(pairwise(edges)):
                cells[row, column] = each[start:stop]
        return pd.DataFrame(cells, index, _column_index(*values, "release").view(), dtype=object, copy=False)
