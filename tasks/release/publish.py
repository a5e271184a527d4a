"""Register a draft's models, store it as a release, and publish that unless a finding holds it."""

import logging
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from sidflow.lib.errors import InputError
from sidflow.lib.release.findings import Finding, decide
from sidflow.lib.release.tables import timing_findings
from sidflow.lib.reports.pages import with_release
from sidflow.run import Run
from sidflow.storage import releases, store
from sidflow.storage.leases import named_folders
from sidflow.storage.records import Draft, Memory, ModelRecord, Release
from sidflow.tasks.models.parts import registered_parts
from sidflow.tasks.release.overview import figures_over_time
from sidflow.tasks.release.prune import prune
from sidflow.tracking import aliases, registry
from sidflow.tracking.address import shared_registry
from sidflow.tracking.client import connect
from sidflow.tracking.releases import describe_versions, log_release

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
    prefixed = {f"{group}_{name}": value for group, figures in groups.items() for name, value in figures.items()}
    of_the_fit = draft.generation.metrics if draft.kind == "generation" else {}
    return {name: float(value) for name, value in (diagnosis | prefixed | of_the_fit).items()}


def _shared(run: Run, draft: Draft, parts: Mapping[str, str]) -> dict[str, str]:
    """Of a large catalog on S3, which has no hard links: the large parts that last as long as the release."""
    if not (draft.index and run.config.storage.share_files and store.is_remote(run.workspace.root)):
        return {}
    if not registry.lies_with_tables(run.workspace):
        return {}
    lasting = {name: each for name, each in parts.items() if named_folders(each) <= named_folders(draft)}
    return {name: location for name, location in lasting.items() if store.size(location) >= LEAST_SHARED_BYTES}


def _register(run: Run, draft: Draft, model: str, tags: dict[str, str], mlflow_run: str) -> ModelRecord:
    record = draft.models[model]
    generation = draft.generation
    if registry.holds(run.workspace, model, record):
        return record
    parts = registered_parts(run, draft, model)
    needs: tuple[str, ...] = ("torch",) if record.folder else ()
    if "encoder" in parts and generation.recipe["encoder.model"] != "dssm":
        needs = "torch", "transformers"
    attributes = store.schema(run.at(draft.data.catalog.folder, "rows")).names[1:]
    settings = {"generation": generation.number, "attributes": attributes}
    tags = tags | {registry.OWNER: run.workspace.root}
    if record.trained_until:
        tags = tags | {"trained_until": record.trained_until.isoformat()}
    record = record.model_copy(update={"run": mlflow_run, "prefix": run.config.storage.model_prefix})
    name = record.registered_name(model)
    shared = _shared(run, draft, parts)
    return record.model_copy(update={"version": registry.register(model, name, parts, settings, tags, needs, shared)})


def _report_files(run: Run, release: Release) -> dict[str, str]:
    """By their names in MLflow. A report is made before its release has a number, and is given that here."""
    for name in release.new_reports:
        location = run.at(release.reports[name])
        page = (store.read_bytes(location) or b"").decode()
        store.write_bytes(location, with_release(page, release.number).encode())
    return {f"{name}.html": run.at(file) for name, file in release.reports.items()}


def _record(run: Run, draft: Draft, findings: list[Finding]) -> Release:
    tags = {"data_fingerprint": draft.data.fingerprint, "generation": str(draft.generation.number)}
    with registry.tracked_run(
        run.workspace, run.flow, "an unfinished release", tags | {"kind": "release"}
    ) as mlflow_run:
        draft = draft.but(models={name: _register(run, draft, name, tags, mlflow_run) for name in draft.models})
        stamps = {"created": datetime.now(UTC), "flow": run.flow, "run": run.id, "mlflow_run": mlflow_run}
        release = Release(**dict(draft), **stamps, number=0, findings=findings, registry=shared_registry(run.workspace))
        release = releases.save(run.workspace, release)
        for name, model in release.models.items():
            if model.run == mlflow_run:
                registry.note_release(name, model, release.number)
        registry.log_results({}, _report_files(run, release))
        log_release(run.workspace, release, release_metrics(release), figures_over_time(release))
        if release.held:
            new = {name: model for name, model in release.models.items() if model.run == mlflow_run}
            describe_versions(connect(run.workspace), release.but(models=new))
    return release


def _substance(draft: Draft, findings: list[Finding]) -> tuple[object, ...]:
    """Equal for two held releases that offer the same. A model can be promoted whatever its parent was."""
    tables = None if draft.kind == "model" else (draft.parent, draft.ids)
    reasons = [finding for finding in findings if finding.holds]
    return tables, draft.data.fingerprint, reasons, [draft.models[name].folder for name in draft.retrained]


def publish(run: Run, draft: Draft, findings: list[Finding], promoted: bool = False) -> Release:
    """Raises `OvertakenError` if the draft's parent is no longer published."""
    workspace = run.workspace
    manifest = releases.read_manifest(run.workspace)
    if manifest.release and not promoted:
        findings = findings + timing_findings(draft.data.as_of, manifest.release.data.horizon, manifest.frozen)
    if decide(findings).publish:
        release = _record(run, draft, findings)
        releases.commit(workspace, release, promoted)
        aliases.follow_manifest(workspace)
        logger.info("Published release %d", release.number)
    else:
        for earlier in releases.held_releases(workspace, manifest):
            if _substance(earlier, earlier.findings) == _substance(draft, findings):
                return earlier
        release = _record(run, draft, findings)
        new = {name: model for name, model in release.models.items() if model.run == release.mlflow_run}
        aliases.mark_challengers(workspace, new)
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
