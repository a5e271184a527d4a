"""Drift: how far the catalog and the queries have moved from what a generation was fitted on."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.config import Config
from sidflow.lib.columns import Columns
from sidflow.lib.evaluation.ranking import recall
from sidflow.lib.sids.behaviour import WIDTH
from sidflow.readers.vectors import vector_width
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, Draft, Generation, Release
from sidflow.tasks.features.events import SCHEMA, EventPieces
from sidflow.tasks.sids.codebooks import load_quantizer
from sidflow.tasks.sids.retrieval import search_ranks

RECENT = timedelta(days=2)
CASES = 2000
FEWEST_CASES = 200
MOST_PIECES = 8
FEWEST_CHANGED = 20


def recent_start(data: Data) -> datetime | None:
    return data.horizon and data.horizon - RECENT


def event_sample(events: EventPieces, column: str) -> pa.Table:
    """Up to CASES events that have this column, evenly spread."""
    wanted = pc.field(column).is_valid()
    chosen = range(len(events.pieces))[:: 1 + len(events.pieces) // MOST_PIECES]
    found = pa.concat_tables([SCHEMA.empty_table(), *(events.load(index).filter(wanted) for index in chosen)])
    return found.take(np.arange(0, len(found), 1 + len(found) // CASES))


def _recent_searches(run: Run, release: Draft, parent: Draft) -> pa.Table:
    """A sample of the latest searches that the encoder has not trained on; without times, those of the new files."""
    start = max(filter(None, (recent_start(release.data), release.generation.trained_until)), default=None)
    old = (log for log in parent.data.logs if not log.last or (start and log.last < start))
    events = EventPieces.of(run, release.data, start, frozenset(log.content for log in old))
    return event_sample(events, Columns.QUERY)


def figures_at_fit(release: Draft) -> dict[str, float]:
    crowding = {f"crowding_{n}": level.crowding for n, level in enumerate(release.diagnosis.levels, 1)}
    return {"fit": release.ids.fit, "error": release.ids.errors[-1], **crowding}


def measure_drift(run: Run, release: Draft, parent: Draft) -> dict[str, float]:
    ids = release.ids
    then = release.at_fit
    generation = release.generation
    drift = {"changed_share": ids.changed / ids.items, "fit_loss": 1 - ids.fit / max(then["fit"], 1e-9)}
    now = figures_at_fit(release)
    drift |= {f"{name}_rise": now[name] - then[name] for name in now if name.startswith("crowding")}
    if ids.changed_error is not None:
        drift |= {"changed_item_error": ids.changed_error, "error_at_fit": then["error"]}
    if generation.encoder:
        searches = _recent_searches(run, release, parent)
        ranks = search_ranks(run, generation.encoder, release.vectors, searches, release.index)
        if np.count_nonzero(known := ~np.isnan(ranks)) >= FEWEST_CASES:
            drift["recent_recall_10"] = float(recall(ranks[known], 10).mean())
    return drift


def misfit(run: Run, data: Data, generation: Generation) -> str | None:
    """Why a generation cannot encode this input at all."""
    if (data.vectors is None) != (generation.encoder is not None):
        return "the vectors now come from another source"
    if data.vectors is None:
        return None
    width = vector_width(store.pieces(run.at(data.vectors.folder, "rows"))[0])
    fitted = load_quantizer(run.at(generation.quantizer)).width - WIDTH * bool(generation.recipe.get("ids.behaviour"))
    return f"the vectors have {width} dimensions, and the codebooks {fitted}" if width != fitted else None


def refit_reasons(release: Release, config: Config) -> list[str]:
    bounds = config.drift
    drift = release.drift
    reasons = []
    if changed := config.changes_from(release.generation.recipe):
        reasons.append(f"the settings {', '.join(changed)} changed")
    if drift and release.ids.changed >= FEWEST_CHANGED:
        if drift["changed_share"] > bounds.max_changed:
            reasons.append(f"{drift['changed_share']:.0%} of the items are new or changed since the fit")
        if drift["fit_loss"] > bounds.max_fit_loss:
            reasons.append(f"the codes explain {drift['fit_loss']:.0%} less of the vectors than at the fit")
        for name, rise in drift.items():
            if name.startswith("crowding") and rise > bounds.max_crowding_rise:
                reasons.append(f"the Gini of level {name.split('_')[1]} rose by {rise:.2f}")
    before = release.generation.metrics.get("encoder_recall_10", 0)
    if drift.get("recent_recall_10", before) < (1 - bounds.max_recall_loss) * before:
        reasons.append(f"Recall@10 on recent queries fell from {before:.2f} to {drift['recent_recall_10']:.2f}")
    return reasons
