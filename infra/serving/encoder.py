"""`sidflow-encoder`: the items that a query finds, or that are like an item."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.counts.evidence import Counts
from sidflow.lib.encoder.search import encoder_network
from sidflow.lib.idmap import IdMap
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.index.search import VectorSearch
from sidflow.lib.models.blend.combiner import Combiner
from sidflow.lib.models.blend.files import load_combiners, load_counts
from sidflow.lib.models.blend.ranker import Blend
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.requests import Ranked, Requests
from sidflow.lib.models.common.selection import Candidates
from sidflow.lib.question import Question
from sidflow.lib.ragged import Ragged
from sidflow.lib.text import normalize_queries
from sidflow.serving.catalog import read_catalog
from sidflow.serving.ranking import Ranking, RankingModel, nearest_items
from sidflow.serving.requests import InputFrame


class SearchModel(RankingModel):
    inputs = (Columns.QUERY, Columns.ITEM)

    def __init__(self, parts: Mapping[str, Path], settings: Mapping[str, Any]) -> None:
        self.catalog = read_catalog({name: str(path) for name, path in parts.items() if name != "sids"}, [])
        assert self.catalog.encoder
        self.encoder = self.catalog.encoder
        self.blend = None
        super().__init__(parts, settings, IdMap(self.catalog.table[Columns.ITEM]))
        if "texts" in parts or "index" in parts:  # a version that was registered before format 3 has neither
            texts = self.catalog.texts
            if "blend" in parts:
                counts = load_counts(parts["blend"], Log.empty(), texts)
                combiners = load_combiners(parts["blend"])
            else:
                counts = Counts.of(Log.empty(), texts)
                combiners = {Question.SEARCH: Combiner.unfitted(Question.SEARCH, True)}
            self.blend = Blend(
                counts, encoder_network(self.encoder, self.catalog.by_query), combiners, "index" in parts
            )

    def similar_items(self) -> VectorSearch:
        return self.catalog.index.by_item if self.catalog.index else self.catalog.by_query

    def ranking(self, request: InputFrame, params: Mapping[str, Any]) -> Ranking:
        queries = normalize_queries(pa.array(request.texts(Columns.QUERY), pa.string()))
        blend = self.blend if params.get("counts", True) else None

        def rank(rows: Array, allowed: Allowed | None, candidates: Candidates, depth: int) -> Ranked:
            depth = min(depth, len(self.items))
            asked = queries.take(rows)
            places = np.flatnonzero(asked.is_valid())  # a query with no letter or digit finds nothing
            asked = asked.take(places)
            candidates = [candidates[place] for place in places]
            if blend:
                requests = replace(Requests.of_queries(asked), allowed=allowed)
                items, log_scores = blend.rank(requests, depth, None, candidates)
                found = Ranked(items, np.exp(log_scores))
            else:
                vectors = self.encoder.queries(asked)
                hints = self.catalog.texts.hints(asked, allowed)
                found = nearest_items(vectors, self.catalog.by_query, allowed, candidates, depth, hints)
            ranked = Ranked.nothing(len(rows), depth)
            ranked.items[places], ranked.scores[places] = found
            return ranked

        return Ranking(rank, bool(blend), Ragged.empty(len(request)))
