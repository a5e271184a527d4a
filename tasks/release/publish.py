"""Register a draft's models, store it as a release, and publish that unless a finding holds it."""

import logging
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from sidflow.lib.errors import InputError
from sidflow.lib.release.findings import Finding, decide
from sidflow.lib.release.tables import timing_findings
from sidflow.run import Run
from sidflow.storage import releases, store
from sidflow.storage.leases import named_folders
from sidflow.storage.records import Draft, Memory, ModelRecord, Release
from sidflow.tasks.models.parts import registered_parts
from sidflow.tasks.release.prune import prune
from sidflow.tracking import registry

logger = logging.getLogger(__name__)
ATTEMPTS = 4
LEAST_SHARED_BYTES = 8 << 20


def following(run: Run, parent: Release) -> Draft:
    """A draft that restates the parent's tables and model versions, for one thing to be changed in it."""
    draft = parent.draft().but(parent=parent.number, ids=parent.ids.restated(), retrained=[], memory=Memory())
    return draft if parent.run == run.id else draft.but(changes={}, mapping=None)


def release_metrics(draft: Draft) -> dict[str, float]:
    diagnosis = draft.diagnosis.model_dump(exclude={"levels", "verdict", "coherence"})
    if (coherence := draft.diagnosis.coherence) and coherence.bits is not None:
        diagnosis["prefix_bits"] = coherence.bits
    for number, level in enumerate(draft.diagnosis.levels, 1):
        diagnosis |= {f"level_{number}_{name}": value for name, value in level.model_dump(exclude_none=True).items()}
    groups: dict[str, Mapping[str, float]] = {"drift": draft.drift, "ids": draft.changes}
    groups["index_recall"] = draft.index.recalls if draft.index else {}
    groups |= {name: draft.models[name].metrics for name in draft.retrained}
    scored = [day for day in draft.days if day.scores]
    if scored and draft.kind not in ("model", "counts"):
        groups["day"] = {f"{name}_ndcg_10": score.value for name, score in scored[-1].scores.items()}
    prefixed = {f"{group}_{name}": value for group, figures in groups.items() for name, value in figures.items()}
    return {name: float(value) for name, value in (diagnosis | prefixed | draft.generation.metrics).items()}


def _shared(run: Run, draft: Draft, parts: Mapping[str, str]) -> dict[str, str]:
    """Of a large catalog on S3, which has no hard links: the large parts that last as long as the release."""
    if not (draft.index and run.config.storage.share_files and store.is_remote(run.workspace.root)):
        return {}
    if not registry.lies_with_tables(run.workspace):
        return {}
    lasting = {name: each for name, each in parts.items() if named_folders(each) <= named_folders(draft)}
    return {name: location for name, location in lasting.items() if store.size(location) >= LEAST_SHARED_BYTES}


def _register(run: Run, draft: Draft, model: str, tags: dict[str, str], mlflow_run: str) -> ModelRecord:
    record, generation = draft.models[model], draft.generation
    if record.version and registry.holds(model, record):
        return record
    parts = registered_parts(run, draft, model)
    needs: tuple[str, ...] = ("torch",) if record.folder else ()
    if "encoder" in parts and generation.recipe["encoder.model"] != "dssm":
        needs = "torch", "transformers"
    attributes = store.schema(run.at(draft.data.catalog.folder, "rows")).names[1:]
    settings = {"generation": generation.number, "attributes": attributes}
    if record.trained_until:
        tags = tags | {"trained_until": record.trained_until.isoformat()}
    version = registry.register(model, parts, settings, tags, needs, _shared(run, draft, parts))
    return record.model_copy(update={"version": version, "run": mlflow_run})


def _record(run: Run, draft: Draft, findings: list[Finding]) -> Release:
    tags = {"data_fingerprint": draft.data.fingerprint, "generation": str(draft.generation.number)}
    with registry.tracked_run(run.workspace, run.flow, tags) as mlflow_run:
        reports = {f"{name}.html": run.at(file) for name, file in draft.reports.items()}
        registry.log_results(release_metrics(draft), reports)
        draft = draft.but(models={name: _register(run, draft, name, tags, mlflow_run) for name in draft.models})
        stamps = {"created": datetime.now(UTC), "flow": run.flow, "run": run.id, "mlflow_run": mlflow_run}
        release = releases.save(run.workspace, Release(**dict(draft), **stamps, number=0, findings=findings))
        for name, model in release.models.items():
            if model.run == mlflow_run:
                registry.note_release(name, model, release.number)
        registry.tag_run({"release": str(release.number), "held": " ".join(release.held)})
    return release


def _substance(draft: Draft, findings: list[Finding]) -> tuple[object, ...]:
    """Equal for two held releases that offer the same. A model can be promoted whatever its parent was."""
    tables = None if draft.kind == "model" else (draft.parent, draft.ids)
    reasons = [finding for finding in findings if finding.holds]
    return tables, draft.data.fingerprint, reasons, [draft.models[name].folder for name in draft.retrained]


def publish(run: Run, draft: Draft, findings: list[Finding], promoted: bool = False) -> Release:
    """Raises `OvertakenError` if the draft's parent is no longer published."""
    workspace, manifest = run.workspace, releases.read_manifest(run.workspace)
    if manifest.release and not promoted:
        findings = findings + timing_findings(draft.data.as_of, manifest.release.data.horizon, manifest.frozen)
    if decide(findings).publish:
        release = _record(run, draft, findings)
        releases.commit(workspace, release, promoted)
        registry.follow_manifest(workspace)
        logger.info("Published release %d", release.number)
    else:
        for earlier in releases.held_releases(workspace, manifest):
            if _substance(earlier, earlier.findings) == _substance(draft, findings):
                return earlier
        release = _record(run, draft, findings)
        new = {name: model for name, model in release.models.items() if model.run == release.mlflow_run}
        registry.mark_challengers(workspace, new)
        logger.info("Release %d is held", release.number)
    prune(workspace)
    return release


def until_not_overtaken[Result](attempt: Callable[[], Result]) -> Result:
    """When another run publishes first, build again on its release. Finished steps are reused."""
    for _ in range(ATTEMPTS):
        try:
            return attempt()
        except releases.OvertakenError:
            logger.info("Another run published first; building on its release")
    raise InputError(f"Other runs published first {ATTEMPTS} times in a row. Run again once they have ended.")
