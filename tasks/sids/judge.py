"""Put the encoder of a new generation through the gate that every model goes through."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.features.roles import Role
from sidflow.lib.idmap import positions
from sidflow.lib.models.common.log import Log
from sidflow.lib.release.challengers import DEPTH, Judgement
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Draft, Release
from sidflow.tasks.features.pairs import count_pairs
from sidflow.tasks.features.seen import read_seen
from sidflow.tasks.features.split import Features
from sidflow.tasks.models.judge import Bench
from sidflow.tasks.models.parts import catalog_ids
from sidflow.tasks.sids.embed import embed
from sidflow.tasks.sids.encoder import encoder_seen, load_encoder
from sidflow.tasks.sids.retrieval import item_ids_of, nearest_items


def _asked(log: Log) -> Log:
    """The encoder is asked for searches; or in a log with none, for what follows an item."""
    askable = log.queries >= 0 if len(log.texts) else np.arange(len(log)) > log.histories.starts[log.users]
    return replace(log, roles=np.where((log.roles == Role.JUDGE) & ~askable, Role.SURPLUS, log.roles))


def _vectors_of(run: Run, vectors: str, item_ids: pa.Array) -> Array:
    tables = (piece.read([Columns.ITEM, "embedding"]) for piece in store.pieces(run.at(vectors, "rows")))
    found = pa.concat_tables(table.filter(positions(table[Columns.ITEM], item_ids) >= 0) for table in tables)
    return to_matrix(found["embedding"])[positions(item_ids, found[Columns.ITEM])]


def _ask(run: Run, bench: Bench, encoder: str, vectors: str) -> Array:
    requests, rows = bench.cases.requests, positions(item_ids_of(run, vectors), bench.item_ids)
    if not len(requests):
        return np.empty((0, DEPTH), np.int64)
    if requests.searching.any():
        return rows[nearest_items(run, vectors, load_encoder(run.at(encoder)).queries(requests.queries), DEPTH)]
    previous = requests.histories.last(1).padded()
    found = rows[nearest_items(run, vectors, _vectors_of(run, vectors, bench.item_ids.take(previous[:, 0])), DEPTH + 1)]
    return np.take_along_axis(found, np.argsort(found == previous, axis=1, kind="stable")[:, :DEPTH], 1)


def judge_encoder(run: Run, draft: Draft, features: Features, parent: Release) -> Judgement:
    """Both search the draft's catalog."""
    new, old = draft.generation.encoder, parent.generation.encoder
    assert new and old
    old_vectors = parent.vectors
    if parent.data.catalog.folder != draft.data.catalog.folder:
        old_vectors = embed(run, draft.data, old, parent.vectors, lambda: count_pairs(run, features)).folder
    seen = [read_seen(run, new), encoder_seen(run, parent)]
    bench = Bench.of(run, draft.data, features, catalog_ids(run, draft.data), seen, _asked)
    return bench.judgement(bench.answers(_ask(run, bench, new, draft.vectors), _ask(run, bench, old, old_vectors)))
