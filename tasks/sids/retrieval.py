"""How well an encoder finds the items that people chose, over the whole catalog."""

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.evaluation.ranking import target_ranks
from sidflow.lib.idmap import positions
from sidflow.lib.index.exact import nearest
from sidflow.run import Run
from sidflow.storage import store
from sidflow.tasks.sids.encoder import load_encoder

DEPTH = 10


def search_ranks(run: Run, encoder: str, vectors: str, cases: pa.Table) -> Array:
    """The rank of each case's `item_id` for its `query`: infinity beyond the tenth, NaN if the catalog lacks it."""
    if not len(cases):
        return np.empty(0)
    pieces, targets = store.pieces(run.at(vectors, "rows")), cases[Columns.ITEM].combine_chunks()
    queries = load_encoder(run.at(encoder)).queries(cases[Columns.QUERY])
    step = 1 + len(pieces) // 64  # bounds what the driver collects

    def search(_: int, group: list[store.Piece]) -> tuple[Array, Array, Array]:
        best = np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), bool), np.zeros(len(queries), bool)
        for piece in group:
            table = piece.read([Columns.ITEM, "embedding"])
            scores, rows = nearest(queries, to_matrix(table["embedding"]), DEPTH)
            wanted = positions(targets, table[Columns.ITEM])
            best = _merged([best, (scores, rows == wanted[:, None], wanted >= 0)])
        return best

    runner = run.runner(sum(piece.rows for piece in pieces), queries.shape[1])
    _, hits, known = _merged(
        runner.map(search, [pieces[at : at + step] for at in range(0, len(pieces), step)], "search")
    )
    return np.where(known, target_ranks(hits, np.ones(len(hits), int)), np.nan)


def _merged(parts: list[tuple[Array, Array, Array]]) -> tuple[Array, Array, Array]:
    scores, hits, known = zip(*parts, strict=True)
    order = np.argsort(-np.hstack(scores), axis=1, kind="stable")[:, :DEPTH]
    return (
        np.take_along_axis(np.hstack(scores), order, 1),
        np.take_along_axis(np.hstack(hits), order, 1),
        np.any(known, 0),
    )
