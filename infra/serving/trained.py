"""`sidflow-retriever`, `sidflow-dhe`, `sidflow-ciess` and `sidflow-automlp`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa
from mlflow.types import DataType, ParamSpec

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.idmap import IdMap
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.index.search import VectorSearch
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.profiles import PROFILES, WIDTH, profile_vectors
from sidflow.lib.models.common.requests import Ranked, Requests
from sidflow.lib.models.common.selection import Candidates
from sidflow.lib.models.retriever.config import MODES
from sidflow.lib.ragged import Ragged
from sidflow.lib.text import normalize_queries
from sidflow.serving.catalog import read_catalog
from sidflow.serving.ranking import NARROWING, Ranking, RankingModel
from sidflow.serving.requests import InputFrame

if TYPE_CHECKING:
    from sidflow.lib.models.retriever.model import Retriever

Ids = list[str | None] | None


class UserModel(RankingModel):
    inputs: tuple[str, ...] = (Columns.USER,)

    def __init__(self, parts: Mapping[str, Path], settings: Mapping[str, Any]) -> None:
        from sidflow.lib.models.stored import Stored  # the other models need no torch

        stored = Stored(parts["model"])
        self.profile_columns = stored.description.profile_columns
        self.model = stored.published(
            read_catalog({name: str(path) for name, path in parts.items()}, stored.description.columns)
        )
        super().__init__(parts, settings, IdMap(self.model.catalog.table[Columns.ITEM]))
        self.users = IdMap(self.model.log.user_ids)
        self.completed = Log.of_histories(stored.completed_histories(), self.model.catalog.table[Columns.ITEM])
        self.completed_users = IdMap(self.completed.user_ids)

    def _history(self, user: int, completed_user: int, given: Ids, recent: Ids) -> tuple[Array, Array, Array]:
        """Items, times and kinds. Those that the request gives have just happened."""
        items = self.items.known_rows([*(given or ()), *(recent or ())])
        times = np.full(len(items), np.nan)
        kinds = np.full(len(items), -1, np.int8)
        if given is not None or max(user, completed_user) < 0:
            return items, times, kinds
        log, row = (self.completed, completed_user) if completed_user >= 0 else (self.model.log, user)
        stored = slice(log.histories.starts[row], log.histories.stops[row])
        return (
            np.append(log.items[stored], items),
            np.append(log.times[stored], times),
            np.append(log.kinds[stored], kinds),
        )

    def requests(self, request: InputFrame) -> Requests:
        ids = request.ids(Columns.USER)
        given = request.id_lists("history")
        users = self.users.rows(ids)
        histories = list(
            map(self._history, users, self.completed_users.rows(ids), given, request.id_lists("recent"), strict=True)
        )
        items, times, kinds = ([history[part] for history in histories] for part in range(3))
        return Requests(
            users=users,
            histories=Ragged.of_lists(items),
            queries=pa.nulls(len(users), pa.string()),
            profiles=np.empty((len(users), 0)),
            times=np.concatenate([np.empty(0), *times]),
            kinds=np.concatenate([np.empty(0, np.int8), *kinds]),
            moments=np.full(len(users), np.nan),
            returning=np.array([not np.isnan(own[-1:]).any() for own in times], bool),
        )

    def options(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    def ranking(self, request: InputFrame, params: Mapping[str, Any]) -> Ranking:
        requests = self.requests(request)
        counts = params.get("counts", True)
        options = self.options(params)

        def rank(rows: Array, allowed: Allowed | None, candidates: Candidates, depth: int) -> Ranked:
            some = replace(requests.take(rows), allowed=allowed)
            return self.model.rank(some, depth, params.get("exclude_seen"), candidates, counts, **options)

        return Ranking(rank, self.model.blends(counts, **options), requests.histories)


class HistoryModel(UserModel):
    inputs = ("history", Columns.USER, "recent")


class RetrieverModel(UserModel):
    inputs = (Columns.QUERY, "history", Columns.USER, "recent", Columns.ITEM)

    @classmethod
    def parameters(cls) -> list[ParamSpec]:
        return [*super().parameters(), ParamSpec("mode", DataType.string, MODES[0])]

    def request(self, frame: Any) -> InputFrame:
        allowed = list(dict.fromkeys([*self.inputs, *self.profile_columns, *NARROWING]))
        return InputFrame(frame, allowed, allowed)

    def similar_items(self) -> VectorSearch:
        return cast("Retriever", self.model.network).answering.similar_items()

    def _profiles(self, request: InputFrame, users: Any) -> Any:
        """A value in the request replaces the stored one. Values that training never saw would only be noise."""
        log = self.model.log
        columns = [name for name in self.profile_columns if name in request.names]
        if not len(log.profile_entries):
            return np.zeros((len(users), WIDTH), np.float32)
        profiles = [dict(each or ()) for each in log.profiles.take(pa.array(users, mask=users < 0)).to_pylist()]
        for name in set(columns) - {*self.inputs, *NARROWING}:
            for profile, value in zip(profiles, request.texts(name), strict=True):
                if value is not None:
                    profile[name] = value
        return profile_vectors(pa.array([list(each.items()) for each in profiles], PROFILES), log.profile_entries)

    def requests(self, request: InputFrame) -> Requests:
        requests = super().requests(request)
        queries = normalize_queries(pa.array(request.texts(Columns.QUERY), pa.string()))
        return replace(requests, queries=queries, profiles=self._profiles(request, requests.users))

    def options(self, params: Mapping[str, Any]) -> dict[str, Any]:
        if (mode := params.get("mode", MODES[0])) not in MODES:
            raise InputError(f"`mode` must be one of {', '.join(MODES)}, not {mode!r:.60}.")
        return {"mode": mode}
