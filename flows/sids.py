"""Drafting a release's tables: from logs and a catalog to semantic IDs."""

from datetime import UTC, datetime
from functools import partial

from sidflow.flows.models import carry_models
from sidflow.flows.steps import step
from sidflow.run import Run
from sidflow.storage.records import Data, Generation, ModelRecord, Release
from sidflow.tasks.features.build import build_features
from sidflow.tasks.release.gates import gate_challenger, gate_data, next_baseline
from sidflow.tasks.sids.assign import assign
from sidflow.tasks.sids.behaviour import fit_behaviour, join_behaviour
from sidflow.tasks.sids.codebooks import fit_codebooks
from sidflow.tasks.sids.drift import figures_at_fit, measure_drift, recent_start
from sidflow.tasks.sids.embed import embed
from sidflow.tasks.sids.encoder import train_encoder
from sidflow.tasks.sids.generation import judge_encoder, record_generation
from sidflow.tasks.sids.monitor import compare_ids, monitor
from sidflow.tasks.validate import validate_ids


def _draft(run: Run, data: Data, generation: Generation, vectors: str, parent: Release | None) -> Release:
    """The release that a generation gives on this data: IDs, their checks, and the report."""
    ids = step(assign)(run, generation, join_behaviour(run, vectors, generation.behaviour), parent)
    broken = step(validate_ids)(run, data, ids)
    monitored = step(monitor)(run, ids, generation.number)
    own = ModelRecord(trained_until=generation.trained_until)
    draft = Release(
        parent=parent.number if parent else None,
        created=datetime.now(UTC),
        flow="sids",
        data=data,
        generation=generation,
        vectors=vectors,
        ids=ids,
        diagnosis=monitored.diagnosis,
        reports={"hourglass": monitored.report},
        models={"tokenizer": own} | ({"encoder": own} if generation.encoder else {}),
        held=broken,
        promotable=not broken,
    )
    if parent:
        outdated = {"retriever"} if generation.number != parent.generation.number else set()
        carry_models(
            draft, parent, [name for name, model in parent.models.items() if model.folder and name not in outdated]
        )
        compared = step(compare_ids)(run, parent.ids, ids, generation.number != parent.generation.number)
        draft.changes, draft.mapping = compared.counts, compared.folder
        draft.held = [*broken, *step(gate_data)(run, draft, parent)]
    draft.at_fit, draft.baseline = figures_at_fit(draft), next_baseline(draft, parent)
    return draft


def update(run: Run, data: Data, base: Release, parent: Release) -> Release:
    """Bring the generation of `base` up to this data, moving none of its IDs."""
    recent = partial(step(build_features), run, data, recent_start(data))
    vectors = base.vectors
    if (data.catalog.folder, data.vectors) != (base.data.catalog.folder, base.data.vectors):
        vectors = step(embed)(run, data, base.generation.encoder, base.vectors, recent).folder
    draft = _draft(run, data, base.generation, vectors, parent)
    draft.at_fit = base.at_fit
    draft.drift = step(measure_drift)(run, draft, base)
    return draft


def refit(run: Run, data: Data, parent: Release | None) -> Release:
    """A new generation: the encoder, then its codebooks."""
    features = encoder = None
    if data.vectors is None:
        features = step(build_features)(run, data)
        encoder = step(train_encoder)(run, data, features, parent.generation if parent else None)
    model = encoder.folder if encoder else None
    vectors = step(embed)(run, data, model, None, partial(build_features, run, data)).folder
    behaviour = None
    if run.config.ids.needs_events:
        behaviour = step(fit_behaviour)(run, features or step(build_features)(run, data), vectors)
    codebooks = step(fit_codebooks)(run, join_behaviour(run, vectors, behaviour), parent)
    generation = step(record_generation)(run, data, features, encoder, vectors, codebooks, behaviour)
    draft = _draft(run, data, generation, vectors, parent)
    if features:
        held_out = (
            f"{features.rows['validation']:,} of {features.rows['events']:,} events were held out, by {features.split}."
        )
        draft.notes.append(held_out if features.rows["validation"] else "No events could be held out for validation.")
    if parent and features and parent.generation.encoder:
        finding, holds = gate_challenger("encoder", step(judge_encoder)(run, draft, parent, features), run.config.gates)
        (draft.held if holds else draft.notes).append(finding)
    return draft
