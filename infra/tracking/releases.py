"""What MLflow shows of the releases: their runs' names and states, their figures over time, and each version's."""

import time
from collections.abc import Mapping
from typing import Any

from sidflow.lib.models import SPECS
from sidflow.storage import store
from sidflow.storage.records import Manifest, Release
from sidflow.storage.releases import all_releases, state
from sidflow.storage.workspace import Workspace
from sidflow.tracking.client import connect
from sidflow.tracking.registry import experiment_id, find_version

HISTORY = "all releases"  # the run whose steps are the releases
_ABOUT = {"tokenizer": "items' semantic IDs and vectors", "encoder": "the two-tower encoder, for search"}


def _own_runs(client: Any, workspace: Workspace, condition: str) -> list[Any]:
    return list(client.search_runs([experiment_id(client, workspace)], condition))


def history_run(client: Any, workspace: Workspace) -> str:
    with workspace.lock("mlflow"):
        if found := _own_runs(client, workspace, "tags.kind = 'history'"):
            return str(found[-1].info.run_id)
        run = client.create_run(experiment_id(client, workspace), tags={"kind": "history"}, run_name=HISTORY)
        client.set_terminated(run.info.run_id)
        return str(run.info.run_id)


def log_release(
    workspace: Workspace, release: Release, figures: Mapping[str, float], over_time: Mapping[str, float]
) -> None:
    """Name its run and those of its trainings. Only the figures `over_time` can be compared between releases."""
    from mlflow.entities import Metric

    client = connect(workspace)
    now = int(1000 * time.time())
    name = f"release {release.number}"
    for run, values in (release.mlflow_run, {**figures, **over_time}), (history_run(client, workspace), over_time):
        client.log_batch(run, [Metric(key, value, now, release.number) for key, value in values.items()])
    names = {release.mlflow_run: f"{name}: {release.contents}"}
    unnamed = _own_runs(client, workspace, "tags.kind = 'training' and run_name like '% training'")
    trainings = {release.generation.training_run, *(model.training_run for model in release.models.values())}
    for run in unnamed:
        if run.info.run_id in trainings and "release" not in run.data.tags:
            names[run.info.run_id] = f"{name}: {run.info.run_name}"
    for run, text in names.items():
        client.update_run(run, name=text)
        client.set_tag(run, "release", release.number)
        client.set_tag(run, "state", "held" if release.held else "unfinished")
    if release.held:
        client.set_tag(release.mlflow_run, "reasons", " ".join(release.held)[:5000])


def log_overview(workspace: Workspace, location: str) -> None:
    client = connect(workspace)
    client.log_text(history_run(client, workspace), (store.read_bytes(location) or b"").decode(), "overview.html")


def follow_states(client: Any, workspace: Workspace, manifest: Manifest) -> None:
    """Tag the runs of each release that is kept with the state that it has now."""
    states = {str(release.number): state(manifest, release) for release in all_releases(workspace)}
    for run in _own_runs(client, workspace, "tags.state != 'pruned'"):
        now = states.get(run.data.tags["release"], "pruned")
        if now != run.data.tags["state"]:
            client.set_tag(run.info.run_id, "state", now)


def _figures(release: Release, model: str) -> dict[str, str]:
    """The latest that are known of a model, whichever release trained it."""
    metrics = release.models[model].metrics
    figures = {}
    if model == "tokenizer":
        worst = max(level.gini for level in release.diagnosis.levels)
        return {"items": str(release.ids.items), "worst_gini": f"{worst:.3f}"}
    if model == "encoder" and "encoder_ndcg_10" in release.generation.metrics:
        figures["validation_ndcg_10"] = f"{release.generation.metrics['encoder_ndcg_10']:.4f}"
    for name, value in metrics.items():
        if name == "gain" or (name.endswith("ndcg_10") and name != "event_ndcg_10"):
            figures[f"judged_{name}"] = f"{value:.4f}"
    for day in release.days:
        if score := day.scores.get(model):
            figures |= {"latest_day": str(day.span.day or "new rows"), "latest_day_ndcg_10": f"{score.value:.4f}"}
    return figures


def describe_versions(client: Any, release: Release) -> None:
    """Give each of its versions a description and tags. One that an earlier release registered gets today's figures."""
    for model, record in release.models.items():
        name = record.registered_name(model)
        if not (version := find_version(client, name, record)):
            continue
        figures = _figures(release, model)
        first = version.tags.get("release", str(release.number))
        about = SPECS[model].about if model in SPECS else _ABOUT[model]
        listed = "".join(f"\n- {key.replace('_', ' ')}: {value}" for key, value in figures.items())
        text = f"{about[0].upper()}{about[1:]}. Registered by release {first}, generation {release.generation.number}."
        if version.description != f"{text}\n{listed}":
            client.update_model_version(name, version.version, f"{text}\n{listed}")
            for key, value in (figures | {"release": first}).items():
                client.set_model_version_tag(name, version.version, key, value)
