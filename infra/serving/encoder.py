"""`sidflow-encoder`: the items that a query finds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.counts.evidence import Counts
from sidflow.lib.counts.texts import Texts
from sidflow.lib.encoder.encoder import Encoder
from sidflow.lib.encoder.search import encoder_network
from sidflow.lib.idmap import IdMap
from sidflow.lib.index.exact import nearest
from sidflow.lib.models.blend.combiner import Combiner
from sidflow.lib.models.blend.files import load_combiners, load_counts
from sidflow.lib.models.blend.ranker import Blend
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.requests import Question, Ranked, Requests
from sidflow.lib.text import normalize_queries
from sidflow.serving.base import RankingModel
from sidflow.serving.catalog import read_vectors
from sidflow.serving.requests import InputFrame
from sidflow.storage import store


class SearchModel(RankingModel):
    def __init__(self, parts: Mapping[str, Path], settings: Mapping[str, Any]) -> None:
        self.encoder, table = Encoder.load(parts["encoder"]), str(parts["vectors"])
        ids = store.read_table(table, [Columns.ITEM])[Columns.ITEM]
        self.items, self.vectors = IdMap(ids), read_vectors(table, ids)
        self.blend = None
        if "texts" in parts:  # a version that was registered before format 3 has none
            texts = Texts.of(ids, store.read_table(str(parts["texts"])))
            counts, combiners = (
                Counts.of(Log.empty(), texts),
                {Question.SEARCH: Combiner.unfitted(Question.SEARCH, True)},
            )
            if "blend" in parts:
                counts, combiners = load_counts(parts["blend"], Log.empty(), texts), load_combiners(parts["blend"])
            self.blend = Blend(counts, encoder_network(self.encoder, self.vectors), combiners)

    def _nearest(self, queries: pa.Array, k: int, candidates: list[Array | None]) -> Ranked:
        asked, ranked = self.encoder.queries(queries), Ranked.nothing(len(queries), k)
        is_open = np.array([among is None for among in candidates], bool)
        ranked.scores[is_open], ranked.items[is_open] = nearest(asked[is_open], self.vectors, k)
        for row, given in enumerate(candidates):
            if given is not None:
                among = np.unique(given)
                (scores,), (places,) = nearest(asked[row : row + 1], self.vectors[among], k)
                ranked.scores[row, : len(places)], ranked.items[row, : len(places)] = scores, among[places]
        return ranked

    def predict(self, frame: Any, params: Mapping[str, Any]) -> pd.DataFrame:
        request = InputFrame(frame, [Columns.QUERY, "candidates"], [Columns.QUERY])
        k = min(self.k(params, len(request)), len(self.items))
        queries = normalize_queries(pa.array(request.texts(Columns.QUERY), pa.string()))
        rows = np.flatnonzero(queries.is_valid())  # a query with no letter or digit finds nothing
        given = [None if ids is None else self.items.known_rows(ids) for ids in request.id_lists("candidates")]
        queries, candidates = queries.take(rows), [given[row] for row in rows]
        if self.blend and params.get("counts", True):
            items, log_scores = self.blend.rank(Requests.of_queries(queries), k, None, candidates)
            found = Ranked(items, np.exp(log_scores))
        else:
            found = self._nearest(queries, k, candidates)
        ranked = Ranked.nothing(len(request), k)
        ranked.items[rows], ranked.scores[rows] = found
        return self.answer(self.items.ids, ranked, request.frame.index)
