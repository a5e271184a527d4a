"""`sidflow-retriever`, `sidflow-dhe`, `sidflow-ciess` and `sidflow-automlp`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from mlflow.types import DataType, ParamSpec

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.idmap import IdMap
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.profiles import PROFILES, profile_vectors
from sidflow.lib.models.common.requests import Requests
from sidflow.lib.models.retriever.config import MODES
from sidflow.lib.ragged import Ragged
from sidflow.lib.text import normalize_queries
from sidflow.serving.base import RankingModel
from sidflow.serving.catalog import read_catalog
from sidflow.serving.requests import InputFrame


class UserModel(RankingModel):
    inputs: tuple[str, ...] = (Columns.USER,)

    def __init__(self, parts: Mapping[str, Path], settings: Mapping[str, Any]) -> None:
        from sidflow.lib.models.stored import Stored  # the other models need no torch

        stored = Stored(parts["model"])
        self.profile_columns = stored.description.profile_columns
        self.model = stored.published(
            read_catalog({name: str(path) for name, path in parts.items()}, stored.description.columns)
        )
        self.items, self.users = IdMap(self.model.catalog.table[Columns.ITEM]), IdMap(self.model.log.user_ids)
        self.completed = Log.of_histories(stored.completed_histories(), self.model.catalog.table[Columns.ITEM])
        self.completed_users = IdMap(self.completed.user_ids)

    def request(self, frame: Any) -> InputFrame:
        return InputFrame(frame, [*self.inputs, "candidates"], self.inputs)

    def _history(self, user: int, completed_user: int, given: list[str | None] | None) -> tuple[Array, Array, Array]:
        """Items, times and kinds. A history that the request gives has just happened."""
        if given is not None or max(user, completed_user) < 0:
            items = self.items.known_rows(given or ())
            return items, np.full(len(items), np.nan), np.full(len(items), -1, np.int8)
        log, row = (self.completed, completed_user) if completed_user >= 0 else (self.model.log, user)
        events = slice(log.histories.starts[row], log.histories.stops[row])
        return log.items[events], log.times[events], log.kinds[events]

    def requests(self, request: InputFrame) -> Requests:
        ids, given = request.ids(Columns.USER), request.id_lists("history")
        users = self.users.rows(ids)
        histories = list(map(self._history, users, self.completed_users.rows(ids), given))
        items, times, kinds = ([history[part] for history in histories] for part in range(3))
        return Requests(
            users=users,
            histories=Ragged.of_lists(items),
            queries=pa.nulls(len(users), pa.string()),
            profiles=np.empty((len(users), 0)),
            times=np.concatenate([np.empty(0), *times]),
            kinds=np.concatenate([np.empty(0, np.int8), *kinds]),
            moments=np.full(len(users), np.nan),
            returning=np.array([own is None or not len(known) for own, known in zip(given, items, strict=True)], bool),
        )

    def options(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    def predict(self, frame: Any, params: Mapping[str, Any]) -> pd.DataFrame:
        request = self.request(frame)
        candidates = [None if ids is None else self.items.known_rows(ids) for ids in request.id_lists("candidates")]
        k, options = self.k(params, len(request)), self.options(params)
        requests, counts = self.requests(request), params.get("counts", True)
        ranked = self.model.rank(requests, k, params.get("exclude_seen"), candidates, counts, **options)
        return self.answer(self.items.ids, ranked, request.frame.index)


class HistoryModel(UserModel):
    inputs = ("history", Columns.USER)


class RetrieverModel(UserModel):
    inputs = (Columns.QUERY, "history", Columns.USER)

    @classmethod
    def parameters(cls) -> list[ParamSpec]:
        return [*super().parameters(), ParamSpec("mode", DataType.string, MODES[0])]

    def request(self, frame: Any) -> InputFrame:
        allowed = list(dict.fromkeys([*self.inputs, *self.profile_columns, "candidates"]))
        return InputFrame(frame, allowed, allowed)

    def _profiles(self, request: InputFrame, users: Any) -> Any:
        """A value in the request replaces the stored one. Values that training never saw would only be noise."""
        log, columns = self.model.log, [name for name in self.profile_columns if name in request.frame]
        profiles = [dict(each or ()) for each in log.profiles.take(pa.array(users, mask=users < 0)).to_pylist()]
        for name in set(columns) - {*self.inputs, "candidates"}:
            for profile, value in zip(profiles, request.texts(name), strict=True):
                profile |= {} if value is None else {name: value}
        return profile_vectors(pa.array([list(each.items()) for each in profiles], PROFILES), log.profile_entries)

    def requests(self, request: InputFrame) -> Requests:
        requests, queries = (
            super().requests(request),
            normalize_queries(pa.array(request.texts(Columns.QUERY), pa.string())),
        )
        return replace(requests, queries=queries, profiles=self._profiles(request, requests.users))

    def options(self, params: Mapping[str, Any]) -> dict[str, Any]:
        if (mode := params.get("mode", MODES[0])) not in MODES:
            raise InputError(f"`mode` must be one of {', '.join(MODES)}, not {mode!r:.60}.")
        return {"mode": mode}
