"""Register a release's models, record it, and publish it unless it is held."""

import logging
from collections.abc import Callable, Mapping

from sidflow.lib.errors import InputError
from sidflow.run import Run
from sidflow.storage import releases, store
from sidflow.storage.records import ModelRecord, Release
from sidflow.tasks.models.parts import model_parts
from sidflow.tasks.outcome import Outcome
from sidflow.tasks.release.prune import prune
from sidflow.tracking import registry

logger = logging.getLogger(__name__)
ATTEMPTS = 4


def release_metrics(release: Release) -> dict[str, float]:
    diagnosis = release.diagnosis.model_dump(exclude={"levels", "verdict"})
    for number, level in enumerate(release.diagnosis.levels, 1):
        diagnosis |= {f"level_{number}_{name}": value for name, value in level.model_dump(exclude_none=True).items()}
    groups: dict[str, Mapping[str, float]] = {"drift": release.drift, "ids": release.changes}
    groups |= {name: release.models[name].metrics for name in release.retrained}
    prefixed = {f"{group}_{name}": value for group, figures in groups.items() for name, value in figures.items()}
    return {name: float(value) for name, value in (diagnosis | prefixed | release.generation.metrics).items()}


def _register(run: Run, release: Release, model: str, tags: dict[str, str], mlflow_run: str) -> ModelRecord:
    record, generation = release.models[model], release.generation
    if record.version and registry.holds(model, record):
        return record
    parts = model_parts(run, release, model)
    transformer = "encoder" in parts and generation.recipe["encoder.model"] != "dssm"
    needs = ("torch", "transformers") if transformer else ("torch",) if record.folder else ()
    attributes = store.schema(run.at(release.data.catalog.folder, "rows")).names[1:]
    settings = {"generation": generation.number, "attributes": attributes}
    tags = tags | ({"trained_until": record.trained_until.isoformat()} if record.trained_until else {})
    version = registry.register(model, parts, settings, tags, needs)
    return record.model_copy(update={"version": version, "run": mlflow_run})


def publish(run: Run, draft: Release, promoted: bool = False) -> Release:
    """Raises `OvertakenError` if the draft's parent is no longer published."""
    workspace = run.workspace
    tags = {"data_fingerprint": draft.data.fingerprint, "generation": str(draft.generation.number)}
    with registry.tracked_run(workspace, draft.flow, tags) as mlflow_run:
        reports = {f"{name}.html": run.at(file) for name, file in draft.reports.items()}
        registry.log_results(release_metrics(draft), reports)
        new = {name: _register(run, draft, name, tags, mlflow_run) for name in draft.models}
        release = releases.save(workspace, draft.model_copy(update={"models": new, "mlflow_run": mlflow_run}))
        registry.tag_run({"release": str(release.number), "held": " ".join(release.held)})
    if release.held:
        registry.mark_challengers(workspace, new)
    else:
        releases.publish(workspace, release, promoted)
        registry.follow_manifest(workspace)
    prune(workspace)
    return release


def _substance(release: Release) -> tuple[object, ...]:
    return (
        release.parent,
        release.data.fingerprint,
        release.ids,
        release.held,
        [model.folder for model in release.models.values()],
    )


def decide(run: Run, draft: Release, notes: list[str], held: list[str]) -> Outcome:
    """Publish the draft, or hold it for its own reasons, for `held`, or for the state of the workspace."""
    manifest, as_of = releases.read_manifest(run.workspace), draft.data.as_of
    draft = draft.model_copy(update={"notes": notes + draft.notes, "held": held + draft.held})
    if manifest.frozen:
        draft.held.append("The workspace was rolled back, and every release is held until one is promoted.")
    if manifest.release and as_of and (horizon := manifest.release.data.horizon) and as_of < horizon:
        draft.held = [
            f"Its --as-of, {as_of:%Y-%m-%d %H:%M}, is before the published release's {horizon:%Y-%m-%d %H:%M}."
        ]
        draft.promotable = False
    run.workspace.remember()  # before the commit: a run that dies just after it has left word of its inputs and tables
    for earlier in releases.all_releases(run.workspace) if draft.held else ():
        if _substance(earlier) == _substance(draft) and releases.state(manifest, earlier) == "held":
            return Outcome(status="held", release=earlier)
    return Outcome(status="held" if draft.held else "published", release=publish(run, draft))


def until_not_overtaken(attempt: Callable[[], Outcome]) -> Outcome:
    """When a run on another machine publishes first, build again on its release. Finished steps are reused."""
    for _ in range(ATTEMPTS):
        try:
            return attempt()
        except releases.OvertakenError:
            logger.info("Another run published first; building on its release")
    raise InputError(f"Other runs published first {ATTEMPTS} times in a row. Run again once they have ended.")
