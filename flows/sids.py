"""The `sids` flow: from logs and a catalog to published semantic IDs."""

from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from sidflow import registry, releases
from sidflow.flows.steps import step
from sidflow.lib.errors import InputError
from sidflow.lib.sids.scheme import check_remedy
from sidflow.readers.where import parse_condition
from sidflow.records import Data, Generation, ModelRecord, Release
from sidflow.run import Run
from sidflow.tasks.assign import assign
from sidflow.tasks.codebooks import fit_codebooks
from sidflow.tasks.drift import figures_at_fit, measure_drift, misfit, recent_start, refit_reasons
from sidflow.tasks.embed import embed
from sidflow.tasks.encoder import train_encoder
from sidflow.tasks.features import build_features
from sidflow.tasks.gates import gate_challenger, gate_data, next_baseline
from sidflow.tasks.generation import judge_encoder, record_generation
from sidflow.tasks.ingest import ingest
from sidflow.tasks.monitor import compare_ids, monitor
from sidflow.tasks.outcome import Outcome
from sidflow.tasks.publish import decide, until_not_overtaken
from sidflow.tasks.readings import reading_notes
from sidflow.tasks.validate import validate_ids, validate_input


class Findings(NamedTuple):
    notes: list[str]
    held: list[str]


def _draft(run: Run, data: Data, generation: Generation, vectors: str, parent: Release | None) -> Release:
    """The release that a generation gives on this data: IDs, their checks, and the report."""
    ids = step(assign)(run, generation, vectors, parent)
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
    codebooks = step(fit_codebooks)(run, vectors, parent)
    generation = step(record_generation)(run, data, features, encoder, vectors, codebooks)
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


def _new_generation_if_due(run: Run, data: Data, today: Outcome, reasons: list[str], findings: Findings) -> Outcome:
    config, why = run.config, f"A new generation is due: {'; '.join(reasons)}."
    if not reasons:
        return today
    if config.refit == "never":
        return today.noting(f"{why} `refit=never` keeps the old one.")
    waiting = releases.waiting_generation(run.workspace, releases.read_manifest(run.workspace))
    if waiting and waiting.generation.recipe == config.recipe() and not config.drift.promote:
        if waiting.data.fingerprint == data.fingerprint:
            return Outcome(status="held", release=waiting)
        if today.release.data.fingerprint == data.fingerprint:  # so today's items are served in the meantime
            return today.noting(f"{why} Release {waiting.number} has one, and waits for `sidflow promote`.")
    if config.drift.promote:
        findings.notes.append(why)
    else:
        findings.held.append(f"{why} Its IDs differ, and models of yours may depend on the old ones.")
    return step(decide)(run, refit(run, data, today.release), *findings)


def _next_release(run: Run, data: Data) -> Outcome:
    config, parent = run.config, releases.read_manifest(run.workspace).release
    changed, findings = parent is None or parent.data.fingerprint != data.fingerprint, Findings([], [])
    if changed:
        notes, held = step(validate_input)(run, data, parent)
        findings = Findings(reading_notes(run.workspace, data, parent) + notes, held)
    if parent is None:
        return step(decide)(run, refit(run, data, None), *findings)

    today, generation = Outcome(status="unchanged", release=parent), parent.generation
    if config.refit == "always":
        just_fitted = (
            not changed and generation.fingerprint == data.fingerprint and generation.recipe == config.recipe()
        )
        return today if just_fitted else step(decide)(run, refit(run, data, parent), *findings)
    if reason := misfit(run, data, generation):
        if config.refit == "never":
            raise InputError(f"Generation {generation.number} cannot go on: {reason}. Run with --set refit=always.")
        return _new_generation_if_due(run, data, today, [reason], findings)
    if changed:
        today = step(decide)(run, update(run, data, parent, parent), *findings)
        if today.status == "held":
            return today
        findings = Findings([f"Release {today.release.number} was published first, with today's items."], [])
    return _new_generation_if_due(run, data, today, refit_reasons(today.release, config), findings)


def publish_sids(run: Run) -> Outcome:
    config, workspace = run.config, run.workspace
    check_remedy(len(config.quantizer.sizes or range(3)), config.ids)
    if config.events.where:
        parse_condition(config.events.where)
    with workspace.lock("release"):
        registry.follow_manifest(workspace)
        first = releases.read_manifest(workspace).release is None
        if not config.inputs.vectors and (first or config.refit == "always"):
            run.cluster.warm_up()
        data = step(ingest)(run, first)
        outcome = until_not_overtaken(lambda: _next_release(run, data))
        workspace.remember()
    return outcome
