"""Gather what the release policy needs to know of a changed catalog, users file or set of vectors."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.digests import column_digests
from sidflow.lib.encoder.documents import text_columns
from sidflow.lib.evaluation.paired import Comparison, compare
from sidflow.lib.evaluation.ranking import recall
from sidflow.lib.idmap import positions
from sidflow.lib.release import feeds
from sidflow.lib.release.challengers import DEPTH
from sidflow.lib.release.damage import column_faults, identifies, parted_share
from sidflow.lib.release.findings import Finding
from sidflow.run import Run
from sidflow.runners import Source
from sidflow.storage.records import Data, Draft, Release, Snapshot
from sidflow.tasks.features.events import EventPieces
from sidflow.tasks.release.snapshot_pair import SnapshotPair
from sidflow.tasks.sids.drift import FEWEST_CASES, RECENT, event_sample
from sidflow.tasks.sids.encoder import load_encoder
from sidflow.tasks.sids.retrieval import search_ranks

TEXT_ROWS, VECTOR_ROWS = 5000, 1000  # that are compared
LOOK_BACK = RECENT, timedelta(days=8), timedelta(days=32)


def _recent(run: Run, data: Data, column: str) -> pa.Table:
    """A sample of the latest events that have this column. A quiet shop needs more days to give enough."""
    for period in LOOK_BACK:
        events = event_sample(EventPieces.of(run, data, data.horizon and data.horizon - period), column)
        if len(events) >= FEWEST_CASES or not data.horizon:
            break
    return events


def _paired(own: Array, rival: Array, events: pa.Table) -> Comparison:
    """From (events,) scores. One user's events may rise and fall together, and each guest's stands alone."""
    users = column_digests(events[Columns.USER])
    groups = np.where(users > 0, users, np.arange(len(events), dtype=np.uint64))
    return compare(own.astype(float), rival.astype(float), groups)


def _has_changed(old: Snapshot | None, new: Snapshot | None) -> bool:
    return (old and old.content) != (new and new.content)


def _lost_rows(run: Run, data: Data, subject: feeds.Subject, pair: SnapshotPair) -> list[Finding]:
    events = _recent(run, data, pair.key)
    gates = run.config.gates
    named = events[pair.key]
    findings = [each for ending in pair.endings(named) for each in feeds.ending_findings(subject, ending, gates)]
    covered = _paired(positions(named, pair.new_ids) >= 0, positions(named, pair.old_ids) >= 0, events)
    return findings or feeds.coverage_findings(subject, covered, gates)


def _columns_in_use(run: Run, parent: Release, old: pa.Table, new: pa.Table) -> list[str]:
    """The text columns that were read, the title first, less any that the user has since left out or renamed."""
    encoder = parent.generation.encoder
    stated = run.config.encoder.text_columns
    columns = load_encoder(run.at(encoder)).columns if encoder else text_columns(old)
    columns = [name for name in columns if name in old.column_names and (stated is None or name in stated)]
    if encoder and run.config.refit != "always":  # only a new encoder finds a column under another name
        return columns
    added = [new[name] for name in new.column_names if name not in old.column_names]

    def is_renamed(name: str) -> bool:
        alike = (pc.mean(pc.equal(old[name], values)).as_py() or 0 for values in added)
        return name not in new.column_names and any(share > 0.5 for share in alike)

    return [name for name in columns if not is_renamed(name)]


def _values(table: pa.Table, column: str) -> pa.Array:
    return table[column].combine_chunks() if column in table.column_names else pa.nulls(len(table), pa.string())


def _published_among(pair: SnapshotPair, column: str, values: pa.Array) -> set[str]:
    found: set[str] = set()
    if len(values):
        for table in Source.of(pair.old_rows, columns=[column]).tables():
            found.update(values.filter(positions(values, table[column]) >= 0).to_pylist())
    return found


def _spoilt_text(run: Run, parent: Release, pair: SnapshotPair) -> list[Finding]:
    old, new = pair.sample(TEXT_ROWS)
    findings = []
    for place, name in enumerate(_columns_in_use(run, parent, old, new)):
        before = _values(old, name)
        after = _values(new, name)
        if identifies(before):
            of_others = _published_among(pair, name, after.filter(pc.not_equal(before, after)))
            faults = column_faults(before, after, of_others, is_title=place == 0)
        else:  # items do move from one brand or category to another
            faults = column_faults(before, after)
        findings += feeds.column_findings("items", name, faults, len(old), run.config.gates)
    return findings


def _spoilt_profiles(run: Run, pair: SnapshotPair) -> list[Finding]:
    old, new = pair.sample(TEXT_ROWS)
    findings = []
    for name in old.column_names[1:]:
        if not identifies(before := _values(old, name)):  # no model reads names or addresses
            faults = column_faults(before, _values(new, name))
            findings += feeds.column_findings("users", name, faults, len(old), run.config.gates)
    return findings


def _spoilt_vectors(pair: SnapshotPair) -> list[Finding]:
    old, new = pair.sample(VECTOR_ROWS)
    if not len(old):
        return []
    return feeds.vector_findings(parted_share(to_matrix(old["embedding"]), to_matrix(new["embedding"])), len(old))


def check_feeds(run: Run, data: Data, parent: Release) -> list[Finding]:
    """What the feeds themselves show, before anything is embedded or fitted. Unchanged ones are not read."""
    published = parent.data
    findings = []
    has_new_vectors = _has_changed(published.vectors, data.vectors)
    if _has_changed(published.catalog, data.catalog) or has_new_vectors:  # vectors may imply the catalog
        pair = SnapshotPair(run, Columns.ITEM, published.catalog, data.catalog)
        findings += _lost_rows(run, data, "items", pair) + _spoilt_text(run, parent, pair)
    if published.vectors and data.vectors and has_new_vectors:
        findings += _spoilt_vectors(SnapshotPair(run, Columns.ITEM, published.vectors, data.vectors))
    if published.users and data.users and _has_changed(published.users, data.users):
        pair = SnapshotPair(run, Columns.USER, published.users, data.users)
        findings += _lost_rows(run, data, "users", pair) + _spoilt_profiles(run, pair)
    return findings


def check_search(run: Run, draft: Draft, parent: Release) -> list[Finding]:
    """Ask the draft and the published release the same recent searches, each over its own catalog."""
    new = draft.generation.encoder
    old = parent.generation.encoder
    if not (new and old and _has_changed(parent.data.catalog, draft.data.catalog)) or draft.vectors == parent.vectors:
        return []
    searches = _recent(run, draft.data, Columns.QUERY)
    own = search_ranks(run, new, draft.vectors, searches, draft.index)
    rival = search_ranks(run, old, parent.vectors, searches, parent.index)
    known = ~(np.isnan(own) & np.isnan(rival))
    own, rival = (np.where(np.isnan(ranks), np.inf, ranks)[known] for ranks in (own, rival))
    measured, fair = (
        _paired(recall(own, DEPTH), recall(rival, depth), searches.filter(known))
        for depth in (DEPTH, feeds.fair_depth(parent.ids.items, draft.ids.items))
    )
    return feeds.search_findings(measured, fair, run.config.gates)
