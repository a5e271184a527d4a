"""What an encoder finds, over the whole catalog."""

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.evaluation.ranking import target_ranks
from sidflow.lib.idmap import positions
from sidflow.lib.index.exact import nearest
from sidflow.run import Run
from sidflow.serving.catalog import read_index
from sidflow.storage import store
from sidflow.storage.records import Index
from sidflow.tasks.models.parts import index_parts
from sidflow.tasks.sids.encoder import load_encoder

DEPTH = 10
MOST_TASKS = 64  # bounds what the driver collects


def _merged(parts: list[tuple[Array, Array]], depth: int) -> tuple[Array, Array]:
    scores, rows = (np.hstack(side) for side in zip(*parts, strict=True))
    order = np.argsort(-scores, axis=1, kind="stable")[:, :depth]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(rows, order, 1)


def item_ids_of(run: Run, vectors: str) -> pa.Array:
    return store.read_table(run.at(vectors, "rows"), [Columns.ITEM])[Columns.ITEM].combine_chunks()


def nearest_items(run: Run, vectors: str, queries: Array, depth: int = DEPTH) -> Array:
    """(queries, at most depth) rows of the table in the folder `vectors`, best first."""
    pieces = store.pieces(run.at(vectors, "rows"))
    first_rows = np.cumsum([0, *(piece.rows for piece in pieces)])

    def search(_: int, numbers: Array) -> tuple[Array, Array]:
        best = np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
        for number in numbers:
            scores, rows = nearest(queries, to_matrix(pieces[number].read(["embedding"])["embedding"]), depth)
            best = _merged([best, (scores, rows + first_rows[number])], depth)
        return best

    groups = np.array_split(np.arange(len(pieces)), min(len(pieces), MOST_TASKS))
    return _merged(run.runner(first_rows[-1], queries.shape[1]).map(search, groups, "search"), depth)[1]


def search_ranks(run: Run, encoder: str, vectors: str, cases: pa.Table, indexed: Index | None) -> Array:
    """The rank of each case's `item_id` for its `query`: infinity beyond the tenth, NaN if the catalog lacks it."""
    if not len(cases):
        return np.empty(0)
    queries = cases[Columns.QUERY].combine_chunks()
    asked = load_encoder(run.at(encoder)).queries(queries)
    if indexed:
        index = read_index(index_parts(run, indexed))
        found = index.by_query.nearest(asked, DEPTH, None, index.texts.hints(queries)).items
        item_ids = index.texts.items[Columns.ITEM]
    else:
        found = nearest_items(run, vectors, asked)
        item_ids = item_ids_of(run, vectors)
    targets = positions(cases[Columns.ITEM], item_ids)
    return np.where(targets >= 0, target_ranks(found, targets), np.nan)
