"""The `sids` flow: from logs and a catalog to published semantic IDs."""

from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from sidflow import registry, releases, store
from sidflow.flows.steps import step
from sidflow.lib.errors import InputError
from sidflow.lib.sids.scheme import check_remedy
from sidflow.readers.vectors import vector_width
from sidflow.readers.where import parse_condition
from sidflow.records import Data, Generation, ModelRecord, Release
from sidflow.run import Run
from sidflow.tasks.assign import assign
from sidflow.tasks.codebooks import fit_codebooks, load_quantizer
from sidflow.tasks.drift import figures_at_fit, measure_drift, recent_start, refit_reasons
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
    # Every model gets a new version, on this catalog.
    models = (
        {name: model.model_copy(update={"version": None}) for name, model in parent.models.items() if model.folder}
        if parent
        else {}
    )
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
        reports=(parent.reports if parent else {}) | {"hourglass": monitored.report},
        models={"tokenizer": own} | ({"encoder": own} if generation.encoder else {}) | models,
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
    vectors = step(embed)(
        run, data, encoder.folder if encoder else None, None, partial(build_features, run, data)
    ).folder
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


def _misfit(run: Run, data: Data, parent: Release) -> str | None:
    """Why the published generation cannot encode this input at all."""
    generation = parent.generation
    if (data.vectors is None) != (generation.encoder is not None):
        return "the vectors now come from another source"
    if data.vectors:
        width, fitted = (
            vector_width(store.pieces(run.at(data.vectors.folder, "rows"))[0]),
            load_quantizer(run.at(generation.quantizer)).width,
        )
        return f"the vectors have {width} dimensions, and the codebooks {fitted}" if width != fitted else None
    return None


def _next_release(run: Run, data: Data) -> Outcome:
    config, manifest = run.config, releases.read_manifest(run.workspace)
    parent = manifest.release
    changed = parent is None or parent.data.fingerprint != data.fingerprint
    findings = Findings([], [])
    if changed:
        notes, held = step(validate_input)(run, data, parent)
        findings = Findings(reading_notes(run.workspace, data, parent) + notes, held)
    if parent is None:
        return step(decide)(run, refit(run, data, None), *findings)
    if config.refit == "always":
        if (parent.generation.fingerprint, parent.generation.recipe) == (
            data.fingerprint,
            config.recipe(),
        ) and not changed:
            return Outcome(status="unchanged", release=parent)
        return step(decide)(run, refit(run, data, parent), *findings)

    outcome = Outcome(status="unchanged", release=parent)
    if misfit := _misfit(run, data, parent):
        if config.refit == "never":
            raise InputError(
                f"Generation {parent.generation.number} cannot go on: {misfit}. Run with --set refit=always."
            )
        reasons = [misfit]
    else:
        if changed:
            outcome = step(decide)(run, update(run, data, parent, parent), *findings)
            if outcome.status == "held":
                return outcome
            parent, findings = (
                outcome.release,
                Findings([f"Release {outcome.release.number} was published first, with today's items."], []),
            )
        reasons = refit_reasons(parent, config)
    if not reasons:
        return outcome
    why = f"A new generation is due: {'; '.join(reasons)}."
    if config.refit == "never":
        return outcome.model_copy(update={"notes": [f"{why} `refit=never` keeps the old one."]})
    waiting = releases.waiting_generation(run.workspace, manifest)
    if waiting and waiting.generation.recipe == config.recipe() and not config.drift.promote and not misfit:
        if not changed and waiting.parent == parent.number:
            return Outcome(status="held", release=waiting)
        return outcome.model_copy(
            update={"notes": [f"{why} Release {waiting.number} has one, and waits for `sidflow promote`."]}
        )
    consent = f"{why} Its IDs differ, and models of yours may depend on the old ones."
    notes, held = findings
    draft = refit(run, data, parent)
    return step(decide)(run, draft, notes + [why] * config.drift.promote, held + [consent] * (not config.drift.promote))


def publish_sids(run: Run) -> Outcome:
    config, workspace = run.config, run.workspace
    check_remedy(len(config.quantizer.sizes or range(3)), config.ids)
    if config.events.where:
        parse_condition(config.events.where)
    with workspace.lock("release"):
        registry.follow_manifest(workspace)
        if not config.inputs.vectors and (config.refit == "always" or not releases.read_manifest(workspace).release):
            run.cluster.warm_up()
        data = step(ingest)(run)
        if not releases.read_manifest(workspace).release:
            workspace.remember()  # so that a first run that dies after its commit has left word of where the tables are
        outcome = until_not_overtaken(lambda: _next_release(run, data))
        workspace.remember()
    return outcome
