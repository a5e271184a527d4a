"""`sidflow-encoder`: the items nearest to a query."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sidflow.lib.columns import Columns
from sidflow.lib.encoder.encoder import Encoder
from sidflow.lib.idmap import IdMap
from sidflow.lib.index.exact import nearest
from sidflow.serving.base import RankingModel
from sidflow.serving.catalog import read_vectors
from sidflow.serving.requests import InputFrame
from sidflow.storage import store


class SearchModel(RankingModel):
    def __init__(self, parts: Mapping[str, Path], settings: Mapping[str, Any]) -> None:
        self.encoder, table = Encoder.load(parts["encoder"]), str(parts["vectors"])
        ids = store.read_table(table, [Columns.ITEM])[Columns.ITEM]
        self.items, self.vectors = IdMap(ids), read_vectors(table, ids)

    def predict(self, frame: Any, params: Mapping[str, Any]) -> pd.DataFrame:
        request = InputFrame(frame, [Columns.QUERY, "candidates"], [Columns.QUERY])
        k, queries = (
            self.k(params, len(request)),
            self.encoder.queries(pa.array(request.texts(Columns.QUERY), pa.string())),
        )
        scores, rows = [np.empty(0)] * len(request), [np.empty(0, int)] * len(request)
        open_rows = []
        for row, candidates in enumerate(request.id_lists("candidates")):
            if not queries[row].any():  # a query with no letter or digit finds nothing
                continue
            if candidates is None:
                open_rows.append(row)
            else:
                among = np.unique(self.items.known_rows(candidates))
                found = nearest(queries[row : row + 1], self.vectors[among], k)
                scores[row], rows[row] = found[0][0], among[found[1][0]]
        for row, *best in zip(open_rows, *nearest(queries[open_rows], self.vectors, k), strict=True):
            scores[row], rows[row] = best
        return self.answer(self.items.ids, rows, scores, request.frame.index)
