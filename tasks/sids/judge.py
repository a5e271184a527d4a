"""Put the encoder of a new generation through the gate that every model goes through."""

from functools import partial

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.counts.evidence import Counts
from sidflow.lib.counts.texts import Texts
from sidflow.lib.counts.trends import TRENDING
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.questions import sampled
from sidflow.lib.idmap import positions
from sidflow.lib.models.baselines.plain import Baseline
from sidflow.lib.models.blend.ranker import rank_by_baselines
from sidflow.lib.models.common.requests import Requests
from sidflow.lib.question import Question
from sidflow.lib.release.challengers import DEPTH, Answers, Judgement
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


def _cases(bench: Bench) -> tuple[Question, Cases]:
    """The encoder is asked for searches; or in a log with none, for what follows an item."""
    log = bench.log
    askable = log.queries >= 0 if len(log.texts) else np.arange(len(log)) > log.histories.starts[log.users]
    cases = Cases.of_events(log, sampled(log, np.flatnonzero(bench.chosen & askable))).without_repeats()
    return Question.SEARCH if len(log.texts) else Question.NEXT_ITEM, cases


def _vectors_of(run: Run, vectors: str, item_ids: pa.Array) -> Array:
    tables = (piece.read([Columns.ITEM, "embedding"]) for piece in store.pieces(run.at(vectors, "rows")))
    found = pa.concat_tables(table.filter(positions(table[Columns.ITEM], item_ids) >= 0) for table in tables)
    return to_matrix(found["embedding"])[positions(item_ids, found[Columns.ITEM])]


def _ask(run: Run, bench: Bench, requests: Requests, encoder: str, vectors: str) -> Array:
    rows = positions(item_ids_of(run, vectors), bench.item_ids)
    if requests.searching.any():
        return rows[nearest_items(run, vectors, load_encoder(run.at(encoder)).queries(requests.queries), DEPTH)]
    previous = requests.histories.last(1).padded()
    found = rows[nearest_items(run, vectors, _vectors_of(run, vectors, bench.item_ids.take(previous[:, 0])), DEPTH + 1)]
    return np.take_along_axis(found, np.argsort(found == previous, axis=1, kind="stable")[:, :DEPTH], 1)


def judge_encoder(run: Run, draft: Draft, features: Features, parent: Release) -> Judgement:
    """Both search the draft's catalog by vectors alone: the IDs come from those, and clicks could hide a fault."""
    new = draft.generation.encoder
    old = parent.generation.encoder
    assert new and old
    old_vectors = parent.vectors
    if parent.data.catalog.folder != draft.data.catalog.folder:
        old_vectors = embed(
            run, draft.data, old, parent.vectors, partial(count_pairs, run, draft.data, features)
        ).folder
    seen = [read_seen(run, new), encoder_seen(run, parent)]
    bench = Bench.of(run, draft.data, features, catalog_ids(run, draft.data), seen)
    question, cases = _cases(bench)
    if not len(cases):
        return bench.judgement([], True)
    requests = cases.requests
    counts = Counts.of(bench.log.learnable(), Texts.of(bench.item_ids))
    # Vectors know nothing of time, so they are set against all-time counts.
    popularity = Baseline(name="popularity", tiers=[{TRENDING[-1]: 1}])
    plain = rank_by_baselines(counts, [popularity], requests.without_queries(), DEPTH, question == Question.SEARCH)
    sides = _ask(run, bench, requests, new, draft.vectors), _ask(run, bench, requests, old, old_vectors)
    return bench.judgement([Answers(question, cases, *sides, plain)], True)
