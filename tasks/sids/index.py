"""Index a large catalog for serving. A release that changes little of it keeps the index, and notes the changes."""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.idmap import positions
from sidflow.lib.index.building import Searches, write_base, write_changes, write_no_changes
from sidflow.lib.index.items import ENTRIES
from sidflow.lib.index.ivf import sample_rows
from sidflow.lib.index.search import QUERIES
from sidflow.lib.mapped import mapped_tensors
from sidflow.lib.release.findings import Finding, note
from sidflow.lib.text import normalize
from sidflow.readers.vectors import vector_width
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, Index, fingerprint
from sidflow.tasks.features.events import EventPieces
from sidflow.tasks.models.parts import searched_names, searched_tables
from sidflow.tasks.sids.drift import event_sample, recent_start
from sidflow.tasks.sids.embed import content_of
from sidflow.tasks.sids.encoder import load_encoder

logger = logging.getLogger(__name__)
MOST_CHANGED = 0.05  # of the items, before it is built again
FEWEST_SEARCHES = 200  # distinct ones, to tune it on
ASKED = {"similar": "similar items", "queries": "searches"}


def _blocks(vectors: str, texts: pa.Table) -> Iterator[tuple[pa.Table, Array]]:
    rows = positions(store.read_table(vectors, [Columns.ITEM])[Columns.ITEM], texts[Columns.ITEM])
    start = 0
    for piece in store.pieces(vectors):
        yield texts.take(rows[start : start + piece.rows]), to_matrix(piece.read(["embedding"])["embedding"])
        start += piece.rows


def _searches(run: Run, data: Data, encoder: str, texts: pa.Table, rng: np.random.Generator) -> Searches | None:
    """Recent ones; or where those are few, a few words of some titles."""
    asked = pc.unique(event_sample(EventPieces.of(run, data, recent_start(data)), Columns.QUERY)[Columns.QUERY])
    if len(asked) < FEWEST_SEARCHES and texts.num_columns > 1:
        titles = normalize(texts[1].take(sample_rows(len(texts), QUERIES, rng)).combine_chunks()).to_pylist()
        phrases = []
        for words in map(str.split, titles):
            start = rng.integers(max(1, len(words) - 1))
            phrases.append(" ".join(words[start : start + rng.integers(1, 5)]))
        asked = pa.array(phrases, pa.string())
    asked = asked.filter(pc.not_equal(asked, ""))
    asked = asked.take(sample_rows(len(asked), QUERIES, rng))
    return Searches(asked, load_encoder(run.at(encoder)).queries(asked)) if len(asked) else None


def index_items(
    run: Run, data: Data, encoder: str | None, vectors: str, columns: list[str] | None, earlier: Index | None
) -> Index | None:
    """`columns` are `encoder.text_columns`, and `earlier` is of the same generation. A small catalog has none."""
    config = run.config.index
    table = run.at(vectors, "rows")
    if data.catalog.rows < config.min_items:
        return None
    names = searched_names(run, data.catalog.folder, columns)
    source = fingerprint(vectors, list(names), content_of(run, data.catalog.folder, list(names.values())))
    if earlier and (earlier.target, earlier.columns) != (config.recall, list(names)):
        earlier = None
    if earlier and earlier.source == source:
        return earlier

    def build(folder: str) -> Index:
        texts = pa.concat_tables(searched_tables(run, data.catalog.folder, names)).combine_chunks()
        with store.staged(run.at(folder, "changes")) as changes:
            if earlier:
                with store.fetched(run.at(earlier.base, "index", ENTRIES)) as file:
                    stamps = mapped_tensors(file)["stamps"]
                if write_changes(changes, stamps, _blocks(table, texts), int(MOST_CHANGED * len(stamps))):
                    return earlier.model_copy(update={"changes": folder, "source": source})
            write_no_changes(changes, texts.schema, vector_width(store.pieces(table)[0]))
        logger.info("index: building it on %s items", f"{len(texts):,}")
        rng = np.random.default_rng(run.config.seed)
        searches = _searches(run, data, encoder, texts, rng) if encoder else None
        with store.staged(run.at(folder, "index")) as base:
            tunings = write_base(base, _blocks(table, texts), searches, config.recall, rng)
        recalls = {name: tuning.recall for name, tuning in tunings if tuning}
        return Index(
            base=folder, changes=folder, source=source, columns=list(names), target=config.recall, recalls=recalls
        )

    return run.workspace.step("index", (source, earlier, config.recall, run.config.seed), Index, build)


def index_notes(index: Index | None, earlier: Index | None) -> list[Finding]:
    if index is None or (earlier and earlier.base == index.base):
        return []
    shares = " and ".join(f"{recall:.1%} for {ASKED[kind]}" for kind, recall in index.recalls.items())
    return [note(f"The index was built. Of the ten items that an exact scan would find, it finds {shares}.")]
